// Requests to the cluster that served this page.

import { askForKey, currentKey } from "./key.js";

// Relative, so that the pages work under any route prefix.
const ROOT = new URL("../../", import.meta.url);

export const urlOf = (path) => new URL(path, ROOT).href;

/**
 * Resolves to a successful response. A request with a `body`, JSON text or a file, is a POST.
 * It is given up at `stop`, or after `seconds`, which leave out the wait for a key.
 */
export async function send({ path, body, seconds }, stop) {
  for (;;) {
    const signal = seconds ? AbortSignal.timeout(1000 * seconds) : stop;
    const key = currentKey();
    const headers = new Headers(key ? { Authorization: `Bearer ${key}` } : {});
    if (typeof body === "string") headers.set("Content-Type", "application/json");
    const options = { method: body === undefined ? "GET" : "POST", headers, body, signal };
    const response = await fetch(urlOf(path), options).catch((error) => {
      if (error.name === "TimeoutError") throw new Error(`No answer came in ${seconds} s.`);
      throw error instanceof TypeError ? new Error("The cluster cannot be reached.") : error;
    });
    if (response.ok) return response;
    if (response.status !== 401) throw await refusal(response);
    if (key === currentKey()) await askForKey();
  }
}

export const getJson = async (path) => (await send({ path })).json();

/** OpenAI's routes wrap the message in an object. */
export const messageOf = (error) => error.message ?? error;

async function refusal(response) {
  const text = await response.text();
  try {
    return new Error(`${response.status}: ${messageOf(JSON.parse(text).error)}`);
  } catch {
    return new Error(`${response.status}: ${text || response.statusText}`); // From a proxy.
  }
}
