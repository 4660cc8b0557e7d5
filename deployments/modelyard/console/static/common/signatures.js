// A signature from /v1/describe, as a table and as a request to start from.

import { getJson } from "./api.js";
import { el } from "./dom.js";
import { count } from "./format.js";

const MOST_ELEMENTS = 300_000; // A 299 x 299 colour image fits.

export const GUESS =
  "The model could not be tried as it loaded, or refused all that was tried: check the sizes and values.";

/** It wakes a model that sleeps. `version` is a number or a label, or empty for the default. */
export const describe = (model, version) =>
  getJson(
    `v1/describe/${encodeURIComponent(model)}${version ? `@${encodeURIComponent(version)}` : ""}`,
  );

/** The default signature's name, or else that of the first that has a request to send. */
export function firstSignature({ default_signature, signatures }) {
  const names = [default_signature ?? [], Object.keys(signatures)].flat();
  return names.find((name) => signatures[name].inputs.length) ?? names[0];
}

export function signatureTable({ inputs, outputs, example }) {
  const row = (direction, name, type) =>
    el("tr", {}, el("th", { scope: "row" }, direction), el("td", {}, name), el("td", {}, type));
  const rows = (direction, specs) =>
    specs.map(({ name, dtype, shape }) => {
      const sizes = shape?.map((size) => size ?? "?") ?? ["..."];
      return row(direction, name, `${dtype}[${sizes.join(", ")}]`);
    });
  const features = Object.entries(example?.features ?? {}).map(([name, values]) =>
    row("", `↳ ${name}`, `${featureType(values[0])}[${values.length}]`),
  );
  return el(
    "table",
    { class: "signature code" },
    rows("in", inputs),
    features,
    rows("out", outputs),
  );
}

const featureType = (value) =>
  typeof value !== "number" ? "bytes" : Number.isInteger(value) ? "int64" : "float32";

/** Whether `:classify` or `:regress` takes its tf.Examples as JSON. */
export const takesExamples = ({ method, inputs }) =>
  method !== "predict" &&
  inputs.length === 1 &&
  inputs[0].name === "inputs" &&
  inputs[0].dtype === "string";

export function examplesBody(name, { example, fixed_batch }) {
  const features = Object.entries(example?.features ?? {}).map(([key, values]) => [
    key,
    values.length === 1 ? values[0] : values,
  ]);
  return {
    signature_name: name,
    examples: Array(fixed_batch ?? 1).fill(Object.fromEntries(features)),
  };
}

/** In the columnar form, which also takes scalars and inputs with no rows in common. */
export function predictBody(name, signature) {
  const inputs = exampleInputs(signature).map(({ name, data }) => [name, data]);
  return { signature_name: name, inputs: Object.fromEntries(inputs) };
}

/** Each is `{name, dtype, shape, data}`. Throws why there are none. */
export function exampleInputs({ inputs, any_inputs, example }) {
  if (any_inputs) throw new Error("Its code declares no inputs, so there is nothing to fill in.");
  if (!inputs.length) throw new Error("A signature with no inputs can be called only over gRPC.");
  if (!example) throw new Error("Its inputs are too large to fill in, or JSON cannot carry them.");
  return inputs.map(({ name, dtype }) => {
    const { shape, values } = example.inputs[name];
    const elements = shape.reduce((product, size) => product * size, 1);
    if (elements > MOST_ELEMENTS) {
      throw new Error(`The input ${name} has ${count(elements, "element")}: too many to fill in.`);
    }
    let next = 0;
    const filled = ([size, ...rest]) =>
      size === undefined
        ? values[next++ % values.length]
        : Array.from({ length: size }, () => filled(rest));
    return { name, dtype, shape, data: filled(shape) };
  });
}
