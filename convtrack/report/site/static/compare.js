// Any two measured commits of one machine, from their stored results.
"use strict";

const THRESHOLD = Math.log(1.02);
const DEVIATIONS = 4; // of the difference between two points: many series are looked at together
const TONES = { slower: "bad", more: "bad", broken: "bad", faster: "good", less: "good" };

function rowOf(series, metric, before, after, noise) {
  const [old, now] = [before?.[metric], after?.[metric]];
  const row = { series, metric, old, now, times: metric === "ratio" && [before?.time, after?.time] };
  if (typeof old !== "number" || typeof now !== "number") {
    const verdict = typeof now === "number" ? "new" : now === undefined ? "not measured" : typeof old === "number" ? "broken" : "no result";
    return { ...row, verdict, changed: verdict === "new" || verdict === "broken", size: verdict === "broken" ? Infinity : null };
  }
  const size = old === now ? 0 : Math.log(now / old);
  const changed = Math.abs(size) > (metric === "ratio" ? Math.max(THRESHOLD, DEVIATIONS * Math.SQRT2 * noise) : 0);
  const [worse, better] = metric === "ratio" ? ["slower", "faster"] : ["more", "less"];
  let verdict = changed ? (size > 0 ? worse : better) : metric === "ratio" ? "within noise" : "equal";
  if (changed && before.setup !== after.setup) verdict = "measured differently";
  return { ...row, size, changed, verdict };
}

function shown(row, side) {
  const value = side ? row.now : row.old;
  if (typeof value !== "number") return value ?? "";
  const time = row.times && row.times[side];
  return typeof time === "number" ? [duration(time), el("small", {}, `${times(value)} torch`)] : METRICS[row.metric].format(value);
}

start(async () => {
  const [setup, ...controls] = chooseSetup(["base", "head"]);
  const hashes = setup.positions.map((position) => site.commits[position][0]);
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

  const [before, after, { noise }] = await Promise.all([base, head, "latest"].map((name) => load(`${setup.id}/${name}`)));
  const every = Object.keys({ ...before, ...after }).filter(passesFilter).flatMap((series) =>
    Object.keys(METRICS)
      .filter((metric) => metric !== "time" && metric in { ...before[series], ...after[series] })
      .map((metric) => rowOf(series, metric, before[series], after[series], noise[series])));
  const changes = every.filter((row) => row.changed);
  const caseOf = (series) => (series.startsWith("kernels/") ? series : series.slice(0, series.lastIndexOf("/")));
  const mark = (verdict) => ({ bad: "▲ ", good: "▼ " })[TONES[verdict]] ?? "";
  const columns = [
    { id: "series", label: "Series", key: (row) => row.series, show: (row) => caseLink(setup, caseOf(row.series), row.series, row.metric) },
    { id: "metric", label: "Of", key: (row) => (row.metric === "ratio" ? "time" : row.metric) },
    { id: "before", label: "Before", number: true, key: (row) => (row.times ? row.times[0] : row.old), show: (row) => shown(row, 0) },
    { id: "after", label: "After", number: true, key: (row) => (row.times ? row.times[1] : row.now), show: (row) => shown(row, 1) },
    { id: "change", label: "Change", number: true, key: (row) => row.size, show: (row) => (Number.isFinite(row.size) ? percent(Math.exp(row.size)) : "") },
    { id: "verdict", label: "Verdict", key: (row) => row.verdict, show: (row) => el("span", { class: TONES[row.verdict] }, mark(row.verdict), row.verdict) },
  ];
  const rows = all ? every : changes;
  return [controls, [
    el("p", {}, el("b", {}, `${changes.length} of ${every.length} measurements changed`), " by more than their noise. ",
      site.url && el("a", { href: `${site.url}/compare/${base}...${head}` }, "See the diff.")),
    rows.length > 0 && sortableTable(columns, rows, "-change"),
    el("p", { class: "muted" }, "A change in time is the change in the ratio to torch, which cancels most of the machine's noise. For a firm verdict: ",
      el("code", { class: "command" }, `convkit check ${base.slice(0, 8)} ${head.slice(0, 8)}`)),
  ]];
});
