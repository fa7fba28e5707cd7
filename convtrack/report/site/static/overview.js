// Every benchmark as a sparkline, on one machine or on whichever measured it last.
"use strict";

// `parts` has the values of each way of measuring. Older ways are drawn faintly, since a jump between two is no change.
function sparkline(parts, label) {
  const [width, height, values] = [120, 28, parts.flat()];
  if (!values.length) return el("span");
  const x = axis([0, values.length - 1], 2, width - 2, { whole: true });
  const y = axis(values, height - 3, 3, { least: 0.3 });
  let number = 0;
  const paths = parts.map((part, n) => svg("path", {
    class: n < parts.length - 1 ? "line faint" : "line",
    d: `M${part.map((value) => `${x.at(number++).toFixed(1)},${y.at(value).toFixed(1)}`).join("L")}h0.1`,
  }));
  const end = svg("circle", { class: "dot", cx: x.at(values.length - 1), cy: y.at(values.at(-1)), r: 2.2 });
  return svg("svg", { class: "spark", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, paths, end);
}

function rowOf(row) {
  const { setup, variant, value, position, alert } = row;
  const old = position < setup.positions.at(-1) && el("small", {}, `at ${site.branches[setup.branch][position][0].slice(0, 8)}`);
  return el("li", { class: alert ? "bad" : "series-0" },
    el("span", {}, caseLink(setup, row.chart, variant || "history", row.metric),
      alert && [" ", el("a", { class: "tag bad", href: `index.html#${alert}` }, "▲ alert")]),
    sparkline(row.spark, `History of ${row.title} ${variant}`),
    el("span", { class: typeof value === "number" ? "number" : "number bad" }, typeof value === "number" ? formatIn(row.unit)(value) : value, old));
}

function cardOf(rows) {
  const { title, words, family } = rows[0];
  return el("section", { class: "card" },
    el("h3", {}, title, title !== family && el("small", {}, family)),
    words && el("p", { class: "muted" }, beyond(title, words)),
    el("ul", { class: "bare sparks" }, rows.map(rowOf)),
    el("small", {}, [...new Set(rows.map((row) => site.machines[row.setup.machine]))].join("; ")));
}

start(async () => {
  const [chosen, , ...further] = query("machine") ? chooseSetup() : [];
  const machines = [["", "The newest of each benchmark"], ...machineOptions()];
  const controls = [choice("Machine", "machine", machines, query("machine") ?? "", ["environment"]), ...further, filterControl()];
  const setups = chosen ? [chosen] : site.setups.filter(({ branch }) => branch === site.setups[0].branch);
  const each = await Promise.all(setups.map(async (setup) => (await load(`${setup.id}/overview`)).map((row) => ({ ...row, setup }))));
  const urgent = (a, b) => !a.alert - !b.alert;
  const every = [...Map.groupBy(each.flat(), (row) => `${row.chart} ${row.variant}`).values()]
    .map((same) => same.sort((a, b) => urgent(a, b) || b.position - a.position || b.setup.positions.length - a.setup.positions.length)[0]);
  const rows = every.filter((row) => passesFilter(`${row.title} ${row.words} ${row.chart} ${row.variant}`));
  // Alerts come first, then benchmarks that the project's users wrote, then shapes, then an extension's counts.
  const kind = ({ family, unit }) => (Object.hasOwn(site.shapes, family) ? 1 : family.includes("/") && unit !== "seconds" ? 2 : 0);
  const order = (card) => `${+!card.some((row) => row.alert)}${kind(card[0])}${card[0].family}`;
  const cards = [...Map.groupBy(rows, (row) => row.family).values()].sort((a, b) => order(a).localeCompare(order(b), "en", { numeric: true }));
  return [controls, [
    el("p", { class: "muted" }, rows.length ? `${rows.length} of ${every.length} series, each with its whole history and its newest value. Lower is better.` : nothingMatches()),
    el("div", { class: "tiles" }, cards.map(cardOf)),
  ]];
});
