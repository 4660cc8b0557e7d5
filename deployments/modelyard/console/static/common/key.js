// The API key: asked for at the first refusal, and kept until the tab closes.

import { el, failure } from "./dom.js";
import { field } from "./fields.js";

const STORED_AS = "modelyard-key";
const forget = el("button", { type: "button", onclick: forgetKey }, "Forget key");
let asking = null;

forget.hidden = !currentKey();
document.querySelector(".masthead").append(forget);

export function currentKey() {
  return sessionStorage.getItem(STORED_AS);
}

/** Resolves once a key has been typed. Requests that are refused together share one form. */
export function askForKey() {
  asking ??= new Promise((resolve) => {
    const form = keyForm(Boolean(currentKey()), (key) => {
      sessionStorage.setItem(STORED_AS, key);
      form.remove();
      forget.hidden = false;
      asking = null;
      resolve();
    });
    sessionStorage.removeItem(STORED_AS);
    forget.hidden = true;
    document.querySelector("main").before(form);
    form.elements[0].focus();
  });
  return asking;
}

function forgetKey() {
  sessionStorage.removeItem(STORED_AS);
  location.reload();
}

function keyForm(refused, accept) {
  const input = el("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: " *[!-~]+ *", // All that a header can carry.
    title: "A key has only ASCII letters, digits and punctuation.",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    accept(input.value.trim());
  };
  return el(
    "form",
    { class: "card key-form", onsubmit },
    el("h1", {}, "This cluster needs a key"),
    el("p", { class: "hint" }, "Use one of MODELYARD_API_KEYS. It is kept until this tab closes."),
    field("API key", input),
    refused && failure(new Error("That key was refused.")),
    el("button", { class: "primary" }, "Continue"),
  );
}
