// A table of cosines that always fits its panel. A cell too small for its number keeps its colour.

import { el } from "../common/dom.js";

const HINT = "Point at a cell to read its pair.";

export function heatMap(sentences, cosines) {
  const readout = el("p", { class: "readout hint" }, HINT);
  const head = sentences.map((title, index) =>
    el("th", { scope: "col", title }, fitted(index + 1)),
  );
  const rows = sentences.map((title, index) =>
    el(
      "tr",
      {},
      el("th", { scope: "row", title }, el("b", {}, index + 1), el("bdi", {}, title)),
      cosines[index].map(cell),
    ),
  );

  function read({ target }) {
    const pointed = target.closest("td");
    if (!pointed) return;
    const pair = [pointed.parentElement.sectionRowIndex, pointed.cellIndex - 1];
    const lines = pair.map((index) => el("bdi", {}, `${index + 1}. ${sentences[index]}`));
    readout.replaceChildren(el("b", {}, pointed.textContent), ...lines);
  }

  const table = el(
    "table",
    { class: "heat-map", "--columns": sentences.length },
    el("thead", {}, el("tr", {}, el("td", {}), head)),
    el("tbody", { onpointerover: read }, rows),
  );
  return el("div", { class: "map" }, table, readout);
}

/** The outer element is what the style sheet measures. */
const fitted = (text) => el("div", {}, el("span", {}, text));

function cell(value) {
  const text = (Math.round(100 * value) / 100).toFixed(2); // Never "-0.00".
  return el("td", { class: value > 0.7 && "hot", "--heat": Math.max(value, 0) }, fitted(text));
}
