// What the views share: loading data, state in the URL, controls, tables and number formats.
// Text from commits and workloads enters the page only as text nodes.
"use strict";

const scripts = new Map();
const waiting = new Map();
let site;

function loaded(name, content) {
  waiting.get(name)(content);
}

function load(name) {
  if (!scripts.has(name)) {
    scripts.set(name, new Promise((resolve, reject) => {
      waiting.set(name, resolve);
      const onerror = () => {
        scripts.delete(name); // so that the next choice tries again
        reject(new Error(`data/${name}.js did not load. Reload the page, or publish the site again.`));
      };
      document.head.append(el("script", { src: `data/${name}.js`, onerror }));
    }));
  }
  return scripts.get(name);
}

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  // A bidirectional override in a name would reverse the text after it.
  const inert = (child) => (typeof child === "string" ? child.replace(/[\u202a-\u202e\u2066-\u2069]/g, " ") : child);
  // A long name breaks between its parts.
  const parts = (child) => (typeof child === "string" && node.matches("a, h2, h3")
    ? child.split(/(?<=[a-z][.=])|(?=\()/i).flatMap((part, n) => (n ? [document.createElement("wbr"), part] : part))
    : child);
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false).map(inert).flatMap(parts));
  return node;
}

const el = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
const query = (name) => new URLSearchParams(location.search).get(name);

// Draws `view` now, and again whenever the URL changes. It returns the controls and the content.
async function start(view) {
  let latest = 0;
  window.onpopstate = async () => {
    const turn = ++latest;
    let controls = [], content;
    document.getElementById("view").setAttribute("aria-busy", true);
    try {
      site = await load("index");
      [controls, content] = site.setups.length ? await view() : [[], el("p", {}, "Nothing is measured yet.")];
    } catch (error) {
      controls = error.controls ?? [];
      content = el("p", { class: "bad", role: "alert" }, error.message);
    }
    if (turn !== latest) return;
    const { id, selectionStart } = document.activeElement;
    document.getElementById("controls").replaceChildren(...controls.filter(Boolean));
    document.getElementById("view").replaceChildren(el("div", {}, content));
    document.getElementById("view").removeAttribute("aria-busy");
    keepChoicesInMenu();
    const focused = id && document.getElementById(id);
    if (focused) focused.focus();
    if (focused && selectionStart != null) focused.setSelectionRange(selectionStart, selectionStart);
  };
  document.getElementById("controls").onsubmit = (event) => event.preventDefault();
  await window.onpopstate();
}

// The menu's links lead to the same machine on another page.
function keepChoicesInMenu() {
  const kept = new URLSearchParams(["machine", "environment", "branch"].filter(query).map((name) => [name, query(name)]));
  for (const link of document.querySelectorAll("nav a[data-keeps]")) link.search = kept;
}

// A shell command with a button that copies it. templates/card.html writes the same.
const command = (text) => el("span", { class: "command" }, el("code", {}, text), el("button", { type: "button", class: "copy" }, "Copy"));

document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".copy")) return;
  const code = target.previousElementSibling;
  getSelection().selectAllChildren(code);
  // Over plain http there is no clipboard.
  const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  target.textContent = copied ? "Copied" : "Selected";
  setTimeout(() => (target.textContent = "Copy"), 2000);
});

// A table's first column stays in place, and must not cover what has the focus.
document.addEventListener("focusin", ({ target }) => {
  const first = target.closest(".scroll tr")?.firstElementChild;
  if (!first || first.contains(target)) return;
  const covered = first.getBoundingClientRect().right - target.getBoundingClientRect().left;
  if (covered > 0) target.closest(".scroll").scrollLeft -= covered + 8;
});

function setQuery(changes, replace) {
  const url = new URL(location);
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  history[replace ? "replaceState" : "pushState"](null, "", url);
}

function go(changes, replace = false) {
  setQuery(changes, replace);
  window.onpopstate();
}

// `options` are [value, label] pairs. Changing the choice clears the parameters in `resets`.
function choice(label, name, options, current, resets = []) {
  const onchange = (event) => go({ [name]: event.target.value, ...Object.fromEntries(resets.map((key) => [key, ""])) });
  const items = options.map(([value, text]) => el("option", { value, selected: value === current }, text));
  if (!options.some(([value]) => value === current)) items.unshift(el("option", { selected: true, disabled: true }, "Choose one"));
  return el("label", {}, label, el("select", { id: name, onchange }, items));
}

function filterControl() {
  const oninput = (event) => go({ filter: event.target.value }, true);
  return el("label", {}, "Filter", el("input", { id: "filter", type: "search", placeholder: "name, shape, backend", value: query("filter") ?? "", oninput }));
}

// A shape in words, less what its title has said.
const beyond = (title, words) => words.replace(`${title.split(", ")[0]}, `, "");

// Every word of the filter must be in one of the texts. "3x3" finds "3×3", and "resnet50" finds "ResNet-50".
// "float16" finds "fp16" and not "bfloat16". In "only slower", the first word says nothing.
const folded = (text) => text.toLowerCase().replaceAll("×", "x").replaceAll("-", "");
const withShortTypes = (text) => text.replace(/bfloat16/gi, "bf16").replace(/float(16|32|64)/gi, "fp$1");
function passesFilter(...texts) {
  const text = texts.filter(Boolean).join(" ");
  const found = folded(`${text} ${withShortTypes(text)}`);
  return folded(withShortTypes(query("filter") ?? "")).replace(/^only\s/, "").split(/\s+/).every((word) => found.includes(word));
}
const nothingMatches = () => `Nothing here matches “${query("filter")}”.`;
const machineOptions = () => [...new Set(site.setups.map((setup) => setup.machine))].map((name) => [name, site.machines[name]]);
const pairs = (values) => [...new Set(values)].map((value) => [value, value]);

