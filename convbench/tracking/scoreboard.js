// One machine's newest results: shapes × backends, a roofline, and the mean over time.
"use strict";

const GROUPS = {
  gpu: "GPU, device time",
  cpu: "CPU, wall time",
  operators: "Operators, forward (auto is the CPU)",
  backward: "Operators, forward and backward (auto is the CPU)",
  models: "Whole models",
  compiled: "Whole models under torch.compile",
  overhead: "Tiny calls, host overhead",
  "all-cores": "CPU, on all cores",
};
const BACKENDS = ["triton", "cudnn", "triton-tuned", "cutlass", "cudnn-fused", "mkldnn", "thnn", "auto", "frozen", "convkit"];

const valueOf = (cell) => (Array.isArray(cell) ? cell[0] : null);

// The fastest backend, or "tie" if the middle halves of its samples and the next one's overlap. In the GPU's group
// all ratios have one reference, and they are steadier than times that were taken one after another.
function winnerOf(group, results) {
  const [first, second] = Object.entries(results)
    .map(([backend, { time, ratio }]) => [backend, group === "gpu" ? ratio : time])
    .filter(([, cell]) => Array.isArray(cell))
    .sort(([, a], [, b]) => a[0] - b[0]);
  if (!second) return first?.[0] ?? "";
  return (first[1][2] ?? first[1][0]) >= (second[1][1] ?? second[1][0]) ? "tie" : first[0];
}

function columnsOf(backend) {
  const time = (row) => valueOf(row.results[backend]?.time);
  const rate = (row, amount) => (time(row) && row.shape?.[amount] ? row.shape[amount] / time(row) : null);
  const column = (id, unit, key, format, missing = () => "") => ({
    id: `${backend}-${id}`,
    label: [el("small", {}, backend), unit],
    number: true,
    key,
    show: (row) => (key(row) == null ? missing(row) : format(key(row))),
  });
  const speedUp = (row) => valueOf(row.results[backend]?.ratio) && 1 / row.results[backend].ratio[0];
  return [
    column("time", "time", time, (s) => el("b", {}, duration(s)), (row) => row.results[backend]?.time ?? "n/a"),
    column("speed-up", "over torch", speedUp, times),
    column("flops", "TFLOP/s", (row) => rate(row, "flops"), (n) => figure(n / 1e12)),
    column("bytes", "GB/s", (row) => rate(row, "bytes"), (n) => figure(n / 1e9)),
  ];
}

function mkldnnVerdict({ results, winner }) {
  const [ours, theirs] = [results.mkldnn, results.thnn].map((result) => valueOf(result?.time));
  if (!ours || !theirs || winner === "tie") return ours && theirs ? "= level" : "";
  return ours < theirs
    ? el("span", { class: "good" }, `▼ fast, ${times(theirs / ours)}`)
    : el("span", { class: "bad" }, `▲ slow, ${times(ours / theirs)}`);
}

function roofline(setup, peaks, group, rows, backends) {
  const series = backends.map((backend) => ({
    name: backend,
    points: rows.filter((row) => row.shape?.flops && valueOf(row.results[backend]?.time)).map((row) => {
      const y = row.shape.flops / row.results[backend].time[0] / 1e12;
      return { x: row.shape.flops / row.shape.bytes, y, text: `${figure(y)} TFLOP/s`, about: () => caseLink(setup, row.name, row.label) };
    }),
  }));
  const points = series.flatMap((one) => one.points);
  if (!points.length) return "";
  const known = group === "gpu" && peaks;
  const [flops, bandwidth] = known
    ? peaks.map((peak) => peak / 1e12)
    : [Math.max(...points.map((p) => p.y)), Math.max(...points.map((p) => p.y / p.x))];
  const [least, most] = [Math.min, Math.max].map((pick) => pick(...points.map((p) => p.x)));
  const corner = Math.min(most, Math.max(least, flops / bandwidth));
  const plain = (n) => String(Number(n.toPrecision(3)));
  return el("section", { class: "card" }, chart(series, {
    title: "Roofline, in TFLOP/s",
    note: known ? "Dashed: this GPU's half-precision and memory limits" : "Dashed: the best rates seen on this machine",
    x: { log: true, label: "FLOPs for each byte", format: plain },
    y: { log: true, format: plain },
    roof: [least, corner, most].map((x) => [x, Math.min(flops, x * bandwidth)]),
  }));
}

