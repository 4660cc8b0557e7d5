// A request as a command for a POSIX shell.

import { urlOf } from "./api.js";
import { el } from "./dom.js";
import { textView } from "./json.js";
import { currentKey } from "./key.js";

// Linux takes 128 KiB in one argument, and a character may need three bytes.
const LONGEST_ARGUMENT = 40_000;
const COPIED_MILLISECONDS = 1500;

const quoted = (text) =>
  /^[\w.:/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

function curlCommand({ path, body, streams }) {
  const words = [`curl ${streams ? "-N " : ""}${quoted(urlOf(path))}`];
  // The key itself would end up in screenshots and in the shell's history.
  if (currentKey()) words.push('-H "Authorization: Bearer $API_KEY"');
  if (body === undefined) return words.join(" \\\n  ");
  if (body instanceof File) {
    const type = quoted(`Content-Type: ${body.type || "application/octet-stream"}`);
    return [...words, `-H ${type} --data-binary ${quoted(`@./${body.name}`)}`].join(" \\\n  ");
  }
  // JSON has line breaks only between its tokens.
  const data = quoted(body.trim().replace(/\n\s*/g, " "));
  if (data.length <= LONGEST_ARGUMENT) return [...words, `-d ${data}`].join(" \\\n  ");
  return `printf %s ${data} |\n  ${[...words, "-d @-"].join(" \\\n  ")}`;
}

/** `show(request)` replaces the command, and `show(null)` hides it. */
export function curlView() {
  const text = el("div", {});
  const button = el("button", { type: "button", onclick: copy, "aria-live": "polite" }, "Copy");
  const element = el("div", { class: "curl" }, el("h3", {}, "curl"), button, text);
  let command = "";

  async function copy() {
    try {
      await navigator.clipboard.writeText(command);
    } catch {
      // Plain HTTP beyond localhost has no clipboard API.
      const oncopy = (event) => {
        event.clipboardData.setData("text/plain", command);
        event.preventDefault();
      };
      document.addEventListener("copy", oncopy, { once: true });
      document.execCommand("copy");
    }
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), COPIED_MILLISECONDS);
  }

  function show(request) {
    element.hidden = !request;
    command = request ? curlCommand(request) : "";
    text.replaceChildren(textView(command));
  }

  return { element, show };
}
