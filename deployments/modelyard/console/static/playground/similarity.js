// Embeds sentences, and draws the cosine of every pair as a heat map.

import { el } from "../common/dom.js";
import { field, linesOf, textArea } from "../common/fields.js";
import { count } from "../common/format.js";
import { workbench } from "../common/workbench.js";
import { modelPicker } from "./model-picker.js";

const MOST_SENTENCES = 40;
const EXAMPLE = [
  "How old are you?",
  "What is your age?",
  "Will it snow tomorrow?",
  "A cold front is on its way.",
  "My phone will not charge.",
  "The battery in my mobile is dead.",
];

export function similarity(watch) {
  const model = modelPicker("embed", watch);
  const sentences = textArea(EXAMPLE.join("\n"), 8);
  return workbench({
    fields: [model.element, field("Sentences, one a line", sentences)],
    placeholder: "A heat map of how alike each pair is appears here.",
    request() {
      const input = linesOf(sentences);
      if (input.length < 2 || input.length > MOST_SENTENCES) {
        throw new Error(`The map takes 2 to ${MOST_SENTENCES} sentences, not ${input.length}.`);
      }
      return { path: "v1/embeddings", body: JSON.stringify({ model: model.chosen(), input }) };
    },
    async show(response, output, { body }) {
      const vectors = (await response.json()).data.map(({ embedding }) => embedding);
      output.append(heatMap(JSON.parse(body).input, vectors));
      return `Cosines in ${count(vectors[0].length, "dimension")}`;
    },
  });
}

function heatMap(sentences, vectors) {
  const head = sentences.map((title, index) => el("th", { scope: "col", title }, index + 1));
  const rows = sentences.map((title, index) =>
    el(
      "tr",
      {},
      el("th", { scope: "row", title }, el("b", {}, index + 1), el("bdi", {}, title)),
      vectors.map((other) => cell(cosine(vectors[index], other))),
    ),
  );
  const table = el(
    "table",
    { class: "heat-map", "--columns": sentences.length },
    el("thead", {}, el("tr", {}, el("td", {}), head)),
    el("tbody", {}, rows),
  );
  return el("div", { class: "scrolls", tabindex: 0 }, table);
}

function cell(value) {
  const text = (Math.round(100 * value) / 100).toFixed(2); // Never "-0.00".
  return el("td", { class: value > 0.7 && "hot", "--heat": Math.max(value, 0) }, text);
}

const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);

const cosine = (a, b) => dot(a, b) / (Math.sqrt(dot(a, a) * dot(b, b)) || 1);
