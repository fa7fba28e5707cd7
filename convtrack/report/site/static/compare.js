// Any two measured commits of one machine, from their stored results.
"use strict";

const DEVIATIONS = 4; // of the difference between two points: many series are looked at together
const TONES = { slower: "bad", more: "bad", broken: "bad", faster: "good", less: "good" };

// `about` has the metric's unit, threshold and noise. A ratio is shown with the time that it stands for.
function rowOf(series, chart, metric, about, before, after) {
  const [old, now] = [before?.[metric], after?.[metric]];
  const row = { series, chart, metric, about, old, now, times: about.unit === "×" && [before?.time, after?.time] };
  if (typeof old !== "number" || typeof now !== "number") {
    const verdict = typeof now === "number" ? "new" : now === undefined ? "not measured" : typeof old === "number" ? "broken" : "no result";
    return { ...row, verdict, changed: verdict === "new" || verdict === "broken", size: verdict === "broken" ? Infinity : null };
  }
  const size = old === now ? 0 : old > 0 && now > 0 ? Math.log(now / old) : Math.sign(now - old) * Infinity;
  const changed = Math.abs(size) > (about.noise ? Math.max(Math.log1p(about.threshold), DEVIATIONS * Math.SQRT2 * about.noise) : 0);
  const [worse, better] = about.timed ? ["slower", "faster"] : ["more", "less"];
  let verdict = changed ? (size > 0 ? worse : better) : size === 0 ? "equal" : "within noise";
  if (changed && before.setup !== after.setup) verdict = "measured differently";
  return { ...row, size, changed, verdict };
}

function shown(row, side) {
  const value = side ? row.now : row.old;
  if (typeof value !== "number") return value ?? "";
  const time = row.times && row.times[side];
  return typeof time === "number" ? [duration(time), el("small", {}, `${times(value)} the reference`)] : formatIn(row.about.unit)(value);
}

start(async () => {
  const [setup, ...controls] = chooseSetup(["base", "head"]);
  const hashes = setup.positions.map((position) => site.commits[position][0].slice(0, 12));
  const [base, head] = [["base", hashes.at(-2) ?? hashes[0]], ["head", hashes.at(-1)]].map(([name, fallback]) => {
    const wanted = query(name)?.slice(0, 12) || fallback;
    return hashes.find((hash) => hash.startsWith(wanted)) ?? wanted;
  });
  const options = setup.positions.map((position, n) => [hashes[n], commitText(position)]).toReversed();
  const all = query("show") === "all";
  controls.push(
    choice("From", "base", options, base),
    choice("To", "head", options, head),
    choice("Show", "show", [["", "Changes only"], ["all", "Everything"]], all ? "all" : ""),
    filterControl(),
  );
  const unknown = [base, head].find((hash) => !hashes.includes(hash));
  if (unknown) return [controls, el("p", {}, `This machine has not measured ${unknown}.`)];

  const [before, after, known] = await Promise.all([base, head, "series"].map((name) => load(`${setup.id}/${name}`)));
  const every = Object.keys({ ...before, ...after }).filter(passesFilter).flatMap((series) =>
    Object.entries(known[series].metrics)
      .filter(([metric]) => metric in { ...before[series], ...after[series] })
      .map(([metric, about]) => rowOf(series, known[series].chart, metric, about, before[series], after[series])));
  const changes = every.filter((row) => row.changed);
  const mark = (verdict) => ({ bad: "▲ ", good: "▼ " })[TONES[verdict]] ?? "";
  const columns = [
    { id: "series", label: "Series", key: (row) => row.series, show: (row) => caseLink(setup, row.chart, row.series, row.metric) },
    { id: "metric", label: "Of", key: (row) => (row.about.timed ? "time" : row.metric) },
    { id: "before", label: "Before", number: true, key: (row) => (row.times ? row.times[0] : row.old), show: (row) => shown(row, 0) },
    { id: "after", label: "After", number: true, key: (row) => (row.times ? row.times[1] : row.now), show: (row) => shown(row, 1) },
    { id: "change", label: "Change", number: true, key: (row) => row.size, show: (row) => (Number.isFinite(row.size) ? percent(Math.exp(row.size)) : "") },
    { id: "verdict", label: "Verdict", key: (row) => row.verdict, show: (row) => el("span", { class: TONES[row.verdict] }, mark(row.verdict), row.verdict) },
  ];
  const rows = all ? every : changes;
  return [controls, [
    el("p", {}, el("b", {}, `${changes.length} of ${every.length} measurements changed`), " by more than their noise. ",
      site.compareUrl && el("a", { href: `${site.compareUrl}${base}...${head}` }, "See the diff.")),
    rows.length > 0 && sortableTable(columns, rows, "-change"),
    el("p", { class: "muted" }, "These are two single points. Where a time has a ratio to a reference, which cancels most of the machine's noise, the change is that ratio's. For a firm verdict: ",
      el("code", { class: "command" }, `${site.command} check ${base.slice(0, 8)} ${head.slice(0, 8)}`)),
  ]];
});
