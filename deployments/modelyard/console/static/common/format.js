// Numbers, as people read them.

const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const number = (value) => THREE_DIGITS.format(value);

export const duration = (seconds) =>
  seconds < 1 ? `${number(1000 * seconds)} ms` : `${number(seconds)} s`;

export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
