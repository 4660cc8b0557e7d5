// Follows the cluster through /v1/status and /metrics, neither of which wakes a model.

import { send } from "../common/api.js";
import { parseMetrics } from "./prometheus.js";
import { Traffic } from "./traffic.js";

const POLL_MILLISECONDS = 2000;
const PATIENCE_SECONDS = 15;
const COLOURS = 8;

export class Watch {
  models = {};
  pools = {};
  traffic = new Traffic();
  /** Why the last look failed, if it did. */
  error = null;
  #listeners = [];

  /** Calls `listener` after every look. */
  subscribe(listener) {
    this.#listeners.push(listener);
  }

  /** Resolves after the first look that succeeds. */
  start() {
    return new Promise((resolve) => {
      this.subscribe(() => this.error || resolve());
      this.#keepLooking();
    });
  }

  colourOf(model) {
    return `var(--series-${Math.max(Object.keys(this.models).indexOf(model), 0) % COLOURS})`;
  }

  async #keepLooking() {
    for (;;) {
      await this.#look();
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
      if (document.hidden) {
        await new Promise((resolve) =>
          document.addEventListener("visibilitychange", resolve, { once: true }),
        );
      }
    }
  }

  async #look() {
    try {
      const get = (path) => send({ path, seconds: PATIENCE_SECONDS });
      const status = await (await get("v1/status")).json();
      [this.models, this.pools] = [status.models, status.pools ?? {}];
      const page = await (await get("metrics")).text();
      this.traffic.record(parseMetrics(page), Date.now() / 1000);
      this.error = null;
    } catch (error) {
      this.error = error;
    }
    for (const listener of this.#listeners) listener();
  }
}
