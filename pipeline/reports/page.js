// Filters the page and draws its charts. Stored text reaches the page only through textContent.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const PLOT = { width: 400, height: 130, left: 58, right: 392, top: 10, bottom: 110 };
// With more points than this, dots would hide the line.
const MOST_DOTS = 60;

function applyFilters() {
  const words = byId("text").value.toLowerCase().split(/\s+/).filter(Boolean);
  const [op, target, status] = ["op", "target", "status"].map((id) => byId(id).value);
  const isFiltering = Boolean(words.length || op || target || status);
  for (const item of document.querySelectorAll("[data-text]")) {
    const facts = item.dataset;
    const text = `${facts.text} ${facts.metric ?? ""}`.toLowerCase();
    item.hidden = !(
      words.every((word) => text.includes(word)) &&
      (!op || facts.op === op) &&
      (!target || facts.target === target) &&
      (!status || facts.status.split(",").includes(status))
    );
  }
  const hasMatch = (part) => part.querySelector("[data-text]:not([hidden])") !== null;
  for (const group of document.querySelectorAll(".group")) {
    group.hidden = isFiltering && !hasMatch(group);
    if (group.tagName === "DETAILS") group.open = isFiltering;
  }
  byId("no-match").hidden = !isFiltering || hasMatch(document);
}

function format(series, value) {
  if (!series.time) return value.toLocaleString("en", { maximumFractionDigits: 1 });
  const [scale, unit] = value >= 1e6 ? [1e6, "s"] : value >= 1e3 ? [1e3, "ms"] : [1, "us"];
  return `${series.modelled ? "~" : ""}${Number((value / scale).toPrecision(3))} ${unit}`;
}

function add(parent, name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function pointsOf(series) {
  const breaks = new Set(series.breaks);
  let run = 0;
  return series.values.map((value, i) => {
    run += series.strides[i];
    return { run, value, followsGap: breaks.has(i) };
  });
}

function drawChart(figure) {
  const series = data.series[figure.dataset.chart];
  const { width, height, left, right, top, bottom } = PLOT;
  const lastRun = data.runs.length - 1;
  const firstRun = byId("recent")?.checked ? data.runs.length - byId("recent").value : 0;
  const points = pointsOf(series).filter((point) => point.run >= firstRun);
  const plot = figure.querySelector(".plot");
  plot.textContent = points.length ? "" : "In none of these runs.";
  if (!points.length) return;
  const values = points.map((point) => point.value);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  // At least a tenth of the level, so that a steady series does not look wild.
  const margin = Math.max(0, (most || 1) / 10 - (most - least)) / 2;
  const [low, high] = [Math.max(0, least - margin), most + margin];
  const x = (run) => left + (right - left) * (lastRun ? (run - firstRun) / (lastRun - firstRun) : 0.5);
  const y = (value) => bottom - ((bottom - top) * (value - low)) / (high - low);
  for (const point of points) Object.assign(point, { x: x(point.run), y: y(point.value) });

  const svg = add(plot, "svg", {
    viewBox: `0 0 ${width} ${height}`,
    role: "img",
    "aria-label": `From ${format(series, points[0].value)} to ${format(series, points.at(-1).value)}`,
  });
  for (const value of least === most ? [least] : [low, (low + high) / 2, high]) {
    add(svg, "line", { class: "rule", x1: left, x2: right, y1: y(value), y2: y(value) });
    add(svg, "text", { x: left - 6, y: y(value) + 3, "text-anchor": "end" }, format(series, value));
  }
  const label = ([commit, created]) => created.slice(0, 10) || commit;
  add(svg, "text", { x: left, y: height - 4 }, label(data.runs[firstRun]));
  add(svg, "text", { x: right, y: height - 4, "text-anchor": "end" }, label(data.runs[lastRun]));
  for (const step of series.steps.filter((each) => each.run >= firstRun)) {
    const kind = `step ${step.worse ? "slower" : "faster"}`;
    add(svg, "line", { class: kind, x1: x(step.run), x2: x(step.run), y1: top - 6, y2: bottom + 4 });
  }

  const startsLine = (i) => i === 0 || i === points.length || points[i].followsGap;
  const at = (point) => `${point.x.toFixed(1)} ${point.y.toFixed(1)}`;
  const line = points.map((point, i) => (startsLine(i) ? "M" : "L") + at(point));
  const isAlone = (i) => startsLine(i) && startsLine(i + 1);
  const dots = points.filter((_, i) => points.length <= MOST_DOTS || isAlone(i));
  add(svg, "path", { class: "line", d: line.join("") });
  add(svg, "path", { class: "dots", d: dots.map((point) => `M${at(point)}h0`).join("") });
  showCommitsOnHover(svg, series, points);
}

function showCommitsOnHover(svg, series, points) {
  const tip = byId("tip");
  const cursor = add(svg, "circle", { class: "cursor", r: 0 });
  const steps = new Map(series.steps.map((step) => [step.run, step]));
  svg.addEventListener("pointermove", (event) => {
    const box = svg.getBoundingClientRect();
    const x = ((event.clientX - box.left) * PLOT.width) / box.width;
    // A step draws the pointer from a few pixels away: in a long history many runs share a pixel.
    const distance = (point) => Math.abs(point.x - x) - (steps.has(point.run) ? 3 : 0);
    const point = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const [commit, created] = data.runs[point.run];
    const step = steps.get(point.run);
    tip.textContent = [
      `${commit}  ${created.replace("T", " ")}`,
      format(series, point.value) + (series.modelled ? " (modelled)" : ""),
      ...(step ? [`step: ${step.text}`] : []),
    ].join("\n");
    tip.hidden = false;
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY - tip.offsetHeight - 12}px`;
    for (const [key, value] of Object.entries({ cx: point.x, cy: point.y, r: 3.5 })) {
      cursor.setAttribute(key, value);
    }
  });
  svg.addEventListener("pointerleave", () => {
    tip.hidden = true;
    cursor.setAttribute("r", 0);
  });
}

const nearby = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!isIntersecting) continue;
      nearby.unobserve(target);
      drawChart(target);
    }
  },
  { rootMargin: "400px" },
);

function drawChartsWhenNear() {
  for (const figure of document.querySelectorAll("[data-chart]")) nearby.observe(figure);
}

drawChartsWhenNear();
byId("recent")?.addEventListener("change", drawChartsWhenNear);
document.querySelector("nav").addEventListener("input", applyFilters);
// A browser may restore the filters on reload.
addEventListener("pageshow", applyFilters);
