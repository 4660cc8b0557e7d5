// A form that sends one request, beside its answer and its curl command.

import { send } from "./api.js";
import { curlView } from "./curl.js";
import { el, failure } from "./dom.js";
import { duration } from "./format.js";
import { stagesOf } from "./timing.js";

/**
 * `request()` gives `{path, body, streams}`, or throws what is wrong with the fields.
 * `show(response, output, request)` draws the answer, and may return a few words about it.
 * `subject()` names what is being asked. When it changes, the last answer goes.
 * `filled()` resolves once the fields hold their example.
 * `opening()` gives what stands before the answer, and `actions` are buttons beside Run.
 * An `input` event within the fields brings the command up to date.
 */
export function workbench({
  fields,
  placeholder,
  request,
  show,
  subject,
  filled,
  opening,
  actions,
}) {
  const button = el("button", { class: "primary", onclick: press }, "Run");
  const summary = el("p", { class: "summary", role: "status" });
  const stages = el("ul", { class: "stages", "aria-label": "Time in the server" });
  const blank = () =>
    el("div", { class: "output" }, el("p", { class: "placeholder" }, placeholder));
  const curl = curlView();
  const form = el(
    "form",
    { onsubmit: run, oninput: follow, onkeydown: runOnShortcut },
    fields,
    el("div", { class: "actions" }, button, actions, el("kbd", {}, "Ctrl + Enter")),
  );
  let output = blank();
  let running = null;
  let lastSubject = subject();

  async function run(event) {
    event.preventDefault();
    if (running) return;
    const controller = new AbortController();
    setRunning(controller, "Running…");
    await Promise.race([
      filled?.(),
      new Promise((resolve) => (controller.signal.onabort = resolve)),
    ]);
    // A request that has been given up keeps this one, which has left the page by then.
    const own = output;
    const started = performance.now();
    let words = "";
    if (running !== controller) return;
    try {
      own.replaceChildren(...(opening?.() ?? []));
      stages.replaceChildren();
      controller.signal.throwIfAborted();
      const sent = request();
      const response = await send(sent, controller.signal);
      stages.replaceChildren(...stagesOf(response));
      const about = await show(response, own, sent);
      const elapsed = duration((performance.now() - started) / 1000);
      words = about ? `${about} · ${elapsed}` : elapsed;
    } catch (error) {
      if (controller.signal.aborted) words = "Stopped";
      else own.append(failure(error));
    }
    if (running === controller) setRunning(null, words);
  }

  function setRunning(controller, words) {
    running = controller;
    button.textContent = running ? "Stop" : "Run";
    output.ariaBusy = String(Boolean(running));
    summary.textContent = words;
  }

  function press(event) {
    // The second click of a double click was aimed at what the button said before.
    const isRepeat = event.detail > 1;
    if (running || isRepeat) event.preventDefault();
    if (!isRepeat) running?.abort();
  }

  function runOnShortcut(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    form.requestSubmit();
  }

  function follow() {
    if (subject() !== lastSubject) {
      lastSubject = subject();
      running?.abort();
      setRunning(null, "");
      stages.replaceChildren();
      output.replaceWith((output = blank()));
    }
    try {
      curl.show(request());
    } catch {
      curl.show(null); // Running it says why.
    }
  }

  follow();
  const answer = el("div", { class: "answer" }, el("h3", {}, "Answer"), summary, output);
  return el("div", { class: "workbench" }, form, el("div", {}, answer, stages, curl.element));
}
