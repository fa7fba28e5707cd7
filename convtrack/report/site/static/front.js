// The pages that list alerts: their charts, and links to alerts that have moved.
"use strict";

// A site that is no longer published must still show that its machines have gone silent.
for (const machine of document.querySelectorAll("[data-silent-after]")) {
  machine.querySelector(".warn").hidden = Date.now() < Date.parse(machine.dataset.silentAfter);
}

function draw(holder) {
  const { branch, line, mark, measured } = JSON.parse(holder.dataset.chart);
  const commits = site.branches[branch];
  holder.append(chart([seriesOf(line, commits)], {
    title: line.label,
    note: `${line.higherIsBetter ? "Higher" : "Lower"} is better.${measured ? " The thick line is what an interleaved comparison measured, with its 95% interval." : ""}`,
    x: commitAxis(commits),
    y: { format: formatIn(line.unit), least: 0.1 },
    marks: [mark],
    measured,
  }));
}

// An alert is named after its last commit, which a bisect changes.
async function follow() {
  const notice = document.getElementById("notice");
  const anchor = location.hash.slice(1);
  const [, plain, commit] = anchor.match(/^((?:faster-)?([0-9a-f]{4,}))/) ?? [];
  notice.hidden = true;
  if (!anchor || document.getElementById(anchor)) return;
  const alerts = await load("alerts");
  const tests = [(a) => a.anchor === anchor, (a) => a.anchor === plain, (a) => plain && [a.name, ...a.former].some((name) => name.startsWith(plain))];
  const found = tests.map((test) => alerts.find(test)).find(Boolean);
  if (found) return location.replace(`${document.getElementById(found.anchor) ? "" : found.page}#${found.anchor}`);
  if (!commit) return show(notice, `There is no alert ${anchor} any more.`);

  const distance = ({ branch, span }) => site.branches[branch].findIndex(([hash]) => hash.startsWith(commit.slice(0, 12))) - span[0];
  const [nearest] = alerts.filter((a) => a.anchor.startsWith("faster-") === anchor.startsWith("faster-") && distance(a) > 0)
    .sort((a, b) => distance(a) - distance(b));
  show(notice, `No alert ends at commit ${commit} any more: later results have moved it, or shown it to be noise. `,
    nearest && ["The nearest before it is ", el("a", { href: `${nearest.page}#${nearest.anchor}` }, nearest.heading), "."]);
}

function show(notice, ...words) {
  notice.replaceChildren(el("span", {}, words));
  notice.hidden = false;
  scrollTo(0, 0);
}

load("index").then((index) => {
  site = index;
  document.querySelectorAll("[data-chart]").forEach(draw);
  keepChoicesInMenu();
  window.onhashchange = follow;
  follow();
});
