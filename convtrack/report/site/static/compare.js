// Any two measured commits of one machine, from their stored results.
"use strict";

const TONES = { slower: "bad", broken: "bad", faster: "good", repaired: "good" };
const MARKS = { bad: "▲ ", good: "▼ " };
const SHOWN = {
  "": ["Changes and suspects", (row) => row.notable],
  slower: ["Only slower or broken", (row) => TONES[row.status] === "bad"],
  all: ["Everything", () => true],
};
const NOT_COMPARED = "not compared";

// One track at one commit, from its cell.
function sideOf(cell) {
  if (!Array.isArray(cell)) return { outcome: cell, broken: cell === "failed" || cell === "wrong" };
  const [value, level, setup, slot, time] = cell;
  return { ran: true, value, level: level ?? value, setup, slot, time };
}

// A row in which one side has no value. `counted` and `among` are for the summary.
function withoutValues(old, now) {
  if (old.broken && now.broken) return { words: "already broken", counted: "already broken" };
  if (now.broken || (old.ran && now.outcome)) {
    return { words: now.broken ? now.outcome : "no longer supported", status: "broken", counted: "broken", notable: true, size: Infinity };
  }
  if (old.broken && now.ran) return { words: "works again", status: "repaired", counted: "repaired", notable: true };
  return { words: `${NOT_COMPARED}: ${now.ran ? "only the second commit has it" : "the second commit lacks it"}`, counted: NOT_COMPARED, among: "on one side only" };
}

// Commits far apart in a long history have no stored verdict. What is known of them is the alerts that lie between.
function byAlerts(track, old, now, [from, to]) {
  if (old.setup !== now.setup) return { words: `${NOT_COMPARED}: measured differently`, counted: NOT_COMPARED, among: "measured differently", notable: true };
  const [first, last] = [Math.min(from, to), Math.max(from, to)];
  const alerts = track.alerts.filter((a) => first < a.head && a.base < last && (a.fixed ?? Infinity) > last);
  const found = { far: true, alerts, size: Math.log(now.level / old.level) };
  if (!alerts.length) return { ...found, words: "no alert in between", counted: "without an alert in between" };
  const ways = new Set(alerts.map(({ bad }) => (bad === from < to ? "slower" : "faster")));
  return { ...found, words: alerts.map(({ text }) => text).join("; "), status: ways.size === 1 && [...ways][0], counted: "with an alert in between", notable: true };
}

function verdictOf(track, verdicts, old, now, positions) {
  if (!old.ran || !now.ran) return withoutValues(old, now);
  if (old.slot == null || now.slot == null) return byAlerts(track, old, now, positions);
  const [words, status, counted, among, ratio, interval] = verdicts[track.verdicts[old.slot * Math.sqrt(track.verdicts.length) + now.slot]];
  const size = ratio && Math.log(ratio === "levels" ? now.level / old.level : ratio);
  const notable = status in TONES || among === "suspected" || counted === NOT_COMPARED || words.includes("; ");
  return { words, status, counted, among, interval, size, notable };
}

// As `asv compare` ends: "50 same, 2 slower (1 unconfirmed), 0 faster, 4 undecided".
function summary(rows, always) {
  const groups = Map.groupBy(rows, (row) => row.counted);
  return [...new Set([...(rows.some((row) => row.far) ? [] : always), ...groups.keys()])].map((word) => {
    const parts = Map.groupBy((groups.get(word) ?? []).filter((row) => row.among), (row) => row.among);
    return `${groups.get(word)?.length ?? 0} ${word}${[...parts].map(([among, some]) => ` (${some.length} ${among})`).join("")}`;
  }).join(", ");
}

// A ratio is shown with the time that it stands for.
function valueOf({ ran, outcome, value, time }, unit) {
  if (!ran) return outcome ?? "";
  return time == null ? formatIn(unit)(value) : [duration(time), el("small", {}, `${times(value)} the reference`)];
}

function verdictCell({ status, words, alerts }) {
  const text = [MARKS[TONES[status]], words];
  return alerts?.length ? el("a", { class: TONES[status], href: `all.html#${alerts[0].anchor}` }, text) : el("span", { class: TONES[status] }, text);
}

