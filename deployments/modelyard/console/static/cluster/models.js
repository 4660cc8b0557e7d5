// A card for each model and pool, and one for the requests that named none.

import { el, setText } from "../common/dom.js";
import { field } from "../common/fields.js";
import { count } from "../common/format.js";
import { modelCard, refusalsCard } from "./card.js";
import { WORST_FIRST, conditionOf } from "./condition.js";
import { NO_MODEL } from "./traffic.js";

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
    const pooled = all.filter(([, model]) => model.pool);
    const rank = ([name, model]) => WORST_FIRST.indexOf(conditionOf(name, model, watch));
    const found = pooled
      .filter(wanted)
      .sort((a, b) => !a[1].error - !b[1].error || rank(a) - rank(b));
    const alone = all.filter(([, model]) => !model.pool);
    const shown = new Map([
      ...[...alone, ...watch.poolEntries].filter(wanted),
      ...found.slice(0, MOST_POOLED),
    ]);
    if (watch.traffic.lifetime.get(NO_MODEL)?.failed) shown.set(NO_MODEL, null);
    const names = [...shown.keys()];
    // Cards are kept and updated, so that the keyboard's place survives a change of state.
    if (JSON.stringify(names) !== JSON.stringify([...cards.keys()])) {
      const make = (name) => (name === NO_MODEL ? refusalsCard(watch) : modelCard(name, watch));
      cards = new Map(names.map((name) => [name, cards.get(name) ?? make(name)]));
      list.replaceChildren(...[...cards.values()].map(({ element }) => element));
    }
    for (const [name, card] of cards) card.update(shown.get(name));
    list.classList.toggle("stale", Boolean(watch.error));
    finder.hidden = pooled.length <= MOST_POOLED && !search.value;
    const more = found.length - MOST_POOLED;
    setText(rest, more > 0 ? `Not shown: ${count(more, "model")} in pools.` : "");
  }

  list.before(finder);
  watch.subscribe(draw);
}
