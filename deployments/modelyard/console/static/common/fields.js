// The controls of a form.

import { el } from "./dom.js";

let fields = 0;

export function field(label, control, ...notes) {
  control.id = `field-${++fields}`;
  return el("div", { class: "field" }, el("label", { for: control.id }, label), control, notes);
}

export const row = (...children) => el("div", { class: "row" }, children);

export const textArea = (value, rows) => el("textarea", { rows, dir: "auto" }, value);

export const codeArea = (value, rows) =>
  el("textarea", { rows, class: "code", spellcheck: "false", autocapitalize: "off" }, value);

export const numberInput = (value, range) =>
  el("input", { type: "number", required: true, value, ...range });

export const select = (values) => el("select", {}, options(values));

export const options = (values) => values.map((value) => el("option", { value }, value));

export const linesOf = (area) => area.value.split("\n").filter((line) => line.trim());

/** For a change that the page made itself, which the form must follow as it does the user's. */
export const announce = (control) => control.dispatchEvent(new Event("input", { bubbles: true }));

/** Keeps the choice if it is still there. Says whether it was. */
export function offer(control, values) {
  const [previous, texts] = [control.value, values.map(String)];
  if (texts.join() !== [...control.options].map(({ value }) => value).join()) {
    control.replaceChildren(...options(texts));
  }
  if (texts.includes(previous)) control.value = previous;
  return control.value === previous;
}
