// Where a request's time went, from its Server-Timing header.

import { el } from "./dom.js";
import { duration } from "./format.js";

const STAGES = ["read", "queue", "preprocess", "compute", "postprocess", "retry", "unanswered"];

/** Seconds, by name. */
export function timingsOf(response) {
  const entries = (response.headers.get("Server-Timing") ?? "").matchAll(/([\w.-]+);dur=([\d.]+)/g);
  return new Map([...entries].map(([, name, milliseconds]) => [name, milliseconds / 1000]));
}

/** A pipeline's step that shares its name with a stage is marked in the header. */
export const stepSeconds = (timings, name) =>
  timings.get([...STAGES, "total"].includes(name.toLowerCase()) ? `step.${name}` : name);

export function stagesOf(response) {
  const timings = timingsOf(response);
  const stages = [...STAGES, "total"].filter((name) => timings.get(name));
  return stages.map((name) => el("li", {}, `${name} `, el("b", {}, duration(timings.get(name)))));
}
