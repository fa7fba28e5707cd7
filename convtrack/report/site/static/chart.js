// Charts as SVG. Lines differ in marker as well as colour, and the arrow keys walk the points.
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

// An axis over `values`, drawn between the pixels `from` and `to`. It spans at least the share `least` of their size,
// so that noise is not blown up into a cliff.
function axis(values, from, to, { log = false, whole = false, count = 5, least = 0 }) {
  const warp = log ? Math.log10 : (value) => value;
  const [min, max] = [Math.min, Math.max].map((pick) => warp(values.reduce((a, b) => pick(a, b))));
  const pad = Math.max((max - min) * 0.05, log ? 0 : (Math.abs(max) * least - (max - min)) / 2) || (whole || log ? 0.5 : 1);
  const [low, high] = [min - pad, max + pad];
  const rough = (high - low) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(log || whole ? 1 : 0, unit * [1, 2, 5, 10].find((n) => n * unit >= rough));
  let ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push(log ? 10 ** (n * step) : n * step);
  if (!log && !whole && ticks.length < 2 && count < 12) return axis(values, from, to, { count: 2 * count, least });
  if (log && ticks.length < 3 && high - low < count / 2) {
    const decades = Array.from({ length: Math.ceil(high) - Math.floor(low) }, (_, n) => 10 ** (Math.floor(low) + n));
    const multiples = high - low < 1 ? [1, 1.5, 2, 3, 5, 7] : [1, 2, 5];
    ticks = decades.flatMap((d) => multiples.map((n) => n * d)).filter((tick) => warp(tick) >= low && warp(tick) <= high);
  }
  return {
    at: (value) => from + ((warp(value) - low) / (high - low)) * (to - from),
    valueAt: (pixel) => low + ((pixel - from) / (to - from)) * (high - low),
    ticks: ticks.filter((tick) => tick >= 0 || (!log && min < 0)),
  };
}

// Those of the commits at `xs` whose labels have room, from the newest back. A label always stands at its own commit.
function spaced(xs, at) {
  return [...new Set(xs)].sort((a, b) => b - a).reduce((kept, x) => (kept.length && at(kept.at(-1)) - at(x) < 96 ? kept : [...kept, x]), []);
}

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

// A chart with its title and legend, drawn again whenever its width changes.
// series: [{name, style, points: [{x, y, low, high, level, gap, text, about}]}]. A point without y is a failure. A
// line runs through each `level`, and starts anew at a `gap`.
// options: title, note, x and y ({format, label, log, whole, least}), marks ([{x, from, kind, tone, text}]),
// roof ([[x, y]]), measured ([before, after, low, high], at the first mark), onzoom(from, to).
function chart(series, options) {
  series = series.map((one, index) => ({ ...one, style: (one.style ?? index) % GLYPHS.length }));
  const title = el("figcaption", {}, options.title);
  if (!series.some((one) => one.points.some((point) => point.y != null))) {
    return el("figure", {}, title, el("p", { class: "muted" }, "No commit has a value here."));
  }
  const [holder, readout] = [el("div", { class: "plot" }), el("p", { class: "readout", "aria-live": "polite" }, options.note)];
  new ResizeObserver(() => holder.clientWidth && holder.replaceChildren(plot(series, options, holder, readout))).observe(holder);
  const names = series.map(({ name, style }) => name && el("span", { class: `series-${style}` }, `${GLYPHS[style]} ${name}`));
  title.append(...names.filter(Boolean));
  return el("figure", {}, title, holder, readout);
}

