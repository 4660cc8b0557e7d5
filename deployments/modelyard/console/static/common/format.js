// Numbers, as people read them.

const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const number = (value) => THREE_DIGITS.format(value);

export const duration = (seconds) =>
  seconds < 1 ? `${number(1000 * seconds)} ms` : `${number(seconds)} s`;

export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** Never 0% or 100% unless it is exactly that. */
export function percent(share) {
  if (share > 0 && share < 0.001) return "< 0.1%";
  if (share > 0.999 && share < 1) return "> 99.9%";
  return `${Number((100 * share).toFixed(1))}%`;
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), 4);
  return `${number(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
