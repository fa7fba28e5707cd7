// Any two measured commits of one machine, from their stored results.
"use strict";

const TONES = { slower: "bad", broken: "bad", faster: "good" };
const NOT_JUDGED = "not judged";

// `about` describes the metric and its track. A ratio is shown with the time that it stands for.
function rowOf(series, chart, metric, about, before, after) {
  const [old, now] = [before?.[metric], after?.[metric]];
  const row = { series, chart, metric, about, old, now, times: about.unit === "×" && [before?.time, after?.time] };
  if (typeof old !== "number" || typeof now !== "number") {
    const status = typeof now === "number" ? "new" : now === undefined ? "not measured" : typeof old === "number" ? "broken" : "no result";
    return { ...row, status, verdict: status, shown: status === "new" || status === "broken", size: status === "broken" ? Infinity : null };
  }
  const [[number], [, verdicts]] = [before, after].map((side) => side[`${metric} verdicts`]);
  // Commits far apart in a long history have no verdict here, and then every row is shown.
  const [ratio, status, verdict = status] = verdicts[number] ?? [old > 0 && now > 0 ? now / old : null, NOT_JUDGED];
  const shown = status in TONES || status === NOT_JUDGED || /^suspected|; /.test(verdict);
  return { ...row, status, verdict, shown, size: ratio ? Math.log(ratio) : null };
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
    choice("Show", "show", [["", "Changes and suspects"], ["all", "Everything"]], all ? "all" : ""),
    filterControl(),
  );
  const unknown = [base, head].find((hash) => !hashes.includes(hash));
  if (unknown) return [controls, el("p", {}, `This machine has not measured ${unknown}.`)];
  // The address must show the same after the next publish, which changes the defaults.
  setQuery({ machine: setup.machine, environment: setup.environment, base, head }, true);

  const [before, after, known] = await Promise.all([base, head, "series"].map((name) => load(`${setup.id}/${name}`)));
  const every = Object.keys(known).filter((series) => passesFilter(`${series} ${site.shapes[known[series].chart]?.words ?? ""}`)).flatMap((series) =>
    Object.entries(known[series].metrics)
      .filter(([metric]) => metric in { ...before[series], ...after[series] })
      .map(([metric, about]) => rowOf(series, known[series].chart, metric, about, before[series], after[series])));
  const changes = every.filter((row) => row.shown);
  const count = (status) => every.filter((row) => row.status === status).length;
  const counts = ["same", "slower", "faster", "undecided", ...["bounded", "broken", NOT_JUDGED].filter(count)];
  const mark = (status) => ({ bad: "▲ ", good: "▼ " })[TONES[status]] ?? "";
  const columns = [
    { id: "series", label: "Series", key: (row) => row.series, show: (row) => [caseLink(setup, row.chart, row.series, row.metric), el("small", {}, site.shapes[row.chart]?.title)] },
    { id: "metric", label: "Of", key: (row) => (row.about.timed ? "time" : row.metric) },
    { id: "before", label: "Before", number: true, key: (row) => (row.times ? row.times[0] : row.old), show: (row) => shown(row, 0) },
    { id: "after", label: "After", number: true, key: (row) => (row.times ? row.times[1] : row.now), show: (row) => shown(row, 1) },
    { id: "change", label: "Change", number: true, key: (row) => row.size, show: (row) => (Number.isFinite(row.size) ? percent(Math.exp(row.size)) : "") },
    { id: "verdict", label: "Verdict", key: (row) => row.verdict, show: (row) => el("span", { class: TONES[row.status] }, mark(row.status), row.verdict) },
  ];
  const rows = all ? every : changes;
  return [controls, [
    el("p", {}, el("b", {}, counts.map((status) => `${count(status)} ${status}`).join(", ")), ". ",
      site.compareUrl && el("a", { href: `${site.compareUrl}${base}...${head}` }, "See the diff.")),
    count(NOT_JUDGED) > 0 && el("p", {}, "These commits are too far apart for the site to hold every verdict. To get them: ",
      el("code", { class: "command" }, `${site.command} asv compare ${base.slice(0, 8)} ${head.slice(0, 8)}`)),
    rows.length ? sortableTable(columns, rows, "-change", true) : el("p", {}, every.length ? "No series has changed, or is suspected to." : nothingMatches()),
    el("p", { class: "muted" }, "A change comes from an interleaved comparison where there is one, and otherwise from all the points of the same code, as ratios to a reference where a series has one. To decide the rest: ",
      el("code", { class: "command" }, `${site.command} check ${base.slice(0, 8)} ${head.slice(0, 8)}`)),
  ]];
});
