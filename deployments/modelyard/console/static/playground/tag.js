// Tags texts, and marks their entities in place.

import { el } from "../common/dom.js";
import { field, linesOf, textArea } from "../common/fields.js";
import { workbench } from "../common/workbench.js";
import { modelPicker } from "./model-picker.js";

const EXAMPLE = "Ada Lovelace met Babbage in London.";

export function tag(watch) {
  const model = modelPicker("tag", watch);
  const texts = textArea(EXAMPLE, 4);
  return workbench({
    fields: [model.element, field("Texts, one a line", texts)],
    placeholder: "Each text appears here, with its entities marked.",
    subject: model.subject,
    request: () => ({
      path: "v1/tag",
      body: JSON.stringify({ model: model.chosen(), input: linesOf(texts) }),
    }),
    async show(response, output, { body }) {
      const { input } = JSON.parse(body);
      const { results } = await response.json();
      output.append(...results.map((entities, index) => marked(input[index], entities)));
    },
  });
}

function marked(text, entities) {
  // Offsets count code points, and a string's own indices count an emoji twice.
  const characters = [...text];
  const between = (start, end) => characters.slice(start, end).join("");
  let shown = 0;
  const parts = entities.map(({ label, score, start, end }) => {
    // The tokens of one character's bytes all have its offsets.
    const [before, own] = [between(shown, start), between(Math.max(shown, start), end)];
    shown = Math.max(shown, end);
    return [before, el("mark", { title: score.toFixed(3) }, own, el("small", {}, label))];
  });
  return el("p", { class: "tagged", dir: "auto" }, parts, between(shown));
}
