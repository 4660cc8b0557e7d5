// A conversation. Each request carries every earlier turn.

import { el } from "../common/dom.js";
import { announce, field, numberInput, row, textArea } from "../common/fields.js";
import { QUESTION, tokensFor } from "../common/prompts.js";
import { workbench } from "../common/workbench.js";
import { STREAMING, writeStream } from "./events.js";
import { followModel, modelPicker } from "./model-picker.js";

const SPEAKERS = { system: "System", user: "You", assistant: "Model" };

export function chat(watch) {
  const model = modelPicker("chat", watch);
  const [system, message] = [textArea("", 2), textArea(QUESTION, 3)];
  const maxTokens = numberInput("", { min: 1 });
  const temperature = numberInput(0.7, { min: 0, step: "any" });
  let [turns, conversation] = [[], 0];

  function startAgain() {
    [turns, conversation] = [[], conversation + 1];
    message.value ||= QUESTION;
    announce(message);
  }

  const messages = () => [
    ...(system.value.trim() ? [{ role: "system", content: system.value }] : []),
    ...turns,
    { role: "user", content: message.value },
  ];

  let speaker = model.subject();
  followModel(model, watch, (status) => {
    maxTokens.defaultValue = tokensFor(status, 200);
    if (speaker !== model.subject()) startAgain();
    speaker = model.subject();
  });
  system.placeholder = "None";
  message.placeholder = "Your next message";
  message.required = true;
  return workbench({
    fields: [
      model.element,
      field("System prompt", system),
      field("Message", message),
      row(field("Max tokens", maxTokens), field("Temperature", temperature)),
    ],
    actions: el("button", { type: "button", onclick: startAgain }, "New chat"),
    placeholder: "The conversation appears here.",
    subject: () => conversation,
    opening: () => messages().map(({ role, content }) => turn(role, content)),
    request: () => ({
      path: "v1/chat/completions",
      streams: true,
      body: JSON.stringify({
        model: model.chosen(),
        messages: messages(),
        max_tokens: maxTokens.valueAsNumber,
        temperature: temperature.valueAsNumber,
        ...STREAMING,
      }),
    }),
    async show(response, output, { body }) {
      const [asked, written] = [JSON.parse(body).messages.at(-1), el("span", {})];
      output.append(turn("assistant", written));
      const words = await writeStream(response, written, ({ delta }) => delta.content);
      // A turn that failed or was stopped is not kept, so Run tries it again.
      turns.push(asked, { role: "assistant", content: written.textContent });
      if (message.value === asked.content) message.value = "";
      if (message.value) announce(message);
      return words;
    },
  });
}

const turn = (role, content) =>
  el(
    "div",
    { class: "turn", "data-role": role },
    el("small", {}, SPEAKERS[role]),
    el("p", { dir: "auto" }, content),
  );
