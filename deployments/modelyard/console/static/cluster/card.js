// One card: a model's state, replicas and versions, and how its requests fare.

import { el, setText } from "../common/dom.js";
import { bytes, count, duration, number, percent } from "../common/format.js";
import { conditionOf } from "./condition.js";
import { capturePart, failuresPart, poolPart, shadowPart } from "./parts.js";
import { NO_MODEL, RECENT_SECONDS } from "./traffic.js";

const NONE = "–";

export function modelCard(name, watch) {
  const type = el("span", { class: "hint" });
  const state = el("span", { class: "badge" });
  const [device, versions, rate, errors, latency] = Array.from({ length: 5 }, () => el("dd", {}));
  const parts = el("div", { class: "parts" });
  const note = el("p", { class: "note" });
  const processes = el("p", { class: "processes code", hidden: true });
  const replicas = el("button", { type: "button", "aria-expanded": "false", onclick: toggle });
  const fact = (term, definition) => el("div", {}, el("dt", {}, term), definition);
  const element = el(
    "li",
    { class: "card model", "aria-label": name },
    el("div", { class: "title" }, el("div", {}, el("h3", { class: "series" }, name), type), state),
    el(
      "dl",
      { class: "facts" },
      fact("Device", device),
      fact("Replicas", el("dd", {}, replicas)),
      fact("Versions", versions),
    ),
    processes,
    el(
      "dl",
      { class: "figures" },
      fact("Requests", rate),
      fact("Errors", errors),
      fact("p95", latency),
    ),
    parts,
    note,
  );

  function toggle() {
    processes.hidden = !processes.hidden;
    replicas.ariaExpanded = String(!processes.hidden);
  }

  function update(model) {
    const distinct = (key) => [...new Set(model.replicas.map((one) => one[key]).filter(Boolean))];
    const condition = conditionOf(name, model, watch);
    const recent = watch.traffic.recent.get(name);
    element.style.setProperty("--colour", watch.colourOf(name));
    element.dataset.state = state.dataset.state = condition;
    setText(state, condition);
    setText(type, describeType(model));
    setText(device, distinct("device").join(", ") || NONE);
    setText(versions, model.versions.join(", ") || NONE);
    setText(replicas, String(model.replicas.length));
    replicas.ariaLabel = `Replicas of ${name}: ${model.replicas.length}`;
    setText(processes, model.replicas.map(describeReplica).join("\n") || "None is running.");
    setText(rate, recent?.requests ? `${number(recent.rate)}/s` : NONE);
    setText(errors, recent?.requests ? percent(recent.errors) : NONE);
    errors.classList.toggle("toned", Boolean(recent?.failed));
    setText(latency, recent?.latency ? duration(recent.latency) : NONE);
    replaceIfChanged(parts, [
      failuresPart(recent, watch.traffic.lifetime.get(name)),
      model.models !== undefined && poolPart(name, model, watch.traffic),
      model.shadow && shadowPart(model.shadow),
      model.capture && capturePart(model.capture),
    ]);
    const open = watch.traffic.current("open_requests", "model", name);
    const inParts = [`Shadow: ${model.shadow?.error}`, `Capture: ${model.capture?.error}`];
    const notes = [
      condition === "stalled" &&
        `${count(open, "request")} open, and none has ended in ${RECENT_SECONDS} s.`,
      // The badge has given its place to the condition.
      ["failing", "degraded"].includes(condition) &&
        model.state !== "ready" &&
        `It is ${model.state}.`,
      model.error,
      model.change &&
        `A change to its config is ${model.change.state}. ${model.change.error ?? ""}`.trim(),
      ...(model.warnings ?? []).filter((text) => !inParts.includes(text)),
      ...distinct("activity"),
    ];
    setText(note, notes.filter(Boolean).join("\n"));
    note.classList.toggle("problem", Boolean(model.error || model.change?.error));
  }

  return { element, update };
}

export function refusalsCard(watch) {
  const [state, parts] = [el("span", { class: "badge" }), el("div", { class: "parts" })];
  const element = el(
    "li",
    { class: "card model", "aria-label": "No model" },
    el("div", { class: "title" }, el("h3", {}, "No model"), state),
    el(
      "p",
      { class: "hint" },
      "Refused before a model was found: an unknown name, an unreadable body or a wrong key.",
    ),
    parts,
  );

  function update() {
    const recent = watch.traffic.recent.get(NO_MODEL);
    element.dataset.state = state.dataset.state = recent?.failed ? "degraded" : "quiet";
    setText(state, recent?.failed ? `${number(recent.rate)}/s` : "none lately");
    replaceIfChanged(parts, [failuresPart(recent, watch.traffic.lifetime.get(NO_MODEL))]);
  }

  return { element, update };
}

/** So that a selection survives a look at which nothing has changed. */
function replaceIfChanged(container, children) {
  const fresh = el("div", {}, children.filter(Boolean));
  if (fresh.textContent !== container.textContent) container.replaceChildren(...fresh.children);
}

function describeType({ type, pool, models, loaded, memory_bytes }) {
  if (models !== undefined) return `${loaded} of ${count(models, "model")} loaded`;
  return pool ? `${type}, in pool ${pool}${memory_bytes ? `, ${bytes(memory_bytes)}` : ""}` : type;
}

const describeReplica = ({ node, pid, device, state }) =>
  `${node} pid ${pid}: ${state}${device ? ` on ${device}` : ""}`;
