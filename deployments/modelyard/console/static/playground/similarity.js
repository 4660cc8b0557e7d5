// Embeds sentences, and draws the cosine of every pair as a heat map.

import { field, linesOf, textArea } from "../common/fields.js";
import { count } from "../common/format.js";
import { workbench } from "../common/workbench.js";
import { heatMap } from "./heat-map.js";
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
    subject: model.subject,
    request() {
      const input = linesOf(sentences);
      if (input.length < 2 || input.length > MOST_SENTENCES) {
        throw new Error(`The map takes 2 to ${MOST_SENTENCES} sentences, not ${input.length}.`);
      }
      return { path: "v1/embeddings", body: JSON.stringify({ model: model.chosen(), input }) };
    },
    async show(response, output, { body }) {
      const vectors = (await response.json()).data.map(({ embedding }) => embedding);
      const cosines = vectors.map((one) => vectors.map((other) => cosine(one, other)));
      output.append(heatMap(JSON.parse(body).input, cosines));
      return `Cosines in ${count(vectors[0].length, "dimension")}`;
    },
  });
}

const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);

const cosine = (a, b) => dot(a, b) / (Math.sqrt(dot(a, a) * dot(b, b)) || 1);
