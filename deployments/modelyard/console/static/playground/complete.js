// Streams a completion.

import { el } from "../common/dom.js";
import { field, numberInput, row, textArea } from "../common/fields.js";
import { count } from "../common/format.js";
import { workbench } from "../common/workbench.js";
import { eventsOf } from "./events.js";
import { modelPicker } from "./model-picker.js";

const ENDINGS = { length: "reached the limit", stop: "ended by itself" };

export function complete(watch) {
  const model = modelPicker("generate", watch);
  const prompt = textArea("The old lighthouse keeper opened the door and", 4);
  const maxTokens = numberInput(60, { min: 1 });
  const temperature = numberInput(0.7, { min: 0, step: "any" });
  return workbench({
    fields: [
      model.element,
      field("Prompt", prompt),
      row(field("Max tokens", maxTokens), field("Temperature", temperature)),
    ],
    placeholder: "The completion appears here as it is written.",
    request: () => ({
      path: "v1/completions",
      streams: true,
      body: JSON.stringify({
        model: model.chosen(),
        prompt: prompt.value,
        max_tokens: maxTokens.valueAsNumber,
        temperature: temperature.valueAsNumber,
        stream: true,
        stream_options: { include_usage: true },
      }),
    }),
    show,
  });
}

async function show(response, output, { body }) {
  const written = el("mark", {});
  output.append(el("p", { class: "completion", dir: "auto" }, JSON.parse(body).prompt, written));
  let [tokens, ending] = [0, ""];
  for await (const { choices, usage } of eventsOf(response)) {
    for (const { text, finish_reason } of choices) {
      written.append(text);
      ending = ENDINGS[finish_reason] ?? finish_reason;
    }
    tokens = usage?.completion_tokens ?? tokens;
  }
  return `${count(tokens, "token")}, ${ending}`;
}
