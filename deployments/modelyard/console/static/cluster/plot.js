// Draws lines over time as SVG, in pixels, so that text keeps its size at any width.

import { svg } from "../common/dom.js";
import { HISTORY_SECONDS } from "./traffic.js";

const MARGIN = { top: 8, right: 4, bottom: 20, left: 50 };

/** Ticks are evenly spaced; `share` says how far up the axis a value lies, from 0 to 1. */
export function linearTicks(values) {
  const half = Math.max(...values, 1) / 2;
  const power = 10 ** Math.floor(Math.log10(half));
  const step = power * [1, 2, 3, 4, 5, 10].find((factor) => factor * power >= half);
  return { marks: [0, step, 2 * step], share: (value) => value / (2 * step) };
}

export function shareTicks(values) {
  const top = [0.02, 0.1, 0.5, 1].find((limit) => limit >= Math.max(...values, 0));
  return { marks: [0, top / 2, top], share: (value) => value / top };
}

export function logarithmicTicks(values) {
  const powers = (values.length ? values : [0.01, 1]).map(Math.log10);
  const low = Math.floor(Math.min(...powers));
  const span = Math.max(Math.ceil(Math.max(...powers)) - low, 1);
  const marks = Array.from({ length: span + 1 }, (_, step) => 10 ** (low + step));
  return { marks, share: (value) => (Math.log10(value) - low) / span };
}

/** `moment` is the index of the time nearest the pointer, or of the latest. */
export function plot({ times, lines, ticks, format, pointerX, width, height }) {
  const { marks, share } = ticks(lines.flatMap(({ values }) => values.filter(Boolean)));
  const { top, left } = MARGIN;
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const xs = times.map(
    (time) => right - ((right - left) * (times.at(-1) - time)) / HISTORY_SECONDS,
  );
  const y = (value) => bottom - (bottom - top) * share(value);
  const distances = xs.map((x) => Math.abs(x - (pointerX ?? right)));
  const moment = distances.indexOf(Math.min(...distances));
  const label = (text, x, y, anchor) => svg("text", { x, y, "text-anchor": anchor }, text);
  const drawing = svg(
    "svg",
    { width, height, "aria-hidden": "true" },
    marks.map((mark) => [
      svg("line", { x1: left, x2: right, y1: y(mark), y2: y(mark) }),
      label(format(mark), left - 8, y(mark) + 4, "end"),
    ]),
    label(`${HISTORY_SECONDS / 60} min ago`, left, height - 3, "start"),
    label("now", right, height - 3, "end"),
    pointerX !== null &&
      moment >= 0 &&
      svg("line", { class: "cursor", x1: xs[moment], x2: xs[moment], y1: top, y2: bottom }),
    lines.map(({ colour, values }) => svg("path", { d: path(xs, values, y), "--colour": colour })),
  );
  return { drawing, moment };
}

/** Breaks where a value is missing. `h0` makes a dot of a lone one. */
function path(xs, values, y) {
  const steps = values.map((value, index) => {
    if (value === null) return "";
    const place = `${xs[index].toFixed(1)} ${y(value).toFixed(1)}`;
    return index && values[index - 1] !== null ? `L${place}` : `M${place}h0`;
  });
  return steps.join("");
}
