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