// A chart for each reference, since speed-ups over different ones cannot be compared.
function trends(means, backends) {
  return [...Map.groupBy(means, ([, reference]) => reference)].map(([reference, lines]) => {
    const series = lines.map(([, , name, points]) => ({
      name,
      style: backends.indexOf(name),
      points: points.map(([x, y]) => ({ x, y, level: y, text: times(y), about: () => commitLink(x) })),
    }));
    const options = { title: `Speed-up over ${reference}`, note: "The geometric mean of the newest cases, traced back through the cases that commits share. Higher is better." };
    return el("section", { class: "card" }, chart(series, { ...options, x: commitAxis(), y: { format: times, least: 0.1 } }));
  });
}

start(async () => {
  const [setup, ...controls] = chooseSetup(["group", "sort"], (one) => one.views);
  const { cases = {}, means, peaks } = await load(`${setup.id}/latest`);
  const all = Object.entries(cases).map(([name, results]) => {
    const [group, label] = name.split(/\/(.*)/s);
    const commits = [...new Set(Object.values(results).map(({ at }) => at))].sort((a, b) => b - a);
    return { name, group, label, results, commits, shape: site.shapes[name], winner: winnerOf(group, results) };
  });
  const groupsOf = (rows) => Object.keys(GROUPS).filter((one) => rows.some((row) => row.group === one));
  const matching = all.filter((row) => passesFilter(`${row.label} ${row.shape?.words ?? ""} ${Object.keys(row.results).join(" ")}`));
  const groups = groupsOf(all);
  if (!groups.length) return [controls, el("p", {}, "This machine has timed no convolution.")];
  const group = groups.includes(query("group")) ? query("group") : groupsOf(matching)[0] ?? groups[0];
  controls.push(choice("Suite", "group", groups.map((one) => [one, GROUPS[one]]), group, ["sort"]), filterControl());
  const rows = matching.filter((row) => row.group === group);
  if (!rows.length) {
    const search = el("a", { href: `overview.html?${new URLSearchParams({ filter: query("filter") })}` }, "Search every benchmark.");
    return [controls, el("p", {}, nothingMatches(), " ", search)];
  }

  const backends = BACKENDS.filter((backend) => all.some((row) => row.group === group && backend in row.results));
  const wins = [...backends, "tie"].map((name) => `${name} ${rows.filter((row) => row.winner === name).length}`);
  const newest = Math.max(...rows.map((row) => row.commits[0]));
  const older = rows.filter((row) => row.commits.at(-1) < newest);
  const measuredAt = (row) => row.commits.map((position) => site.commits[position][0].slice(0, 8)).join(", ");
  const columns = [
    { id: "case", label: "Case", key: (row) => row.label, show: (row) => [caseLink(setup, row.name, row.label), el("small", {}, row.shape?.title)] },
    { id: "winner", label: "Winner", key: (row) => row.winner },
    ...backends.flatMap(columnsOf),
  ];
  if (group === "cpu" || group === "all-cores") {
    const key = ({ results }) => valueOf(results.mkldnn?.time) / valueOf(results.thnn?.time) || null;
    columns.splice(2, 0, { id: "mkldnn", label: "MKLDNN is", key, show: mkldnnVerdict });
  }
  if (older.length) columns.splice(1, 0, { id: "commit", label: "Measured at", key: (row) => row.commits.at(-1), show: measuredAt });
  return [controls, [
    el("p", { class: "muted" }, `Wins: ${wins.join(", ")}. `,
      older.length ? `${older.length} of ${rows.length} cases have results from before ` : "Measured at ", commitLink(newest)),
    el("div", { class: "charts" }, trends(means.filter(([one]) => one === group), backends), roofline(setup, peaks, group, rows, backends)),
    sortableTable(columns, rows),
  ]];
});
