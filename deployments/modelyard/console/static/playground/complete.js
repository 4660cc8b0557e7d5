// Streams a completion.

import { el } from "../common/dom.js";
import { field, numberInput, row, textArea } from "../common/fields.js";
import { examplePrompt, tokensFor } from "../common/prompts.js";
import { typeOf } from "../common/tasks.js";
import { workbench } from "../common/workbench.js";
import { STREAMING, writeStream } from "./events.js";
import { followModel, modelPicker } from "./model-picker.js";

export function complete(watch) {
  const model = modelPicker("generate", watch);
  const prompt = textArea("", 4);
  const maxTokens = numberInput("", { min: 1 });
  const temperature = numberInput("", { min: 0, step: "any" });
  // A default value shows only until the user types another.
  followModel(model, watch, (status) => {
    prompt.defaultValue = examplePrompt(status);
    maxTokens.defaultValue = tokensFor(status, 60);
    temperature.defaultValue = typeOf(status).answersPrompt ? 0 : 0.7;
  });
  return workbench({
    fields: [
      model.element,
      field("Prompt", prompt),
      row(field("Max tokens", maxTokens), field("Temperature", temperature)),
    ],
    placeholder: "The completion appears here as it is written.",
    subject: model.subject,
    request: () => ({
      path: "v1/completions",
      streams: true,
      body: JSON.stringify({
        model: model.chosen(),
        prompt: prompt.value,
        max_tokens: maxTokens.valueAsNumber,
        temperature: temperature.valueAsNumber,
        ...STREAMING,
      }),
    }),
    show(response, output, { body }) {
      const [asked, written] = [JSON.parse(body).prompt, el("mark", {})];
      const paragraph = (...parts) => el("p", { class: "completion", dir: "auto" }, parts);
      const isAnswer = typeOf(model.status()).answersPrompt;
      output.append(
        ...(isAnswer ? [paragraph(asked), paragraph(written)] : [paragraph(asked, written)]),
      );
      return writeStream(response, written, ({ text }) => text);
    },
  });
}
