// Charts as SVG. Series differ in marker as well as colour, and the arrow keys walk the points.
"use strict";

const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const GLYPHS = ["●", "■", "▲", "◆", "▼"];
const MARKERS = [
  (r) => `m${-r},0a${r},${r} 0 1 0 ${2 * r},0a${r},${r} 0 1 0 ${-2 * r},0`,
  (r) => `m${-r},${-r}h${2 * r}v${2 * r}h${-2 * r}z`,
  (r) => `m0,${-r}l${r},${2 * r}h${-2 * r}z`,
  (r) => `m0,${-r}l${r},${r}l${-r},${r}l${-r},${-r}z`,
  (r) => `m0,${r}l${r},${-2 * r}h${-2 * r}z`,
];

// An axis over `values`, drawn between the pixels `from` and `to`.
function axis(values, from, to, { log = false, whole = false, count = 5 }) {
  const warp = log ? Math.log10 : (value) => value;
  const [least, most] = [Math.min, Math.max].map((pick) => warp(values.reduce((a, b) => pick(a, b))));
  const pad = (most - least) * 0.05 || (whole || log ? 0.5 : Math.abs(most) * 0.05) || 1;
  const [low, high] = [least - pad, most + pad];
  const rough = (high - low) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(log || whole ? 1 : 0, unit * [1, 2, 5, 10].find((n) => n * unit >= rough));
  let ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push(log ? 10 ** (n * step) : n * step);
  if (log && ticks.length < 3) {
    const decades = Array.from({ length: Math.ceil(high) - Math.floor(low) }, (_, n) => 10 ** (Math.floor(low) + n));
    ticks = decades.flatMap((d) => [d, 2 * d, 5 * d]).filter((tick) => warp(tick) >= low && warp(tick) <= high);
  }
  return {
    at: (value) => from + ((warp(value) - low) / (high - low)) * (to - from),
    ticks: ticks.filter((tick) => tick >= 0 || (!log && least < 0)),
  };
}

// series: [{name, points: [{x, y, low, high, text, about}]}], where a point without y is a failure.
// options: title, x and y ({format, label, log, whole}), joined, marks ([{x, kind, text}]), roof ([[x, y]]), share.
function chart(series, options) {
  const all = series.flatMap((one, index) => one.points.map((point) => ({ ...point, index, name: one.name })));
  const valued = all.filter((point) => point.y != null);
  const title = el("h3", {}, options.title);
  if (!valued.length) return el("section", { class: "card" }, title, el("p", {}, "No commit has a value here."));

  const room = document.getElementById("view").clientWidth;
  const [width, height] = [Math.round((room > 850 ? room * (options.share ?? 1) : room) - 40), 290];
  const [left, right, top, bottom] = [62, width - 16, 16, height - 42];
  const x = axis(all.map((p) => p.x), left, right, { count: width / 130, ...options.x });
  const ys = [...valued.flatMap((p) => [p.y, p.low ?? p.y, p.high ?? p.y]), ...(options.roof ?? []).map(([, v]) => v)];
  const y = axis(ys, bottom, top, options.y);
  const place = (p) => [x.at(p.x), p.y == null ? top : y.at(p.y)];
  const radius = all.length > 400 ? 1.5 : 3.5;

  const frame = [
    y.ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y.at(tick), y2: y.at(tick) }),
      svg("text", { x: left - 6, y: y.at(tick) + 4, "text-anchor": "end" }, options.y.format(tick)),
    ]),
    x.ticks.map((tick) => svg("text", { x: x.at(tick), y: bottom + 16, "text-anchor": "middle" }, options.x.format(tick))),
    svg("text", { x: (left + right) / 2, y: height - 6, "text-anchor": "middle" }, options.x.label),
    options.roof && svg("path", { class: "roof", d: `M${options.roof.map(([a, b]) => [x.at(a), y.at(b)]).join("L")}` }),
    (options.marks ?? []).map((mark) =>
      svg("line", { class: mark.kind, x1: x.at(mark.x), x2: x.at(mark.x), y1: top, y2: bottom }, svg("title", {}, mark.text))),
  ];
  const drawn = series.map(({ points }, index) => {
    const good = points.filter((p) => p.y != null);
    const path = (kind, parts) => parts.length > 0 && svg("path", { class: kind, d: parts.join("") });
    return svg("g", { class: `series-${index % 5}` },
      options.joined && path("line", good.map((p, n) => `${n ? "L" : "M"}${place(p)}`)),
      path("spread", good.filter((p) => p.low != null).map((p) => `M${x.at(p.x)},${y.at(p.low)}V${y.at(p.high)}`)),
      path("dot", good.map((p) => `M${place(p)}${MARKERS[index % 5](radius)}`)),
      path("broken", points.filter((p) => p.y == null).map((p) => `M${place(p)}m-4,-4l8,8m0,-8l-8,8`)));
  });

  const cursor = svg("circle", { class: "cursor", r: 7, visibility: "hidden" });
  const readout = el("p", { class: "readout", "aria-live": "polite" }, "Point at the chart, or focus it and use the arrow keys.");
  const ordered = all.toSorted((a, b) => a.x - b.x || a.index - b.index);
  let current = ordered.length;
  function select(number) {
    current = Math.max(0, Math.min(ordered.length - 1, number));
    const point = ordered[current];
    const [cx, cy] = place(point);
    build(cursor, { cx, cy, visibility: "visible" }, []);
    readout.replaceChildren(point.name && el("b", {}, `${point.name}: `), point.text, " · ", point.about());
  }
  function onpointermove(event) {
    const box = picture.getBoundingClientRect();
    const [px, py] = [event.clientX - box.left, event.clientY - box.top].map((n) => (n * width) / box.width);
    const distances = ordered.map(place).map(([a, b]) => Math.hypot(a - px, b - py));
    select(distances.reduce((best, distance, n) => (distance < distances[best] ? n : best), 0));
  }
  function onkeydown(event) {
    const target = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: Infinity }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    select(target);
  }
  const attributes = { viewBox: `0 0 ${width} ${height}`, tabindex: 0, role: "img", "aria-label": options.title };
  const picture = svg("svg", { ...attributes, onpointermove, onpointerdown: onpointermove, onkeydown }, frame, drawn, cursor);
  const legend = el("div", { class: "legend" },
    series.map(({ name }, n) => name && el("span", { class: `series-${n % 5}` }, `${GLYPHS[n % 5]} ${name}`)),
    options.note && el("span", { class: "muted" }, options.note));
  return el("section", { class: "card" }, title, legend, picture, readout);
}

const COMMIT_AXIS = { whole: true, label: "commit", format: (position) => site.commits[position]?.[0].slice(0, 8) ?? "" };

function commitLink(position) {
  const [hash, , time] = site.commits[position];
  const text = `${commitText(position)} (${new Date(time * 1000).toISOString().slice(0, 10)})`;
  return site.commitUrl ? el("a", { href: site.commitUrl + hash }, text) : text;
}
