// The newest results: compiled models against torch.compile, and layers as shapes × backends, each with its mean over time.
"use strict";

const GROUPS = {
  compiled: "Whole models against torch.compile",
  cpu: "MKLDNN against THNN on the CPU, wall time",
  gpu: "Layers on the GPU, device time",
  operators: "Operators, forward (auto is the CPU)",
  backward: "Operators, forward and backward (auto is the CPU)",
  models: "Whole models, converted",
  overhead: "Tiny calls, host overhead",
  "all-cores": "MKLDNN against THNN on all cores",
};
const LEADING = ["compiled", "cpu"];
const BACKENDS = ["triton", "cudnn", "triton-tuned", "cutlass", "cudnn-fused", "mkldnn", "thnn", "auto", "frozen", "convkit", "convkit-loop"];

const valueOf = (cell) => (Array.isArray(cell) ? cell[0] : null);
const measured = (row, backend, metric) => valueOf(row.results[backend]?.[metric]);
const speedUp = (row, backend) => measured(row, backend, "ratio") && 1 / measured(row, backend, "ratio");
const geometricMean = (values) => Math.exp(values.reduce((sum, value) => sum + Math.log(value), 0) / values.length);

// A column of numbers. `caption` names it where a phone shows no header.
const numbers = (id, label, caption, key, format, missing = () => "") => ({
  id, label, caption, number: true, key, show: (row) => (key(row) == null ? missing(row) : format(key(row), row)),
});

function layerColumns(backend) {
  const time = (row) => measured(row, backend, "time");
  const rate = (amount) => (row) => (time(row) && row.shape?.[amount] ? row.shape[amount] / time(row) : null);
  const label = (unit) => [el("small", {}, backend), unit];
  const shownTime = (seconds, row) => el(row.winner === backend ? "b" : "span", {}, duration(seconds));
  return [
    { ...numbers(`${backend}-time`, label("time"), backend, time, shownTime, (row) => row.results[backend]?.time ?? "n/a"), opens: true },
    numbers(`${backend}-speed-up`, label("over torch"), "over torch", (row) => speedUp(row, backend), times),
    { ...numbers(`${backend}-flops`, label("TFLOP/s"), "", rate("flops"), (n) => figure(n / 1e12)), wide: true },
    { ...numbers(`${backend}-bytes`, label("GB/s"), "", rate("bytes"), (n) => figure(n / 1e9)), wide: true },
  ];
}

function modelColumns(rows) {
  const ours = (metric) => (row) => measured(row, "convkit", metric);
  const history = (row) => sparkline([row.results.convkit?.history ?? []], `The speed-up of ${row.label} over the commits`);
  return [
    numbers("convkit-speed-up", "Over torch.compile", "over torch.compile", (row) => speedUp(row, "convkit"), (n) => el("b", {}, times(n)), (row) => row.results.convkit?.ratio ?? "n/a"),
    { id: "history", label: "Its history", key: (row) => row.results.convkit?.history?.length, show: (row) => el("span", { class: "series-0" }, history(row)) },
    { ...numbers("convkit-time", "Time", "time", ours("time"), duration), opens: true },
    rows.some((row) => row.results["convkit-loop"]) && numbers("loop-speed-up", "In a Python loop", "in a loop", (row) => speedUp(row, "convkit-loop"), times),
    { ...numbers("memory", "Peak memory", "peak memory", ours("peak memory"), bytes), opens: true },
    numbers("memory-ratio", "÷ torch.compile's", "÷ torch.compile's", ours("memory ratio"), times),
  ].filter(Boolean);
}

function mkldnnVerdict(row) {
  const [ours, theirs] = ["mkldnn", "thnn"].map((backend) => measured(row, backend, "time"));
  if (!ours || !theirs || row.winner === "tie") return ours && theirs ? "= level" : "";
  return ours < theirs
    ? el("span", { class: "good" }, `▼ fast, ${times(theirs / ours)}`)
    : el("span", { class: "bad" }, `▲ slow, ${times(ours / theirs)}`);
}

