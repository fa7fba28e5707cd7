// One machine's newest results: shapes × backends, a roofline, and the mean over time.
"use strict";

const GROUPS = {
  gpu: "GPU, device time",
  cpu: "CPU, wall time",
  operators: "Operators, forward (auto is the CPU)",
  backward: "Operators, forward and backward (auto is the CPU)",
  models: "Whole models",
  overhead: "Tiny calls, host overhead",
  "all-cores": "CPU, on all cores",
};
const BACKENDS = ["triton", "cudnn", "triton-tuned", "cutlass", "cudnn-fused", "mkldnn", "thnn", "auto", "frozen"];

const valueOf = (cell) => (Array.isArray(cell) ? cell[0] : null);

// The fastest backend, or "tie" if the middle halves of its samples and the next one's overlap.
function winnerOf(results) {
  const [first, second] = Object.entries(results)
    .filter(([, { time }]) => Array.isArray(time))
    .sort(([, a], [, b]) => a.time[0] - b.time[0]);
  if (!second) return first?.[0] ?? "";
  return (first[1].time[2] ?? first[1].time[0]) >= (second[1].time[1] ?? second[1].time[0]) ? "tie" : first[0];
}

function columnsOf(backend) {
  const time = (row) => valueOf(row.results[backend]?.time);
  const rate = (row, amount) => (time(row) && row.shape ? row.shape[amount] / time(row) : null);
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
    points: rows.filter((row) => row.shape && valueOf(row.results[backend]?.time)).map((row) => {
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
  return chart(series, {
    title: "Roofline, in TFLOP/s",
    note: known ? "dashed: this GPU's half-precision and memory limits" : "dashed: the best rates seen on this machine",
    x: { log: true, label: "FLOPs for each byte", format: plain },
    y: { log: true, format: plain },
    roof: [least, corner, most].map((x) => [x, Math.min(flops, x * bandwidth)]),
    share: 0.5,
  });
}

function trend(means, backends, group) {
  const series = backends.map((name) => ({
    name,
    points: (means[name] ?? []).map(([x, y]) => ({ x, y, text: times(y), about: () => commitLink(x) })),
  }));
  const title = `Speed-up over ${group === "cpu" || group === "all-cores" ? "torch's raw operator" : "torch"}, geometric mean`;
  return chart(series, { title, note: "higher is better", x: COMMIT_AXIS, y: { format: times }, joined: true, share: 0.5 });
}

start(async () => {
  const [setup, ...controls] = chooseSetup(["group", "sort"]);
  const { cases, means, peaks } = await load(`${setup.id}/latest`);
  const groups = Object.keys(GROUPS).filter((one) => Object.keys(cases).some((name) => name.startsWith(`${one}/`)));
  if (!groups.length) return [controls, el("p", {}, "This machine has timed no convolution.")];
  const group = groups.includes(query("group")) ? query("group") : groups[0];
  controls.push(choice("Suite", "group", groups.map((one) => [one, GROUPS[one]]), group, ["sort"]), filterControl());

  const every = Object.entries(cases).filter(([name]) => name.startsWith(`${group}/`)).map(([name, results]) =>
    ({ name, results, label: name.slice(group.length + 1), shape: site.shapes[name], winner: winnerOf(results) }));
  const rows = every.filter((row) => passesFilter(`${row.label} ${row.shape?.words ?? ""}`));
  const backends = BACKENDS.filter((backend) => every.some((row) => backend in row.results));
  const wins = [...backends, "tie"].map((name) => `${name} ${rows.filter((row) => row.winner === name).length}`);
  const columns = [
    { id: "case", label: "Case", key: (row) => row.label, show: (row) => caseLink(setup, row.name, row.label) },
    { id: "winner", label: "Winner", key: (row) => row.winner },
    ...backends.flatMap(columnsOf),
  ];
  if (group === "cpu" || group === "all-cores") {
    const key = ({ results }) => valueOf(results.mkldnn?.time) / valueOf(results.thnn?.time) || null;
    columns.splice(2, 0, { id: "mkldnn", label: "MKLDNN is", key, show: mkldnnVerdict });
  }
  return [controls, [
    el("p", { class: "muted" }, `Wins: ${wins.join(", ")}. Newest commit: `, commitLink(setup.positions.at(-1))),
    el("div", { class: "charts" }, trend(means[group] ?? {}, backends, group), roofline(setup, peaks, group, rows, backends)),
    sortableTable(columns, rows),
  ]];
});
