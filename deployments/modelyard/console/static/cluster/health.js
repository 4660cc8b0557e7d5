// The whole cluster in a few words, and a warning while it does not answer.

import { setText } from "../common/dom.js";
import { WORST_FIRST, conditionOf } from "./condition.js";
import { NO_MODEL } from "./traffic.js";

const WELL = ["ready", "sleeping"];

export function showHealth(badge, outage, warnings, watch) {
  const title = document.title;
  watch.subscribe(() => {
    const conditions = (entries) => entries.map(([name, one]) => conditionOf(name, one, watch));
    // A pool is counted only for a trouble that its models cannot show.
    const pools = conditions(watch.poolEntries).filter(
      (one) => !["failing", "degraded", ...WELL].includes(one),
    );
    const groups = Map.groupBy(
      [...conditions(Object.entries(watch.models)), ...pools],
      (one) => one,
    );
    const present = WORST_FIRST.filter((one) => groups.has(one));
    const counts = present.map((one) => `${groups.get(one).length} ${one}`);
    const refused = watch.traffic.recent.get(NO_MODEL)?.failed;
    if (refused) counts.push(`${refused.toLocaleString("en")} refused`);
    const isWell = present.every((one) => WELL.includes(one));
    badge.dataset.state = watch.error ? "failed" : isWell && refused ? "degraded" : present[0];
    setText(badge, watch.error ? "No answer" : counts.join(" · ") || "No models");
    document.title = watch.error
      ? `No answer · ${title}`
      : isWell
        ? title
        : `${counts[0]} · ${title}`;
    outage.hidden = !watch.error;
    setText(outage, watch.error ? `${watch.error.message} What is shown may be out of date.` : "");
    warnings.hidden = !watch.warnings.length;
    setText(warnings, watch.warnings.join("\n"));
  });
}
