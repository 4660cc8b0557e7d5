// A model's condition: its state, unless its requests say worse.

const FAILING_SHARE = 0.25;
// So that one typo in the playground is no outage.
const FEWEST_FAILURES = 3;
const DEGRADED_SHARE = 0.01;

export const WORST_FIRST = [
  ...["failed", "unschedulable", "failing", "stalled", "degraded"],
  ...["starting", "loading", "ready", "sleeping"],
];

export function conditionOf(name, { state }, watch) {
  if (watch.error) return "unknown";
  if (state === "failed" || state === "unschedulable") return state;
  const { errors = 0, failed = 0 } = watch.traffic.recent.get(name) ?? {};
  if (errors >= FAILING_SHARE && failed >= FEWEST_FAILURES) return "failing";
  if (state === "ready" && watch.traffic.isStalled(name)) return "stalled";
  return errors >= DEGRADED_SHARE ? "degraded" : state;
}
