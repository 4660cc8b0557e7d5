// The choice of a model for a task, with a word on what running it will do.

import { el, setText } from "../common/dom.js";
import { field, options, select } from "../common/fields.js";
import { modelsFor } from "../common/tasks.js";

const NOTES = {
  sleeping: "It is sleeping. A request wakes it, and waits while it loads.",
  starting: "It is starting. A request waits for it.",
  loading: "It is loading. A request waits for it.",
  unschedulable: "No node has room for it.",
  failed: "It failed to load. Its card above says why.",
};

/** `chosen()` gives the model's name, or throws if there is none to choose. */
export function modelPicker(task, watch) {
  const control = select([]);
  const note = el("p", { class: "hint" });
  const none = `This cluster has no model that can ${task}.`;

  function update() {
    const names = modelsFor(task, watch.models);
    const offered = [...control.options].map(({ value }) => value);
    if (names.toSorted().join() !== offered.toSorted().join()) {
      const previous = control.value;
      control.replaceChildren(...options(names));
      if (names.includes(previous)) control.value = previous;
      control.dispatchEvent(new Event("input", { bubbles: true }));
    }
    setText(note, names.length ? (NOTES[watch.models[control.value].state] ?? "") : none);
  }

  function chosen() {
    if (!control.value) throw new Error(none);
    return control.value;
  }

  update();
  watch.subscribe(update);
  control.addEventListener("input", update);
  return { element: field("Model", control, note), control, chosen };
}
