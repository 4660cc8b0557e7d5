// The live charts, each with a line a model, and a legend that reads out one moment.

import { el } from "../common/dom.js";
import { duration, number, percent } from "../common/format.js";
import { linearTicks, logarithmicTicks, plot, shareTicks } from "./plot.js";
import { NO_MODEL } from "./traffic.js";

const CHARTS = [
  { key: "rate", title: "Request rate", unit: "per second", format: number, ticks: linearTicks },
  {
    key: "errors",
    title: "Errors",
    unit: "share of requests",
    format: percent,
    ticks: shareTicks,
    none: "No failures lately",
  },
  // An encoder and a language model are orders of magnitude apart.
  {
    key: "latency",
    title: "Latency",
    unit: "p95 of successes",
    format: duration,
    ticks: logarithmicTicks,
    none: "No successes lately",
  },
  { key: "batch", title: "Batch size", unit: "mean", format: number, ticks: linearTicks },
];
const MOST_LINES = 16;

export function showCharts(container, watch) {
  container.append(...CHARTS.map((chart) => chartCard(chart, watch)));
}

function chartCard({ key, title, unit, format, ticks, none = "No requests lately" }, watch) {
  const area = el("div", { class: "plot", onpointermove: point, onpointerleave: point });
  const legend = el("ul", { class: "legend" });
  let pointerX = null;

  function point(event) {
    const left = area.getBoundingClientRect().left;
    pointerX = event.type === "pointerleave" ? null : event.clientX - left;
    draw();
  }

  function draw() {
    if (!area.clientWidth) return; // Behind the form that asks for a key.
    const { points } = watch.traffic;
    // A pool's models have rates of their own, and share their other measures.
    const names = [...Object.keys(watch.models), ...watch.poolEntries.map(([label]) => label)];
    // Every request that names no model fails, so its share says nothing.
    const active = [...names, ...(key === "rate" ? [NO_MODEL] : [])]
      .map((name) => ({
        name: name || "no model",
        colour: watch.colourOf(name),
        values: points.map(({ models }) => models.get(name)?.[key] ?? null),
      }))
      .filter(({ values }) => values.some(Boolean));
    const peaks = new Map(active.map((line) => [line, Math.max(...line.values)]));
    const shown = active.toSorted((a, b) => peaks.get(b) - peaks.get(a)).slice(0, MOST_LINES);
    const lines = active.filter((line) => shown.includes(line));
    const times = points.map(({ time }) => time);
    const size = { width: area.clientWidth, height: area.clientHeight };
    const { drawing, moment } = plot({ times, lines, ticks, format, pointerX, ...size });
    area.replaceChildren(drawing);
    const entries = lines.map(({ name, colour, values }) => {
      const reading = el("b", {}, values[moment] === null ? "–" : format(values[moment]));
      return el("li", { class: "series", "--colour": colour }, `${name} `, reading);
    });
    legend.replaceChildren(...(lines.length ? entries : [el("li", {}, none)]));
  }

  watch.subscribe(draw);
  new ResizeObserver(draw).observe(area);
  const caption = el("figcaption", {}, el("h3", {}, title), el("span", { class: "hint" }, unit));
  return el("figure", { class: "card chart", "aria-label": title }, caption, area, legend);
}
