// The parts that a card has only at times: failures, a pool's memory, a shadow, a capture.

import { el } from "../common/dom.js";
import { bytes, count, duration, percent } from "../common/format.js";
import { RECENT_SECONDS } from "./traffic.js";

// A kind's status, its words, and whose fault it is.
const KINDS = {
  InvalidRequest: [400, "bad request", "client"],
  Unauthorized: [401, "wrong key", "client"],
  NotFound: [404, "not found", "client"],
  TooLarge: [413, "too large", "client"],
  Overloaded: [429, "queue full", "server"],
  InferenceFailed: [500, "model failed", "server"],
  InternalError: [500, "internal error", "server"],
  Unsupported: [501, "unsupported", "client"],
  ModelUnavailable: [503, "unavailable", "server"],
  DeadlineExceeded: [504, "deadline passed", "server"],
};
const GOOD_AGREEMENT = 0.99;
const POOR_AGREEMENT = 0.9;
const MEASURE = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });

const whole = (n) => n.toLocaleString("en");

const line = (label, ...readings) =>
  el(
    "li",
    {},
    el("span", {}, label),
    readings.map((reading) => el("b", {}, " ", reading)),
  );

const part = (name, ...children) =>
  el("section", { class: name.toLowerCase(), "aria-label": name }, children);

/** Each of `shares` is `[tone, share]`. */
const meter = (shares) =>
  el(
    "div",
    { class: "meter" },
    shares.map(([tone, share]) => share > 0 && el("span", { class: tone, "--share": share })),
  );

export function failuresPart(recent, lifetime) {
  if (!lifetime?.failed && !recent?.failed) return null;
  const kindOf = (kind) => KINDS[kind] ?? ["", kind, "server"];
  // What failed before the page was opened is named too, but colours nothing.
  const { kinds, requests } = recent?.failed ? recent : lifetime;
  const lines = kinds.map(([kind, n]) => {
    const [status, words, side] = kindOf(kind);
    return line(
      el("span", { title: kind }, el("code", { class: side }, status), ` ${words}`),
      whole(n),
      percent(n / requests),
    );
  });
  const outOf = (one) => `${whole(one.failed)} of ${whole(one.requests)} failed`;
  const shares = kinds.map(([kind, n]) => [kindOf(kind)[2], n / requests]);
  return part(
    "Failures",
    recent?.failed
      ? [
          el("p", {}, `${outOf(recent)} in ${RECENT_SECONDS} s`),
          meter([...shares, ["good", 1 - recent.errors]]),
        ]
      : el("p", {}, `${outOf(lifetime)} since the start, none lately`),
    el("ul", { class: !recent?.failed && "past" }, lines),
    Boolean(recent?.failed && lifetime?.failed > recent.failed) &&
      el("p", {}, `${outOf(lifetime)} since the start`),
  );
}

export function poolPart(label, { memory_bytes, max_memory }, traffic) {
  const of = (metric) => traffic.current(`pool_${metric}`, "pool", label.slice("pool:".length));
  const loads = of("load_seconds_count");
  return part(
    "Pool",
    el(
      "ul",
      {},
      line(
        "Memory",
        max_memory ? `${bytes(memory_bytes)} of ${bytes(max_memory)}` : bytes(memory_bytes),
      ),
    ),
    Boolean(max_memory) && meter([["used", Math.min(memory_bytes / max_memory, 1)]]),
    el(
      "ul",
      {},
      line(
        "Loads",
        loads ? `${whole(loads)}, ${duration(of("load_seconds_sum") / loads)} each` : "0",
      ),
      line("Evictions", whole(of("evictions_total"))),
      line("Worker restarts", whole(of("restarts_total"))),
    ),
  );
}

export function shadowPart(shadow) {
  const { version, agreement, agreed, differed, failed, dropped, compared, error } = shadow;
  const tone =
    agreement >= GOOD_AGREEMENT ? "good" : agreement >= POOR_AGREEMENT ? "client" : "server";
  const reading = compared
    ? el("span", { class: tone }, `${percent(agreement)} agree`)
    : "none compared";
  const counts = Object.entries({ differed, failed, dropped }).filter(([, n]) => n);
  const words = [
    `${count(compared, "request")} compared`,
    ...counts.map(([what, n]) => `${whole(n)} ${what}`),
  ];
  const measures = Object.values(shadow.measures ?? {}).flatMap(Object.entries);
  return part(
    "Shadow",
    el("ul", {}, line(`Shadow v${version} · ${percent(shadow.percent / 100)}`, reading)),
    compared > 0 &&
      meter([
        ["good", agreed / compared],
        ["client", differed / compared],
        ["server", failed / compared],
      ]),
    compared + dropped > 0 &&
      el("p", {}, words.map((one) => one.replaceAll(" ", "\u00a0")).join(", ")),
    el(
      "ul",
      {},
      measures.map(([name, value]) => line(name.replaceAll("_", " "), measure(value))),
    ),
    shadow.last_failure &&
      el("p", {}, `Last failure: ${KINDS[shadow.last_failure]?.[1] ?? shadow.last_failure}`),
    error && el("p", { class: "server" }, error),
  );
}

function measure(value) {
  if (typeof value !== "number") return String(value ?? "–");
  return value && Math.abs(value) < 0.001 ? value.toExponential(1) : MEASURE.format(value);
}

export function capturePart({ written, dropped, failed, error }) {
  const lost = dropped + failed;
  return part(
    "Capture",
    el(
      "ul",
      {},
      line("Captured", lost ? `${whole(written)}, ${whole(lost)} lost` : whole(written)),
    ),
    error && el("p", { class: "server" }, error),
  );
}
