// Reads a completion's server-sent events. EventSource can neither POST nor send a key.

import { messageOf } from "../common/api.js";

export async function* eventsOf(response) {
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
