// A pipeline's steps on one time axis.

import { el } from "../common/dom.js";
import { duration } from "../common/format.js";
import { stepSeconds } from "../common/timing.js";
import { bars } from "./bars.js";

const REFERENCE = /\$\$\{|\$\{([^.}]*)/g; // `$${` is a literal `${`.

/** The header has only durations. A step starts when the last that it refers to has ended. */
export function timeline(steps, timings) {
  const names = Object.keys(steps);
  const ran = names.filter((name) => stepSeconds(timings, name) !== undefined);
  const seconds = new Map(ran.map((name) => [name, stepSeconds(timings, name)]));
  const starts = new Map();
  const endOf = (name) => startOf(name) + (seconds.get(name) ?? 0);

  function startOf(name) {
    if (!starts.has(name)) {
      const references = JSON.stringify([steps[name].args, steps[name].when]).matchAll(REFERENCE);
      const needed = [...references].map(([, source]) => source).filter((s) => names.includes(s));
      starts.set(name, Math.max(0, ...needed.map(endOf)));
    }
    return starts.get(name);
  }

  const whole = Math.max(...names.map(endOf)) || 1;
  const entries = names.map((name) => ({
    label: [name, el("span", { class: "hint" }, ` ${steps[name].call} on ${steps[name].model}`)],
    reading: seconds.has(name) ? duration(seconds.get(name)) : "skipped",
    start: startOf(name) / whole,
    length: (seconds.get(name) ?? 0) / whole,
  }));
  return bars("Steps", entries);
}
