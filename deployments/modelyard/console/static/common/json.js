// Lays out and colours JSON text. It is never parsed: that would round 64-bit integers, and
// refuse the NaN that TF Serving's routes carry.

import { el } from "./dom.js";
import { count } from "./format.js";

const TOKENS = /"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s"{}[\],:]+/g;
const MOST_CHARACTERS = 20_000;

/** One line a member, but a list of numbers stays on its line. */
export function indented(text) {
  const tokens = text.match(TOKENS) ?? [];
  const broken = []; // For each open bracket, whether its members get lines.
  const newLine = () => `\n${"  ".repeat(broken.length)}`;
  const pieces = tokens.map((token, index) => {
    if (token === "{" || token === "[") {
      const short = tokens[index + 2] === "]" && !"{[".includes(tokens[index + 1]);
      broken.push(!short && /^["{[]/.test(tokens[index + 1]));
      return token + (broken.at(-1) ? newLine() : "");
    }
    if (token === "}" || token === "]") return (broken.pop() ? newLine() : "") + token;
    if (token === ",") return broken.at(-1) ? `,${newLine()}` : ", ";
    return token === ":" ? ": " : token;
  });
  return pieces.join("");
}

export const jsonText = (value) => indented(JSON.stringify(value));

export const jsonView = (text) => textView(text, (shown) => coloured(indented(shown)));

/** Only the start of a long text, since a tensor's megabytes would freeze the page. */
export function textView(text, decorate = (shown) => shown) {
  const shown = text.slice(0, MOST_CHARACTERS);
  const leftOut = text.length - shown.length;
  return el(
    "div",
    {},
    el("pre", { class: "code", tabindex: 0 }, decorate(shown)),
    leftOut > 0 && el("p", { class: "hint" }, `${count(leftOut, "more character")} not shown.`),
  );
}

function coloured(text) {
  const parts = text.split(/("(?:[^"\\]|\\.)*":?)/);
  return parts.map((part, index) =>
    index % 2 ? el("span", { class: part.endsWith(":") ? "name" : "string" }, part) : part,
  );
}
