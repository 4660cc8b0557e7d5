// A card for each model: its state, devices, replicas and versions.

import { el, setText } from "../common/dom.js";

const NONE = "–";

export function showModels(list, watch) {
  let cards = new Map();
  watch.subscribe(() => {
    const names = Object.keys(watch.models);
    // Cards are kept and updated, so that the keyboard's place survives a change of state.
    if (names.join() !== [...cards.keys()].join()) {
      cards = new Map(names.map((name) => [name, modelCard(name, watch.colourOf(name))]));
      list.replaceChildren(...[...cards.values()].map(({ element }) => element));
    }
    for (const [name, card] of cards) card.update(watch.models[name]);
  });
}

function modelCard(name, colour) {
  const type = el("span", { class: "hint" });
  const state = el("span", { class: "badge" });
  const [device, versions] = [el("dd", {}), el("dd", {})];
  const note = el("p", { class: "note" });
  const processes = el("p", { class: "processes code", hidden: true });
  const replicas = el("button", { type: "button", "aria-expanded": "false", onclick: toggle });
  const fact = (term, definition) => el("div", {}, el("dt", {}, term), definition);
  const element = el(
    "li",
    { class: "card model", "--colour": colour, "aria-label": name },
    el("div", { class: "title" }, el("div", {}, el("h3", { class: "series" }, name), type), state),
    el(
      "dl",
      {},
      fact("Device", device),
      fact("Replicas", el("dd", {}, replicas)),
      fact("Versions", versions),
    ),
    processes,
    note,
  );

  function toggle() {
    processes.hidden = !processes.hidden;
    replicas.ariaExpanded = String(!processes.hidden);
  }

  function update(model) {
    const distinct = (key) => [...new Set(model.replicas.map((one) => one[key]).filter(Boolean))];
    state.dataset.state = model.state;
    setText(state, model.state);
    setText(type, model.pool ? `${model.type}, in pool ${model.pool}` : model.type);
    setText(device, distinct("device").join(", ") || NONE);
    setText(versions, model.versions.join(", ") || NONE);
    setText(replicas, String(model.replicas.length));
    replicas.ariaLabel = `Replicas of ${name}: ${model.replicas.length}`;
    setText(processes, model.replicas.map(describeReplica).join("\n") || "None is running.");
    const notes = [model.error, ...(model.warnings ?? []), ...distinct("activity")];
    setText(note, notes.filter(Boolean).join("\n"));
    note.classList.toggle("problem", Boolean(model.error));
  }

  return { element, update };
}

const describeReplica = ({ node, pid, device, state }) =>
  `${node} pid ${pid}: ${state}${device ? ` on ${device}` : ""}`;