function roofline({ setup, peaks, group }, rows, backends) {
  const series = backends.map((backend) => ({
    name: backend,
    points: rows.filter((row) => row.shape?.flops && measured(row, backend, "time")).map((row) => {
      const y = row.shape.flops / measured(row, backend, "time") / 1e12;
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
function trends({ setup, means, group }, backends) {
  const commits = site.branches[setup.branch];
  const names = group === "compiled" ? ["training", "inference"] : backends;
  return [...Map.groupBy(means.filter(([one]) => one === group), ([, reference]) => reference)].map(([reference, lines]) => {
    const series = lines.map(([, , name, points]) => ({
      name,
      style: names.indexOf(name),
      points: points.map(([x, y]) => ({ x, y, level: y, text: times(y), about: () => commitLink(x, commits) })),
    }));
    const options = { title: `Speed-up over ${reference}`, note: "The geometric mean of the newest cases, traced back through the cases that commits share. Higher is better." };
    return el("section", { class: "card" }, chart(series, { ...options, x: commitAxis(commits), y: { format: times, least: 0.1 } }));
  });
}

// "Training on the GPU: 1.68× over 4 models, the least 1.43×", for each kind of case.
function modelSummary(rows) {
  const kinds = Map.groupBy(rows.filter((row) => speedUp(row, "convkit") && row.shape), (row) => row.shape.kind);
  return [...kinds].map(([kind, some]) => {
    const each = some.map((row) => speedUp(row, "convkit"));
    return [`${kind}: `, el("b", {}, times(geometricMean(each))), some.length > 1 ? ` over ${some.length} cases, the least ${times(Math.min(...each))}. ` : " in one case. "];
  });
}

function winSummary(rows, backends) {
  const contested = rows.filter((row) => row.winner);
  const wins = [...backends, "tie"].map((name) => [name, contested.filter((row) => row.winner === name).length]).filter(([, count]) => count);
  const alone = rows.length - contested.length;
  return wins.length > 0 && `Wins: ${wins.map((win) => win.join(" ")).join(", ")}${alone ? `; ${alone} without an opponent` : ""}. `;
}

// One group on one machine. Of a group that has to share the page, only the table is shown.
function board(source, rows, whole) {
  const { setup, group } = source;
  const commits = site.branches[setup.branch];
  const backends = BACKENDS.filter((backend) => source.rows.some((row) => backend in row.results));
  const newest = Math.max(...rows.map((row) => row.commits[0]));
  const older = rows.filter((row) => row.commits.at(-1) < newest);
  const disturbed = (row) => Object.values(row.results).some((result) => result.disturbed) && el("small", { class: "warn" }, "⚠ measured on a busy machine");
  const ratio = (row) => measured(row, "mkldnn", "time") / measured(row, "thnn", "time") || null;
  const columns = [
    { id: "case", label: "Case", key: (row) => row.label, show: (row) => [caseLink(setup, row.name, row.label), el("small", {}, row.shape?.title), disturbed(row)] },
    older.length > 0 && { id: "commit", label: "Measured at", caption: "at", key: (row) => row.commits.at(-1), show: (row) => row.commits.map((at) => commits[at][0].slice(0, 8)).join(", ") },
    rows.some((row) => row.winner) && { id: "winner", label: "Winner", caption: "winner", key: (row) => row.winner },
    (group === "cpu" || group === "all-cores") && { id: "mkldnn", label: "MKLDNN is", caption: "MKLDNN is", key: ratio, show: mkldnnVerdict },
    ...(group === "compiled" ? modelColumns(rows) : backends.flatMap(layerColumns)),
  ];
  return el("section", { id: group },
    el("h2", {}, GROUPS[group], el("small", {}, site.machines[setup.machine])),
    el("p", {}, group === "compiled" ? modelSummary(rows) : winSummary(rows, backends),
      el("span", { class: "muted" }, older.length ? `${older.length} of ${rows.length} cases have results from before ` : "Measured at ", commitLink(newest, commits))),
    whole && el("div", { class: "charts" }, trends(source, backends), roofline(source, rows, backends)),
    sortableTable(columns.filter(Boolean), rows));
}

// Each group of one setup's newest results.
async function sourcesOf(setup) {
  const { cases = {}, means, peaks } = await load(`${setup.id}/latest`);
  const rows = Object.entries(cases).map(([name, { results, winner }]) => {
    const [group, label] = name.split(/\/(.*)/s);
    const commits = [...new Set(Object.values(results).map(({ at }) => at))].sort((a, b) => b - a);
    return { name, group, label, results, winner, commits, shape: site.shapes[name] };
  });
  return [...Map.groupBy(rows, (row) => row.group)].map(([group, own]) => ({
    setup, means, peaks, group, rows: own,
    onGpu: group !== "cpu" && own.some((row) => Object.values(row.results).some((result) => result.gpu)),
    newest: Math.max(...own.map((row) => row.commits[0])),
  }));
}

start(async () => {
  const [setups, controls] = chooseSetups("The newest of each suite");
  const every = (await Promise.all(setups.map(sourcesOf))).flat().sort((a, b) => b.onGpu - a.onGpu || b.newest - a.newest);
  const sources = Object.keys(GROUPS).map((group) => every.find((source) => source.group === group)).filter(Boolean);
  if (!sources.length) return [controls, el("p", {}, "This machine has timed no convolution.")];
  const asked = sources.filter(({ group }) => group === query("group"));
  const groups = [["", "Models, and MKLDNN against THNN"], ...sources.map(({ group }) => [group, GROUPS[group]])];
  controls.push(choice("Suite", "group", groups, asked[0]?.group ?? "", ["sort"]), filterControl());

  const leading = sources.filter(({ group }) => LEADING.includes(group));
  const wanted = asked.length ? asked : query("filter") ? sources : leading.length ? leading : sources.slice(0, 1);
  const passes = (row) => Object.keys(row.results).some((backend) => passesFilter(`${row.name}/${backend}`, row.shape?.words));
  const shown = wanted.map((source) => [source, source.rows.filter(passes)]).filter(([, rows]) => rows.length);
  if (!shown.length) {
    const search = el("a", { href: `overview.html?${new URLSearchParams({ filter: query("filter") })}` }, "Search every benchmark.");
    return [controls, el("p", {}, nothingMatches(), " ", search)];
  }
  return [controls, shown.map(([source, rows]) => board(source, rows, !query("filter") || shown.length === 1))];
});