start(async () => {
  const [setup, ...controls] = chooseSetup(["base", "head"]);
  const hashes = setup.positions.map((position) => site.commits[position][0].slice(0, 12));
  const [base, head] = [["base", hashes.at(-2) ?? hashes[0]], ["head", hashes.at(-1)]].map(([name, fallback]) => {
    const wanted = query(name) || fallback;
    return hashes.find((hash, n) => hash.startsWith(wanted.slice(0, 12)) || site.commits[setup.positions[n]][3] === wanted) ?? wanted;
  });
  const options = setup.positions.map((position, n) => [hashes[n], commitText(position)]).toReversed();
  const show = Object.hasOwn(SHOWN, query("show")) ? query("show") : "";
  controls.push(
    choice("From", "base", options, base),
    choice("To", "head", options, head),
    choice("Show", "show", Object.entries(SHOWN).map(([value, [label]]) => [value, label]), show),
    filterControl(),
  );
  const unknown = [base, head].find((hash) => !hashes.includes(hash));
  if (unknown) return [controls, el("p", {}, `This machine has not measured ${unknown}.`)];
  // The address must show the same after the next publish, which changes the defaults.
  setQuery({ machine: setup.machine, environment: setup.environment, base, head }, true);

  const positions = [base, head].map((hash) => setup.positions[hashes.indexOf(hash)]);
  const [before, after, known] = await Promise.all([base, head, "series"].map((name) => load(`${setup.id}/${name}`)));
  const every = known.tracks
    .map((track, n) => ({ ...track, old: sideOf(before[n]), now: sideOf(after[n]) }))
    .filter(({ old, now }) => old.ran || now.ran || now.broken)
    .map((row) => ({ ...row, alerts: null, ...verdictOf(row, known.verdicts, row.old, row.now, positions) }))
    .filter((row) => passesFilter(row.series, row.of, row.words, site.shapes[row.chart]?.words));
  const side = (id, label, name) => ({ id, label, number: true, key: (row) => row[name].time ?? row[name].value, show: (row) => valueOf(row[name], row.unit) });
  const columns = [
    { id: "series", label: "Series", key: (row) => row.series, show: (row) => [caseLink(setup, row.chart, row.series, row.metric), el("small", {}, site.shapes[row.chart]?.title)] },
    { id: "metric", label: "Of", key: (row) => row.of },
    side("before", "Before", "old"),
    side("after", "After", "now"),
    { id: "change", label: "Change", number: true, key: (row) => (Number.isNaN(row.size) ? null : row.size), show: (row) => Number.isFinite(row.size) && [percent(Math.exp(row.size)), el("small", {}, row.interval)] },
    { id: "verdict", label: "Verdict", key: (row) => row.words, show: verdictCell },
  ];
  const rows = every.filter(SHOWN[show][1]);
  const compared = every.some((row) => row.counted !== NOT_COMPARED);
  const none = !every.length ? nothingMatches() : !compared ? "These commits have no series in common."
    : show ? "No series is marked as slower or broken." : "No series is marked as changed, or is suspected of it.";
  const commits = `${base.slice(0, 8)} ${head.slice(0, 8)}`;
  return [controls, [
    el("p", { id: "summary" }, el("b", {}, summary(every, known.counted)), ". ",
      site.compareUrl && el("a", { href: `${site.compareUrl}${base}...${head}` }, "See the diff.")),
    every.some((row) => row.far) && el("p", {}, "In so long a history the site holds the verdicts on releases and on the newest commits. Here it shows the alerts that lie between the two. For the verdicts: ",
      command(`${site.command} asv compare ${commits}`)),
    rows.length ? sortableTable(columns, rows, "-change") : el("p", {}, none),
    el("p", { class: "muted" }, "A change comes from an interleaved comparison where there is one, and then has its 95% interval. Otherwise it comes from all the points of the same code, as ratios to a reference where a series has one. To decide the rest: ",
      command(`${site.command} check ${commits}`)),
  ]];
});