// The machine and environment that the URL names, or else the first that `suits`, and the controls that choose them.
function chooseSetup(resets = [], suits = () => true) {
  const machine = query("machine") ?? (site.setups.find(suits) ?? site.setups[0]).machine;
  const machines = choice("Machine", "machine", machineOptions(), machine, ["environment", ...resets]);
  const every = site.setups.filter((setup) => setup.machine === machine);
  if (!every.length) throw Object.assign(new Error(`There are no results from the machine ${machine}.`), { controls: [machines] });
  const branches = pairs(every.map((s) => s.branch));
  const { branch } = every.find((s) => s.branch === query("branch")) ?? every[0];
  const own = every.filter((s) => s.branch === branch);
  site.commits = site.branches[branch];
  const setup = own.find(({ environment }) => environment === query("environment")) ?? own.find(suits) ?? own[0];
  return [
    setup,
    machines,
    branches.length > 1 && choice("Branch", "branch", branches, branch, resets),
    own.length > 1 && choice("Environment", "environment", pairs(own.map((s) => s.environment)), setup.environment, resets),
  ];
}

// The setup that the URL names, or else all of the first branch, which `label` offers. And the controls that choose.
function chooseSetups(label) {
  const [chosen, , ...further] = query("machine") ? chooseSetup() : [];
  const machines = choice("Machine", "machine", [["", label], ...machineOptions()], query("machine") ?? "", ["environment"]);
  const { branch } = site.setups.find((setup) => setup.branch === query("branch")) ?? site.setups[0];
  return [chosen ? [chosen] : site.setups.filter((setup) => setup.branch === branch), [machines, ...further]];
}

function caseLink(setup, name, text, metric = "ratio") {
  const { machine, environment, branch } = setup;
  const several = Object.keys(site.branches).length > 1;
  const href = `case.html?${new URLSearchParams({ machine, environment, ...(several && { branch }), case: name, metric })}`;
  return el("a", { href, title: site.shapes[name]?.words }, text);
}

// A column has an `id`, a `label`, a `key` to sort a row by, and what to `show` for it.
// On a phone each row becomes a few lines. There a cell has its `caption`, one that `opens` starts a line, and a `wide` one is left out.
function sortableTable(columns, rows, defaultSort = "") {
  const sort = query("sort") ?? defaultSort;
  const direction = sort.startsWith("-") ? -1 : 1;
  const sorted = columns.find(({ id }) => id === sort.replace(/^-/, ""));
  if (sorted) {
    rows = rows.toSorted((a, b) => {
      const [x, y] = [sorted.key(a), sorted.key(b)];
      return x == null || y == null ? (x == null) - (y == null) : direction * ((x > y) - (x < y));
    });
  }
  const classOf = (column) => ["number", "opens", "wide"].filter((kind) => column[kind]).join(" ");
  const heads = columns.map((column) => {
    const active = column === sorted;
    const onclick = () => go({ sort: active && direction > 0 ? `-${column.id}` : column.id });
    return el("th", { class: classOf(column), "aria-sort": active && (direction > 0 ? "ascending" : "descending") },
      el("button", { id: `sort-${column.id}`, type: "button", onclick }, column.label, active && (direction > 0 ? "\u00a0↑" : "\u00a0↓")));
  });
  const cells = (row) => columns.map((column) => el("td", { class: classOf(column), "data-column": column.id, "data-caption": column.caption }, (column.show ?? column.key)(row) || null));
  return el("div", { class: "card scroll stacked", tabindex: 0, role: "group", "aria-label": "Results" },
    el("table", {}, el("thead", {}, el("tr", {}, heads)), el("tbody", {}, rows.map((row) => el("tr", {}, cells(row))))));
}

const figure = (value) => (Math.abs(value) >= 999.5 ? Math.round(value).toString() : value.toPrecision(3));
const duration = (s) => (s === 0 ? "0" : s >= 1 ? `${figure(s)} s` : s >= 1e-3 ? `${figure(s * 1e3)} ms` : s >= 1e-6 ? `${figure(s * 1e6)} µs` : `${figure(s * 1e9)} ns`);
const bytes = (n) => (n >= 1e9 ? `${figure(n / 1e9)} GB` : n >= 1e6 ? `${figure(n / 1e6)} MB` : n >= 1e3 ? `${figure(n / 1e3)} kB` : `${Math.round(n)} B`);
const times = (ratio) => `${figure(ratio)}×`;
const percent = (ratio) => (ratio >= 2 ? times(ratio) : `${ratio >= 1 ? "+" : "−"}${Math.abs(100 * ratio - 100).toFixed(1)}%`);
const commitText = (position, commits = site.commits) => {
  const [hash, subject, , tag] = commits[position];
  return `${hash.slice(0, site.hashLength)}${tag ? ` (${tag})` : ""} ${subject}`;
};

const better = ({ higherIsBetter }) => (higherIsBetter ? "higher" : "lower");

const FORMATS = { seconds: duration, bytes, "×": times };

// Writes a number in one of asv's units, or in a benchmark's own.
function formatIn(unit) {
  if (Object.hasOwn(FORMATS, unit)) return FORMATS[unit];
  return (n) => `${Number.isInteger(n) ? n : figure(n)} ${unit}`.trim();
}
