// Every benchmark as a sparkline, on one machine or on whichever measured it last.
"use strict";

const fails = ({ value }) => value === "failed" || value === "wrong";

function rowOf(row) {
  const { setup, variant, value, position, alert, device, disturbed } = row;
  const old = position < setup.positions.at(-1) && el("small", {}, `at ${site.branches[setup.branch][position][0].slice(0, 8)}`);
  return el("li", { class: alert ? "bad" : "series-0" },
    el("span", {}, caseLink(setup, row.chart, variant || "history", row.metric),
      device && [" ", el("span", { class: "tag muted", title: site.machines[setup.machine] }, device)],
      alert && [" ", el("a", { class: "tag bad", href: `index.html#${alert}` }, "▲ alert")]),
    sparkline(row.spark, `History of ${row.title} ${variant}`),
    el("span", { class: typeof value === "number" ? "number" : "number bad" }, typeof value === "number" ? formatIn(row.unit)(value) : value,
      old, disturbed && el("small", { class: "warn", title: disturbed }, "⚠ disturbed"), row.higherIsBetter && el("small", {}, "higher is better")));
}

function cardOf(rows) {
  const { title, words, family } = rows[0];
  const byMachine = [...Map.groupBy(rows, (row) => row.setup.machine)];
  const source = ([machine, own]) => el("small", {}, byMachine.length > 1 && `${own.map((row) => row.variant).join(", ")}: `, site.machines[machine]);
  return el("section", { class: "card" },
    el("h3", {}, title, title !== family && el("small", {}, family)),
    words && el("p", { class: "muted" }, beyond(title, words)),
    el("ul", { class: "bare sparks" }, rows.map(rowOf)),
    byMachine.map(source));
}

start(async () => {
  const [setups, controls] = chooseSetups("The newest of each benchmark");
  const onlySlower = query("show") === "slower";
  controls.push(choice("Show", "show", [["", "Everything"], ["slower", "Only slower or broken"]], onlySlower ? "slower" : ""), filterControl());
  const each = await Promise.all(setups.map(async (setup) => (await load(`${setup.id}/overview`)).map((row) => ({ ...row, setup }))));
  const urgent = (a, b) => !a.alert - !b.alert;
  const every = [...Map.groupBy(each.flat(), (row) => `${row.chart} ${row.variant}`).values()]
    .map((same) => same.sort((a, b) => urgent(a, b) || b.position - a.position || b.setup.positions.length - a.setup.positions.length)[0]);
  const rows = every.filter((row) => (row.alert || fails(row) || !onlySlower) && passesFilter(row.series, row.title, row.words, row.variant, row.device, row.alert && "slower alert"));
  const none = onlySlower && !query("filter") ? "No series has an open alert, or fails." : nothingMatches();
  // Alerts come first, then benchmarks that the project's users wrote, then shapes, then an extension's counts.
  const kind = ({ family, unit }) => (Object.hasOwn(site.shapes, family) ? 1 : family.includes("/") && unit !== "seconds" ? 2 : 0);
  const order = (card) => `${+!card.some((row) => row.alert)}${kind(card[0])}${card[0].family}`;
  const cards = [...Map.groupBy(rows, (row) => row.family).values()].sort((a, b) => order(a).localeCompare(order(b), "en", { numeric: true }));
  return [controls, [
    el("p", { class: "muted" }, rows.length ? `${rows.length} of ${every.length} series, each with its whole history and its newest value. Lower is better.` : none),
    el("div", { class: "tiles" }, cards.map(cardOf)),
  ]];
});
