// A card for each model and pool: its state, devices, replicas and versions.

import { el, setText } from "../common/dom.js";
import { field } from "../common/fields.js";
import { count } from "../common/format.js";

const NONE = "–";
// Of the pools' models, which may be thousands. A search finds the others.
const MOST_POOLED = 12;

export function showModels(list, watch) {
  const search = el("input", { type: "search", oninput: draw });
  const rest = el("p", { class: "hint" });
  const finder = el("div", { class: "finder", hidden: true }, field("Find a model", search, rest));
  let cards = new Map();

  function draw() {
    const wanted = ([name]) => name.toLowerCase().includes(search.value.trim().toLowerCase());
    const all = Object.entries(watch.models);
    const pools = Object.entries(watch.pools).map(([name, pool]) => [`pool:${name}`, pool]);
    const pooled = all.filter(([, model]) => model.pool);
    const found = pooled.filter(wanted).sort(([, a], [, b]) => !a.error - !b.error);
    const alone = all.filter(([, model]) => !model.pool);
    const shown = new Map([...[...alone, ...pools].filter(wanted), ...found.slice(0, MOST_POOLED)]);
    const names = [...shown.keys()];
    // Cards are kept and updated, so that the keyboard's place survives a change of state.
    if (names.join() !== [...cards.keys()].join()) {
      cards = new Map(names.map((name) => [name, modelCard(name, watch.colourOf(name))]));
      list.replaceChildren(...[...cards.values()].map(({ element }) => element));
    }
    for (const [name, card] of cards) card.update(shown.get(name));
    finder.hidden = pooled.length <= MOST_POOLED && !search.value;
    const more = found.length - MOST_POOLED;
    setText(rest, more > 0 ? `Not shown: ${count(more, "model")} in pools.` : "");
  }

  list.before(finder);
  watch.subscribe(draw);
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
    setText(type, describeType(model));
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

function describeType({ type, pool, models, loaded }) {
  if (models !== undefined) return `${loaded} of ${count(models, "model")} loaded`;
  return pool ? `${type}, in pool ${pool}` : type;
}

const describeReplica = ({ node, pid, device, state }) =>
  `${node} pid ${pid}: ${state}${device ? ` on ${device}` : ""}`;
