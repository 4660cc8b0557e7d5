// Labelled horizontal bars.

import { el } from "../common/dom.js";

/** Each bar is `{label, reading, start, length}`, the last two as shares of the track. */
export function bars(title, entries) {
  const rows = entries.map(({ label, reading, start = 0, length }) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, label),
      el("td", { class: "track" }, el("span", { "--start": start, "--length": length })),
      el("td", { class: "reading" }, reading),
    ),
  );
  return el("table", { class: "bars" }, el("caption", {}, title), el("tbody", {}, rows));
}

/** Each of `labels` is `{label, score}`. */
export function scoreBars(text, labels) {
  // Scores are usually probabilities, but a model may give logits.
  const scores = labels.map(({ score }) => score);
  const [low, high] = [Math.min(0, ...scores), Math.max(1, ...scores)];
  const entries = labels.map(({ label, score }) => ({
    label,
    reading: score.toFixed(3),
    start: (Math.min(score, 0) - low) / (high - low),
    length: Math.abs(score) / (high - low),
  }));
  return bars(text, entries);
}