function plot(series, options, { clientWidth: width, clientHeight: height }, readout) {
  const { marks = [], roof = [], measured = [] } = options;
  const all = series.flatMap(({ name, points }) => points.map((point) => ({ ...point, name }))).sort((a, b) => a.x - b.x);
  const ys = [...all.flatMap((p) => [p.y, p.level]), ...roof.map(([, value]) => value), ...measured].filter((y) => y != null);
  const [right, top, bottom] = [width - 22, 20, height - (options.x.label ? 38 : 22)];
  const y = axis(ys, bottom, top, { count: height / 50, ...options.y });
  const left = 10 + 6.5 * Math.min(16, Math.max(4, ...y.ticks.map((tick) => options.y.format(tick).length)));
  const x = axis([...all, ...marks].flatMap((p) => [p.x, p.from ?? p.x]), left, right, { count: width / 120, ...options.x });
  const within = (value) => Math.max(top, Math.min(bottom, y.at(value)));
  const place = (p) => [x.at(p.x), p.y == null ? top : y.at(p.y)];
  const label = (px, py, text, anchor = "middle", kind = null) => svg("text", { x: px, y: py, "text-anchor": anchor, class: kind }, text);
  const path = (kind, parts) => parts.length > 0 && svg("path", { class: kind, d: parts.join("") });

  let labelled = -Infinity;
  const frame = [
    y.ticks.map((tick) => [path("grid", [`M${left},${y.at(tick)}H${right}`]), label(left - 6, y.at(tick) + 4, options.y.format(tick), "end")]),
    (options.x.whole ? spaced(all.map((p) => p.x), x.at) : x.ticks).map((tick) => [
      path("tick", [`M${x.at(tick)},${bottom}v5`]),
      label(Math.min(x.at(tick), width - 30), bottom + 17, options.x.format(tick), "middle", "below"),
    ]),
    options.x.label && label((left + right) / 2, height - 4, options.x.label),
    path("roof", roof.map(([a, b], n) => `${n ? "L" : "M"}${x.at(a)},${y.at(b)}`)),
    marks.toSorted((a, b) => a.x - b.x).map(({ x: at, from, kind, tone, text, name }) => {
      const named = kind === "step" && x.at(at) > labelled + 62;
      if (named) labelled = x.at(at);
      return svg("g", { class: tone }, svg("title", {}, text),
        from != null && svg("rect", { class: "range", x: x.at(from), width: x.at(at) - x.at(from), y: top, height: bottom - top }),
        svg("line", { class: kind, x1: x.at(at), x2: x.at(at), y1: top - 4, y2: bottom }),
        named && label(Math.min(x.at(at), width - 30), top - 8, name ?? options.x.format(at), "middle", "named"));
    }),
  ];
  const radius = all.length > width / 3 ? 1.5 : 2.8;
  const drawn = series.map(({ points, style }) => {
    const good = points.filter((p) => p.y != null);
    return svg("g", { class: `series-${style}` },
      path("spread", good.filter((p) => p.low != null).map((p) => `M${x.at(p.x)},${within(p.low)}V${within(p.high)}`)),
      path("line", good.filter((p) => p.level != null).map((p, n) => `${n && !p.gap ? "L" : "M"}${x.at(p.x)},${y.at(p.level)}`)),
      path("dot", good.map((p) => `M${place(p)}${MARKERS[style](radius)}`)),
      path("broken", points.filter((p) => p.y == null).map((p) => `M${place(p)}m-4,-4l8,8m0,-8l-8,8`)));
  });
  if (measured.length) {
    const [[before, after, low, high], [{ from, x: at, tone }]] = [measured.map(y.at), marks];
    drawn.push(path(`measured ${tone}`, [`M${x.at(from)},${before}L${x.at(at)},${after}`, `M${x.at(at) - 5},${low}h10m-5,0V${high}m-5,0h10`]));
  }

  const cursor = svg("circle", { class: "cursor", r: 7, visibility: "hidden" });
  const dragged = svg("rect", { class: "range", y: top, height: bottom - top, width: 0 });
  let [current, pressed] = [all.length, null];
  function select(number) {
    const point = all[(current = Math.max(0, Math.min(all.length - 1, number)))];
    const [cx, cy] = place(point);
    build(cursor, { cx, cy, visibility: "visible" }, []);
    readout.replaceChildren(el("span", {}, point.name && el("b", {}, `${point.name}: `), point.text, " · ", point.about()));
  }
  function onpointermove({ offsetX, offsetY }) {
    const distances = all.map(place).map(([a, b]) => Math.hypot(a - offsetX, b - offsetY));
    select(distances.reduce((best, distance, n) => (distance < distances[best] ? n : best), 0));
    if (pressed !== null) build(dragged, { x: Math.min(pressed, offsetX), width: Math.abs(pressed - offsetX) }, []);
  }
  function onpointerdown(event) {
    onpointermove(event);
    if (!options.onzoom) return;
    pressed = event.offsetX;
    event.currentTarget.setPointerCapture(event.pointerId);
  }
  function onpointerup({ type, offsetX }) {
    const ends = pressed !== null && type === "pointerup" && Math.abs(pressed - offsetX) > 12 && [pressed, offsetX].map(x.valueAt);
    pressed = null;
    dragged.setAttribute("width", 0);
    if (ends) options.onzoom(Math.min(...ends), Math.max(...ends));
  }
  function onkeydown(event) {
    const target = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: Infinity }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    select(target);
  }
  const events = { onpointermove, onpointerdown, onpointerup, onpointercancel: onpointerup, onkeydown };
  return svg("svg", { width, height, tabindex: 0, role: "img", "aria-label": options.title, ...events }, frame, drawn, dragged, cursor);
}

// An axis along `commits`, by default those of the chosen branch.
const commitAxis = (commits = site.commits) => ({ whole: true, format: (position) => commitLabel(commits[position]) });
const commitLabel = ([hash, , , tag]) => (tag?.length <= 10 ? tag : hash.slice(0, 8));

function commitLink(position, commits = site.commits) {
  const [hash, , time] = commits[position];
  const text = `${commitText(position, commits)} (${new Date(time * 1000).toISOString().slice(0, 10)})`;
  return site.commitUrl ? el("a", { href: site.commitUrl + hash }, text) : text;
}

// The series that draws a stored line.
function seriesOf({ name, unit, points, breaks }, commits = site.commits) {
  const format = formatIn(unit);
  const pointOf = ([x, cell, level], n) => {
    const common = { x, gap: breaks.includes(x) || typeof points[n - 1]?.[1] === "string", about: () => commitLink(x, commits) };
    if (typeof cell === "string") return { ...common, text: cell };
    const [y, low, high] = cell;
    const text = format(y) + (low == null ? "" : `, middle half ${format(low)} to ${format(high)}`);
    return { ...common, y, low, high, level: level ?? y, text };
  };
  return { name, points: points.map(pointOf) };
}
