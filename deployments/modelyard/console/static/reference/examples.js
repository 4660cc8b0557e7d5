// Values for a route's form to start from.

import { getJson } from "../common/api.js";
import { exampleInputsOf } from "../common/pipeline-inputs.js";
import { QUESTION, examplePrompt, tokensFor } from "../common/prompts.js";
import { describe, exampleInputs, examplesBody, firstSignature } from "../common/signatures.js";
import { GUESS, predictBody, takesExamples } from "../common/signatures.js";
import { modelsFor, wordsFor } from "../common/tasks.js";

// The first that matches. A route that matches none takes any model.
const TASKS = [
  [/chat\/completions$/, "chat"],
  [/\/(completions|generate|generate_stream)$/, "generate"],
  [/\/score$/, "score"],
  [/\/embeddings$/, "embed"],
  [/\/similarity$/, "similarity"],
  [/\/classify$/, "classify"],
  [/\/rerank$/, "rerank"],
  [/\/tag$/, "tag"],
  [/:classify$/, "classify_examples"],
  [/:regress$/, "regress_examples"],
  [/:predict$|\/infer$/, "predict"],
  [/^\/predictions\/|\/invo(ke|cations)$/, "invoke"],
];
const PIPELINE = /^\/v1\/pipelines\/(.+)/;
const TEXT = "My new card has not arrived yet";
const TEXT_BODIES = {
  chat: (status) => ({
    messages: [{ role: "user", content: QUESTION }],
    max_tokens: tokensFor(status, 60),
  }),
  generate: (status) => ({ prompt: examplePrompt(status), max_tokens: tokensFor(status, 30) }),
  score: () => ({ inputs: ["The capital of France is"], targets: [" Paris"] }),
  embed: () => ({ input: TEXT }),
  similarity: () => ({
    query: "How old are you?",
    candidates: ["What is your age?", "It will rain."],
  }),
  classify: () => ({ input: TEXT }),
  rerank: () => ({ query: "How old are you?", documents: ["It will rain.", "I am twelve."] }),
  tag: () => ({ input: "Ada Lovelace lived in London." }),
};
// The form of a request, for when the model cannot say what it takes.
const OUTLINES = { predict: { inputs: {} }, invoke: [], classify_examples: { examples: [{}] } };

const taskOf = (path) =>
  PIPELINE.test(path) ? undefined : TASKS.find(([one]) => one.test(path))?.[1];

export function exampleModel(path, models) {
  const task = taskOf(path);
  const ready = Object.keys(models).filter((name) => models[name].state === "ready");
  const { can, might } = task ? modelsFor(task, models) : { can: ready, might: [] };
  const fitsPath = (name) =>
    !path.includes("{label}") || Object.keys(models[name].labels ?? {}).length;
  return can.find(fitsPath) ?? can[0] ?? might[0] ?? Object.keys(models)[0];
}

/**
 * A `body` for the route, and a `note` if it may not work. `status` is the model's, just read: it
 * is asked what it takes only if it is ready, since asking would wake it.
 */
export async function exampleRequest(path, name, status, version) {
  const [task, pipeline] = [taskOf(path), path.match(PIPELINE)?.[1]];
  if (pipeline) {
    return { body: await exampleInputsOf((await getJson("v1/pipelines")).pipelines[pipeline]) };
  }
  if (!task) return {};
  const { can, might } = modelsFor(task, status ? { [name]: status } : {});
  const words = wordsFor(task);
  const doubt = might.length
    ? `${name} is not known to ${words}.`
    : `${name ?? "It"} cannot ${words}.`;
  if (task in TEXT_BODIES)
    return { body: textBody(path, task, name, status), note: !can.length && doubt };
  const outline = path.endsWith("/infer")
    ? { inputs: [] }
    : (OUTLINES[task] ?? OUTLINES.classify_examples);
  if (status?.state !== "ready") {
    return { body: outline, note: `${name} is not loaded, so its inputs are not known.` };
  }
  try {
    const description = await describe(name, version);
    const body = tensorBody(path, task, description);
    const { example } =
      description.signatures[body?.signature_name ?? firstSignature(description)] ?? {};
    return body
      ? { body, note: example?.is_guess && GUESS }
      : { body: outline, note: `${name} cannot ${words}.` };
  } catch (error) {
    return { body: outline, note: error.message };
  }
}

function textBody(path, task, model, status) {
  const body = TEXT_BODIES[task](status);
  if (!path.includes("{model}")) return { model, ...body };
  return { text_input: body.prompt, parameters: { max_tokens: body.max_tokens } };
}

function tensorBody(path, task, description) {
  const { signatures, default_signature } = description;
  if (task.endsWith("_examples")) {
    const fits = (name) =>
      takesExamples(signatures[name]) && task.startsWith(signatures[name].method);
    const name = [default_signature ?? [], Object.keys(signatures)].flat().find(fits);
    return name && examplesBody(name, signatures[name]);
  }
  const name = task === "invoke" ? default_signature : firstSignature(description);
  if (!name) return null;
  if (task === "invoke") return predictBody(name, signatures[name]).inputs;
  if (path.endsWith(":predict")) return predictBody(name, signatures[name]);
  const inputs = exampleInputs(signatures[name]).map(({ dtype, data, ...input }) => ({
    ...input,
    datatype: datatypeOf(dtype),
    data: input.shape.length ? data : [data],
  }));
  return { ...(name !== default_signature && { parameters: { signature_name: name } }), inputs };
}

const datatypeOf = (dtype) =>
  dtype === "string" ? "BYTES" : dtype.replace("bfloat", "bf").replace("float", "fp").toUpperCase();
