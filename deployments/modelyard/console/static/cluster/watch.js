// Follows the cluster through /v1/status and /metrics, neither of which wakes a model.

import { send } from "../common/api.js";
import { parseMetrics } from "./prometheus.js";
import { Traffic } from "./traffic.js";

const POLL_MILLISECONDS = 2000;
const PATIENCE_SECONDS = 15;
const COLOURS = 8;

export class Watch {
  models = {};
  /** Each is `[label, status]`, with the label that its metrics have. */
  poolEntries = [];
  warnings = [];
  traffic = new Traffic();
  /** Why the last look failed, if it did. */
  error = null;
  #listeners = [];
  #colours = new Map();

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
    return this.#colours.has(model) ? `var(--series-${this.#colours.get(model)})` : "var(--muted)";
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
      [this.models, this.warnings] = [status.models, status.warnings];
      this.poolEntries = Object.entries(status.pools).map(([name, pool]) => [`pool:${name}`, pool]);
      const alone = Object.keys(this.models).filter((name) => !this.models[name].pool);
      const names = new Set([
        ...alone,
        ...this.poolEntries.map(([label]) => label),
        ...Object.keys(this.models),
      ]);
      this.#colours = new Map([...names].map((name, index) => [name, index % COLOURS]));
      const page = await (await get("metrics")).text();
      const poolOf = (name) => this.models[name]?.pool && `pool:${this.models[name].pool}`;
      this.traffic.record(parseMetrics(page), Date.now() / 1000, poolOf);
      this.error = null;
    } catch (error) {
      this.error = error;
    }
    for (const listener of this.#listeners) listener();
  }
}
