// Values for a route's form to start from.

import { getJson } from "../common/api.js";
import { exampleInputs, predictBody } from "../common/signatures.js";
import { modelsFor } from "../common/tasks.js";

const TASKS = [
  [/chat\/completions/, "chat"],
  [/completions|generate|score/, "generate"],
  [/embeddings|similarity/, "embed"],
  [/\/classify/, "classify"],
  [/rerank$/, "rerank"],
  [/^\/v1\/tag$/, "tag"],
  [/./, "predict"],
];
const VALUES = {
  messages: [{ role: "user", content: "What is the capital of France?" }],
  prompt: "Once upon a time",
  text_input: "Once upon a time",
  input: "My new card has not arrived yet",
  query: "How old are you?",
  candidates: ["What is your age?", "It will rain tomorrow."],
  documents: ["It will rain tomorrow.", "I am twelve."],
};
// multi-model-server's routes, which take the inputs by name with nothing around them.
const INVOKES = /^\/predictions\/|\/invo(ke|cations)$/;
// No signature lists its features. This is that of TF Serving's sample models, and a float.
const EXAMPLES = [{ x: 1.5 }];
// Where a field's name does not say enough.
const BODIES = [
  [/:predict$/, { instances: ["A sentence to try"] }],
  [/:classify$|:regress$/, { examples: EXAMPLES }],
  [/\/infer$/, { inputs: [{ name: "x", shape: [1], datatype: "FP32", data: [1] }] }],
  [/^\/v1\/score$/, { inputs: ["The capital of France is"], targets: [" Paris"] }],
];

const matching = (choices, path) => choices.find(([pattern]) => pattern.test(path))?.[1];

export const exampleModel = (path, models) =>
  modelsFor(matching(TASKS, path), models)[0] ?? Object.keys(models)[0];

export function exampleBody(path, { required = [], properties }, model) {
  const valueOf = (name) => (properties[name].enum ? model : (VALUES[name] ?? "Some text"));
  const fields = Object.fromEntries(required.map((name) => [name, valueOf(name)]));
  return { ...fields, ...matching(BODIES, path) };
}

/**
 * A tensor route's `{body}` that fits `model`, or a `{note}` that none can. Neither unless the
 * model is ready, since asking would wake it.
 */
export async function fitted(path, model) {
  const method = path.match(/[:/](predict|classify|regress|infer)$/)?.[1] ?? path.match(INVOKES)?.[0];
  if (!method || (await getJson("v1/status")).models[model].state !== "ready") return {};
  const { metadata } = await getJson(`v1/models/${model}/metadata`);
  const signatures = metadata.signature_def.signature_def;
  const takesExamples = method === "classify" || method === "regress";
  const parsesExamples = ({ method_name, inputs }) =>
    method_name.endsWith(`/${method}`) && inputs.inputs?.dtype === "DT_STRING";
  const names = Object.keys(signatures).filter((n) => !takesExamples || parsesExamples(signatures[n]));
  const name = names.includes("serving_default") ? "serving_default" : names[0];
  if (name === undefined) return { note: `${model} has no ${method} signature for this route.` };
  if (takesExamples) return { body: { signature_name: name, examples: EXAMPLES } };
  if (method === "predict") return { body: predictBody(name, signatures[name]) };
  const { inputs } = await getJson(`v2/models/${model}`);
  const datatypeOf = (input) => inputs.find(({ name }) => name === input.name).datatype;
  if (INVOKES.test(path)) return { body: predictBody(name, signatures[name]).inputs };
  const examples = exampleInputs(signatures[name]);
  return { body: { inputs: examples.map((input) => ({ datatype: datatypeOf(input), ...input })) } };
}
