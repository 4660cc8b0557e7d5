// The choice of a model for a task, with a word on what running it will do.

import { el, setText } from "../common/dom.js";
import { announce, field, options, select } from "../common/fields.js";
import { modelsFor, wordsFor } from "../common/tasks.js";

const NOTES = {
  sleeping: "It is sleeping. A request wakes it, and waits while it loads.",
  starting: "It is starting. A request waits for it.",
  loading: "It is loading. A request waits for it.",
  unschedulable: "No node has room for it.",
  failed: "It failed to load. Its card above says why.",
};

/**
 * Only a model that is known to do the task is preselected.
 * `chosen()` gives the model's name, or throws if there is none. `status()` gives its status.
 */
export function modelPicker(task, watch) {
  const control = select([]);
  const note = el("p", { class: "hint" });
  const status = () => watch.models[control.value];
  let [offered, whyNone] = ["", ""];

  function update() {
    const { can, might } = modelsFor(task, watch.models);
    const previous = control.value;
    // One that woke and turned out not to stays, so that its refusal can be read.
    const cannot = status() && ![...can, ...might].includes(previous) ? [previous] : [];
    const key = JSON.stringify([can.toSorted(), might.toSorted(), cannot]);
    if (key !== offered) {
      offered = key;
      const group = (label, names) =>
        names.length ? [el("optgroup", { label }, options(names))] : [];
      control.replaceChildren(
        ...(can.length
          ? options(can)
          : [el("option", { value: "" }, might.length ? "Choose a model" : "None")]),
        ...group(`Not known to ${wordsFor(task)}`, might),
        ...group(`Cannot ${wordsFor(task)}`, cannot),
      );
      control.value = Object.hasOwn(watch.models, previous) ? previous : (can[0] ?? "");
    }
    whyNone = might.length
      ? `No model is known to ${wordsFor(task)}. Choose one to try it.`
      : `This cluster has no model that can ${wordsFor(task)}.`;
    const about = cannot.length ? `It cannot ${wordsFor(task)}.` : (NOTES[status()?.state] ?? "");
    setText(note, control.value ? about : whyNone);
    if (control.value !== previous) announce(control);
  }

  function chosen() {
    if (!control.value) throw new Error(whyNone);
    return control.value;
  }

  update();
  watch.subscribe(update);
  control.addEventListener("input", update);
  return {
    element: field("Model", control, note),
    control,
    chosen,
    status,
    subject: () => control.value,
  };
}

/** Calls `suit(status)` now, and whenever the model or what is known of it changes. */
export function followModel(picker, watch, suit) {
  let last = null;
  function follow() {
    const known = `${picker.subject()} ${picker.status()?.context}`;
    if (known === last) return;
    last = known;
    suit(picker.status());
    announce(picker.control);
  }
  follow();
  watch.subscribe(follow);
  picker.control.addEventListener("input", follow);
}
