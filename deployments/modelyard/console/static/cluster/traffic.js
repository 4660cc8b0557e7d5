// Turns counters into each model's recent requests, failures, latency and batch size.

import { quantile } from "./prometheus.js";

export const HISTORY_SECONDS = 120;
export const RECENT_SECONDS = 20;
/** In place of a model's name: requests that named no model that is served. */
export const NO_MODEL = "";
// Replicas post their counters once a second, so a single interval would be jumpy.
const SMOOTHED_INTERVALS = 3;
// After a longer pause, what was counted meanwhile cannot be placed in time.
const LONGEST_INTERVAL_SECONDS = 15;
const COUNTERS =
  /^modelyard_(requests_total|errors_total|success_seconds_bucket|batch_size_(sum|count)|tokens_total)$/;

/**
 * A summary is a Map from a model's name to `{requests, failed, kinds, errors, rate, latency,
 * batch, progress}`. `kinds` counts the failures by kind, and `errors` is their share.
 */
export class Traffic {
  /** Oldest first: `{time, models}`, with a summary of the last few intervals. A pause has none. */
  points = [];
  /** Summaries of the last `RECENT_SECONDS`, and of all that the running replicas have counted. */
  recent = new Map();
  lifetime = new Map();
  /** The last reading. */
  samples = [];
  #counters = new Map();
  #intervals = [];
  #time = -Infinity;
  #openSince = new Map();

  /** `poolOf` gives the label of a model's pool, which sums its models' requests. */
  record(samples, time, poolOf) {
    const seconds = time - this.#time;
    // Reading a signature is no inference, and this page does it too.
    const counters = samples.filter(
      ({ name, labels }) => COUNTERS.test(name) && labels.operation !== "describe",
    );
    [this.samples, this.#time] = [samples, time];
    if (seconds > LONGEST_INTERVAL_SECONDS || seconds <= 0) {
      this.#counters = new Map(counters.map(({ series, value }) => [series, value]));
      [this.#intervals, this.#openSince] = [[], new Map()];
    } else {
      this.#intervals.push({ time, seconds, increases: this.#increases(counters) });
      this.#intervals = this.#intervals.filter((one) => one.time > time - RECENT_SECONDS);
    }
    const open = samples.filter(({ name, value }) => name === "modelyard_open_requests" && value);
    this.#openSince = new Map(
      open.map(({ labels }) => [labels.model, this.#openSince.get(labels.model) ?? time]),
    );
    this.recent = summarize(this.#intervals, poolOf);
    this.lifetime = summarize([{ seconds: 1, increases: counters }], poolOf);
    this.points = this.points.filter((point) => point.time >= time - HISTORY_SECONDS);
    this.points.push({
      time,
      models: summarize(this.#intervals.slice(-SMOOTHED_INTERVALS), poolOf),
    });
  }

  /** The sum of a metric's samples whose `label` has that value. */
  current(metric, label, value) {
    return total(
      this.samples.filter(
        ({ name, labels }) => name === `modelyard_${metric}` && labels[label] === value,
      ),
    );
  }

  /** A model that hangs fails nothing until the deadline, minutes later. */
  isStalled(model) {
    const waited = this.#time - (this.#openSince.get(model) ?? Infinity);
    return waited >= RECENT_SECONDS && !this.recent.get(model)?.progress;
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

function summarize(intervals, poolOf) {
  const seconds = intervals.reduce((sum, interval) => sum + interval.seconds, 0);
  const increases = intervals.flatMap((interval) => interval.increases);
  const groups = Map.groupBy(increases, ({ labels }) => labels.model);
  for (const [pool, samples] of Map.groupBy(increases, ({ labels }) => poolOf(labels.model))) {
    if (pool) groups.set(pool, [...(groups.get(pool) ?? []), ...samples]);
  }
  return new Map([...groups].map(([model, samples]) => [model, measures(samples, seconds)]));
}

function measures(samples, seconds) {
  const named = (metric) => samples.filter(({ name }) => name === `modelyard_${metric}`);
  const totalsBy = (label, metric) =>
    [...Map.groupBy(named(metric), ({ labels }) => labels[label])].map(([key, same]) => [
      key,
      total(same),
    ]);
  const [batches, failed] = [total(named("batch_size_count")), total(named("errors_total"))];
  // A reading may fall between the counting of a request and that of its failure.
  const requests = Math.max(total(named("requests_total")), failed);
  return {
    requests,
    failed,
    kinds: totalsBy("kind", "errors_total")
      .filter(([, n]) => n)
      .sort(([, a], [, b]) => b - a),
    errors: requests ? failed / requests : null,
    rate: requests / seconds,
    // A refusal is quick, so with failures in it an outage would look like a speed-up.
    latency: quantile(0.95, new Map(totalsBy("le", "success_seconds_bucket"))),
    batch: batches ? total(named("batch_size_sum")) / batches : null,
    progress: requests + batches + total(named("tokens_total")),
  };
}

const total = (samples) => samples.reduce((sum, { value }) => sum + value, 0);
