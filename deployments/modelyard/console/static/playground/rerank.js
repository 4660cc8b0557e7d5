// Ranks documents for a query, and draws their scores.

import { el } from "../common/dom.js";
import { field, linesOf, textArea } from "../common/fields.js";
import { workbench } from "../common/workbench.js";
import { scoreBars } from "./bars.js";
import { modelPicker } from "./model-picker.js";

const EXAMPLE = [
  "The train leaves at noon.",
  "Simmer eggs for seven minutes for a soft yolk, or ten for a hard one.",
  "How long do I charge a phone?",
];

export function rerank(watch) {
  const model = modelPicker("rerank", watch);
  const question = textArea("How long do I boil an egg?", 2);
  const texts = textArea(EXAMPLE.join("\n"), 6);
  const truncate = el("input", { type: "checkbox", checked: true });
  const option = el(
    "label",
    { class: "switch", title: "Cut a pair that is too long" },
    truncate,
    "Truncate",
  );
  return workbench({
    fields: [
      model.element,
      field("Query", question),
      field("Documents, one a line", texts, option),
    ],
    placeholder: "A cross-encoder's ranking of the documents appears here.",
    subject: model.subject,
    request: () => ({
      path: "v1/rerank",
      body: JSON.stringify({
        model: model.chosen(),
        query: question.value,
        documents: linesOf(texts),
        truncate: truncate.checked,
      }),
    }),
    async show(response, output, { body }) {
      const { query, documents } = JSON.parse(body);
      const { results } = await response.json();
      const ranked = results.map((one) => ({
        label: documents[one.index],
        score: one.relevance_score,
      }));
      output.append(scoreBars(query, ranked));
    },
  });
}
