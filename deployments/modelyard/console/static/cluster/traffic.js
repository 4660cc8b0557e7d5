// Turns counters into each model's recent request rate, latency and batch size.

import { quantile } from "./prometheus.js";

export const HISTORY_SECONDS = 120;
// Replicas post their counters once a second, so a single interval would be jumpy.
const SMOOTHED_INTERVALS = 3;
// After a longer pause, what was counted meanwhile cannot be placed in time.
const LONGEST_INTERVAL_SECONDS = 15;

export class Traffic {
  /** Oldest first: `{time, models: Map(name => {rate, latency, batch})}`. A pause has no models. */
  points = [];
  #counters = new Map();
  #intervals = [];
  #time = -Infinity;

  record(samples, time) {
    const seconds = time - this.#time;
    this.#time = time;
    if (seconds > LONGEST_INTERVAL_SECONDS || seconds <= 0) {
      this.#counters = new Map(samples.map(({ series, value }) => [series, value]));
      this.#intervals = [];
    } else {
      this.#intervals.push({ seconds, increases: this.#increases(samples) });
      this.#intervals = this.#intervals.slice(-SMOOTHED_INTERVALS);
    }
    this.points = this.points.filter((point) => point.time >= time - HISTORY_SECONDS);
    this.points.push({ time, models: summarize(this.#intervals) });
  }

  /** Series by series, since each replica counts from zero and takes its counts with it. */
  #increases(samples) {
    return samples.map((sample) => {
      const before = this.#counters.get(sample.series) ?? 0;
      this.#counters.set(sample.series, sample.value);
      return { ...sample, value: sample.value < before ? sample.value : sample.value - before };
    });
  }
}

function summarize(intervals) {
  const seconds = intervals.reduce((sum, interval) => sum + interval.seconds, 0);
  const increases = intervals.flatMap((interval) => interval.increases);
  const models = new Map();
  for (const [model, samples] of Map.groupBy(increases, ({ labels }) => labels.model)) {
    const named = (metric) => samples.filter(({ name }) => name === `modelyard_${metric}`);
    const byBound = Map.groupBy(named("request_seconds_bucket"), ({ labels }) => labels.le);
    const batches = total(named("batch_size_count"));
    models.set(model, {
      rate: total(named("requests_total")) / seconds,
      latency: quantile(0.95, new Map([...byBound].map(([le, same]) => [le, total(same)]))),
      batch: batches ? total(named("batch_size_sum")) / batches : null,
    });
  }
  return models;
}

const total = (samples) => samples.reduce((sum, { value }) => sum + value, 0);
