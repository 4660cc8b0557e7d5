// Reads a completion's server-sent events. EventSource can neither POST nor send a key.

import { messageOf } from "../common/api.js";
import { count } from "../common/format.js";

const ENDINGS = { length: "reached the limit", stop: "ended by itself" };

export const STREAMING = { stream: true, stream_options: { include_usage: true } };

/** Adds each choice's text to `written` as it comes. Resolves to a few words on how it ended. */
export async function writeStream(response, written, textOf) {
  let [tokens, ending] = [0, ""];
  for await (const { choices, usage } of eventsOf(response)) {
    for (const choice of choices) {
      written.append(textOf(choice) ?? "");
      ending = ENDINGS[choice.finish_reason] ?? choice.finish_reason ?? ending;
    }
    tokens = usage?.completion_tokens ?? tokens;
  }
  return `${count(tokens, "token")}, ${ending}`;
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The stream broke off before its end.");
    const events = (unfinished + value).split("\n\n");
    unfinished = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const content = JSON.parse(data);
      if (content.error) throw new Error(messageOf(content.error));
      yield content;
    }
  }
}
