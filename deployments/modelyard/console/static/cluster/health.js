// The whole cluster in a few words, and a warning while it does not answer.

import { setText } from "../common/dom.js";

const WORST_FIRST = ["failed", "unschedulable", "starting", "loading", "ready", "sleeping"];

export function showHealth(badge, outage, watch) {
  watch.subscribe(() => {
    const byState = Map.groupBy(Object.values(watch.models), ({ state }) => state);
    const states = WORST_FIRST.filter((state) => byState.has(state));
    const counts = states.map((state) => `${byState.get(state).length} ${state}`);
    badge.dataset.state = watch.error ? "failed" : states[0];
    setText(badge, watch.error ? "No answer" : counts.join(" · "));
    outage.hidden = !watch.error;
    setText(outage, watch.error ? `${watch.error.message} What is shown may be out of date.` : "");
  });
}
