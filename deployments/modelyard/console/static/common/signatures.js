// A signature from TF Serving's metadata, as a table and as a request to start from.

import { el } from "./dom.js";
import { count } from "./format.js";

const MOST_ELEMENTS = 200_000; // A 224 x 224 colour image fits.

/** Null for a tensor of any rank, and -1 for a dimension of any size. */
const shapeOf = ({ tensor_shape }) =>
  tensor_shape.unknown_rank ? null : tensor_shape.dim.map(({ size }) => Number(size));

export function signatureTable({ inputs, outputs }) {
  const rows = (direction, tensors) =>
    Object.entries(tensors).map(([name, tensor]) => {
      const sizes = shapeOf(tensor)?.map((size) => (size < 0 ? "?" : size)) ?? ["..."];
      const type = `${tensor.dtype.replace("DT_", "").toLowerCase()}[${sizes.join(", ")}]`;
      return el("tr", {}, el("th", { scope: "row" }, direction), [name, type].map(cell));
    });
  const cell = (text) => el("td", {}, text);
  return el("table", { class: "signature code" }, rows("in", inputs), rows("out", outputs));
}

/** In the columnar form, which also takes scalars and inputs with no rows in common. */
export function predictBody(name, signature) {
  const inputs = exampleInputs(signature).map(({ name, data }) => [name, data]);
  return { signature_name: name, inputs: Object.fromEntries(inputs) };
}

export function exampleInputs({ inputs, method_name }) {
  return Object.entries(inputs).map(([name, tensor]) => {
    const shape = (shapeOf(tensor) ?? [-1]).map((size) => (size < 0 ? 1 : size));
    const elements = shape.reduce((product, size) => product * size, 1);
    if (elements > MOST_ELEMENTS) {
      throw new Error(`The input ${name} has ${count(elements, "element")}: too many to fill in.`);
    }
    return { name, shape, data: filled(shape, exampleElement(tensor.dtype, method_name)) };
  });
}

function exampleElement(dtype, method) {
  if (dtype === "DT_BOOL") return true;
  if (dtype !== "DT_STRING") return 1;
  // The other methods take serialized tf.Examples, of which the empty string is one.
  return method.endsWith("/predict") ? "A sentence to try" : "";
}

const filled = ([size, ...rest], element) =>
  size === undefined ? element : Array(size).fill(filled(rest, element));
