// Reads Prometheus's text format.

const SAMPLE = /^(\w+)\{(.*)\} (\S+)$/gm;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g;

/** The samples that have labels. `series` identifies one from page to page. */
export function parseMetrics(page) {
  return [...page.matchAll(SAMPLE)].map(([, name, labels, value]) => ({
    name,
    series: `${name}{${labels}}`,
    labels: Object.fromEntries([...labels.matchAll(LABEL)].map(([, key, text]) => [key, text])),
    value: Number(value),
  }));
}

/** As `histogram_quantile` estimates it. `buckets` maps each `le` to its cumulative count. */
export function quantile(share, buckets) {
  const rank = share * (buckets.get("+Inf") ?? 0);
  if (!rank) return null;
  const bounds = [...buckets].filter(([le]) => le !== "+Inf").map(([le, n]) => [Number(le), n]);
  let [lower, below] = [0, 0];
  for (const [upper, within] of bounds.sort(([a], [b]) => a - b)) {
    if (within >= rank) return lower + ((upper - lower) * (rank - below)) / (within - below);
    [lower, below] = [upper, within];
  }
  return lower;
}
