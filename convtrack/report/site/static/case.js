// One chart's history, with its lines overlaid.
"use strict";

function pointOf([position, cell], format) {
  const common = { x: position, about: () => commitLink(position) };
  if (typeof cell === "string") return { ...common, text: cell };
  const [y, low, high] = cell;
  return { ...common, y, low, high, text: format(y) + (low == null ? "" : `, middle half ${format(low)} to ${format(high)}`) };
}

start(async () => {
  const [setup, ...setupControls] = chooseSetup(["case", "metric"]);
  const names = Object.keys(setup.cases);
  const name = query("case") ?? setup.first;
  const controls = [...setupControls, choice("Case", "case", pairs(names), name)];
  if (!names.includes(name)) return [controls, el("p", {}, `This machine has no history of ${name}.`)];

  const { metrics, about, marks } = await load(`${setup.id}/${setup.cases[name]}`);
  const offered = Object.keys(about);
  const metric = offered.includes(query("metric")) ? query("metric") : offered[0];
  const { label, unit } = about[metric];
  const format = formatIn(unit);
  controls.push(choice("Show", "metric", offered.map((one) => [one, about[one].label]), metric));

  const series = Object.entries(metrics[metric]).map(([line, points]) =>
    ({ name: line, points: points.map((point) => pointOf(point, format)) }));
  const shown = marks.filter(([x]) => x >= setup.positions[0] && x <= setup.positions.at(-1));
  return [controls, [
    el("h2", {}, name),
    el("p", { class: "muted" }, site.shapes[name]?.words ?? ""),
    chart(series, {
      title: `${label}: lower is better`,
      note: "bars: middle half of the samples · dashed: a step · dotted: new versions · ✕ no result",
      x: COMMIT_AXIS,
      y: { format },
      joined: true,
      marks: shown.map(([x, kind, text]) => ({ x, kind, text })),
    }),
    shown.length > 0 && [
      el("h2", {}, "Marked commits"),
      el("ul", {}, shown.toReversed().map(([x, , text]) => el("li", {}, el("b", {}, text), " · ", commitLink(x)))),
    ],
  ]];
});
