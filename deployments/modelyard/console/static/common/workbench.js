// A form that sends one request, beside its answer and its curl command.

import { send } from "./api.js";
import { curlView } from "./curl.js";
import { el, failure } from "./dom.js";
import { duration } from "./format.js";

/**
 * `request()` gives `{path, body, streams}`, or throws what is wrong with the fields.
 * `show(response, output, request)` draws the answer, and may return a few words about it.
 * An `input` event within the fields brings the command up to date.
 */
export function workbench({ fields, placeholder, request, show }) {
  const button = el("button", { class: "primary", onclick: stopIfRunning }, "Run");
  const summary = el("p", { class: "summary", role: "status" });
  const output = el("div", { class: "output" }, el("p", { class: "placeholder" }, placeholder));
  const curl = curlView();
  const form = el(
    "form",
    { onsubmit: run, oninput: showCommand, onkeydown: runOnShortcut },
    fields,
    el("div", { class: "actions" }, button, el("kbd", {}, "Ctrl + Enter")),
  );
  let running = null;

  async function run(event) {
    event.preventDefault();
    if (running) return;
    const started = performance.now();
    setRunning(new AbortController(), "Running…");
    output.replaceChildren();
    try {
      const sent = request();
      const words = await show(await send(sent, running.signal), output, sent);
      const elapsed = duration((performance.now() - started) / 1000);
      setRunning(null, words ? `${words} · ${elapsed}` : elapsed);
    } catch (error) {
      const stopped = running.signal.aborted;
      if (!stopped) output.append(failure(error));
      setRunning(null, stopped ? "Stopped" : "");
    }
  }

  function setRunning(controller, words) {
    running = controller;
    button.textContent = running ? "Stop" : "Run";
    output.ariaBusy = String(Boolean(running));
    summary.textContent = words;
  }

  function stopIfRunning(event) {
    if (!running) return;
    event.preventDefault();
    running.abort();
  }

  function runOnShortcut(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    form.requestSubmit();
  }

  function showCommand() {
    try {
      curl.show(request());
    } catch {
      curl.show(null); // Running it says why.
    }
  }

  showCommand();
  const answer = el("div", { class: "answer" }, el("h3", {}, "Answer"), summary, output);
  return el("div", { class: "workbench" }, form, el("div", {}, answer, curl.element));
}
