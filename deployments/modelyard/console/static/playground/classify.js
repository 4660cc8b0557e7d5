// Classifies texts, and draws their best labels' scores.

import { field, linesOf, numberInput, textArea } from "../common/fields.js";
import { workbench } from "../common/workbench.js";
import { scoreBars } from "./bars.js";
import { modelPicker } from "./model-picker.js";

const EXAMPLE = ["My new card has not arrived yet", "Why was I charged extra abroad?"];

export function classify(watch) {
  const model = modelPicker("classify", watch);
  const texts = textArea(EXAMPLE.join("\n"), 4);
  const topK = numberInput(3, { min: 1 });
  return workbench({
    fields: [model.element, field("Texts, one a line", texts), field("Labels to show", topK)],
    placeholder: "Each text's best labels appear here.",
    subject: model.subject,
    request: () => ({
      path: "v1/classify",
      body: JSON.stringify({
        model: model.chosen(),
        input: linesOf(texts),
        top_k: topK.valueAsNumber,
      }),
    }),
    async show(response, output, { body }) {
      const { input } = JSON.parse(body);
      const { results } = await response.json();
      output.append(...results.map((labels, index) => scoreBars(input[index], labels)));
    },
  });
}
