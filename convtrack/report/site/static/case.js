// One case's history. Only lines that measure the same thing against the same baseline share an axis.
"use strict";

// The range of commits that the URL names, the controls that choose it, and what a drag over a chart does.
function chooseRange(positions) {
  const hashOf = (position) => site.commits[position][0].slice(0, 12);
  const named = (name) => (query(name) ? positions.find((position) => hashOf(position).startsWith(query(name).slice(0, 12))) : null);
  const [from, to] = [named("from") ?? positions[0], named("to") ?? positions.at(-1)].sort((a, b) => a - b);
  const options = positions.map((position) => [hashOf(position), commitText(position)]).toReversed();
  const whole = el("button", { type: "button", onclick: () => go({ from: "", to: "" }) }, "Show all commits");
  function onzoom(low, high) {
    const ends = [positions.findLast((position) => position <= low) ?? positions[0], positions.find((position) => position >= high) ?? positions.at(-1)];
    go({ from: hashOf(ends[0]), to: hashOf(ends[1]) });
  }
  const controls = [choice("From", "from", options, hashOf(from)), choice("To", "to", options, hashOf(to)), (query("from") || query("to")) && whole];
  return { shows: ({ x }) => x >= from && x <= to, from, controls, onzoom };
}

const LOG_FROM = 3; // values that span this factor would flatten the smaller ones on a linear axis
const distinct = (marks) => [...new Map(marks.map((mark) => [`${mark.x} ${mark.text}`, mark])).values()];

start(async () => {
  const [setup, ...controls] = chooseSetup(["from", "to"], (one) => !query("case") || Object.hasOwn(one.cases, query("case")));
  const name = query("case") ?? setup.first;
  controls.push(choice("Case", "case", pairs(Object.keys(setup.cases)), name));
  if (!Object.hasOwn(setup.cases, name)) return [controls, el("p", {}, `This machine has no history of ${name}.`)];

  const { title, words, metrics } = await load(`${setup.id}/${setup.cases[name]}`);
  const offered = Object.keys(metrics);
  const metric = offered.includes(query("metric")) ? query("metric") : offered[0];
  const lines = metrics[metric].map((line, style) => ({ ...line, style }));
  const ends = lines.flatMap((line) => line.marks.filter(({ kind }) => kind === "step").flatMap((mark) => [mark.from, mark.x]));
  const range = chooseRange([...new Set([...lines.flatMap((line) => line.points.map(([x]) => x)), ...ends])].sort((a, b) => a - b));
  const labels = offered.map((one) => [one, one === "ratio" ? "time ÷ reference" : one]);
  controls.push(offered.length > 1 && choice("Show", "metric", labels, metric), ...range.controls);

  const marksOf = (some) => distinct(some.flatMap((line) => line.marks)).filter(range.shows);
  const charts = [...Map.groupBy(lines, (line) => line.label)].map(([label, alike]) => {
    const series = alike.map((line) => ({ name: line.name, style: line.style, points: seriesOf(line).points.filter(range.shows) }));
    const values = series.flatMap(({ points }) => points.map(({ y }) => y)).filter((y) => y != null).sort((a, b) => a - b);
    const log = values[0] > 0 && values.at(-1) > LOG_FROM * values[0];
    return el("section", { class: "card" }, chart(series, {
      title: `${label}: ${better(alike[0])} is better${log ? ", on a log scale" : ""}`,
      note: "Drag to zoom. Point, or use the arrow keys, to see a commit.",
      x: commitAxis(),
      y: { format: formatIn(alike[0].unit), least: 0.1, log },
      marks: marksOf(alike).map((mark) => ({ ...mark, from: mark.from == null ? null : Math.max(mark.from, range.from) })),
      onzoom: range.onzoom,
    }));
  });
  const marks = marksOf(lines).sort((a, b) => b.x - a.x);
  return [controls, [
    el("h2", {}, title, title !== name && el("small", {}, name)),
    words && el("p", { class: "muted" }, beyond(title, words)),
    charts,
    el("small", {}, "Bars: the middle half of the samples. Line: the median of the points of the same code. Dashed: an alert. Dotted: a note below. ✕: no result."),
    marks.length > 0 && [
      el("h2", {}, "Marked commits"),
      el("ul", {}, marks.map(({ x, text, href }) => el("li", {}, el("b", {}, href ? el("a", { href }, text) : text), " · ", commitLink(x)))),
    ],
  ]];
});
