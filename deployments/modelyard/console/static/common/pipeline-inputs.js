// A pipeline's inputs have no declared type, so an example comes from how its steps use each.

import { getJson } from "./api.js";
import { QUESTION } from "./prompts.js";
import { describe, firstSignature, predictBody } from "./signatures.js";

const TEXT = "Where is my new card?";
const TEXTS = ["New cards arrive within five days.", "It will rain tomorrow."];
const BY_ARGUMENT = {
  candidates: TEXTS,
  documents: TEXTS,
  messages: [{ role: "user", content: QUESTION }],
  truncate: true,
  temperature: 0,
  top_p: 1,
  top_k: 2,
  top_n: 2,
  dimensions: 2,
  max_tokens: 16,
  seed: 0,
};

/** For each input that has no default. */
export async function exampleInputsOf({ inputs, defaults, steps }) {
  const required = inputs.filter((name) => !Object.hasOwn(defaults, name));
  const values = await Promise.all(required.map((name) => exampleFor(name, Object.values(steps))));
  return Object.fromEntries(required.map((name, index) => [name, values[index]]));
}

async function exampleFor(name, steps) {
  const isIt = (value) => value === `\${inputs.${name}}`;
  for (const step of steps) {
    const { inputs } = step.args;
    if (step.call === "predict") {
      const key = Object.keys(inputs).find((key) => isIt(inputs[key]));
      if (!isIt(inputs) && key === undefined) continue;
      const tensors = await tensorsFor(step).catch(() => null);
      if (tensors) return isIt(inputs) ? soleOrAll(tensors) : tensors[key];
    }
    const argument = Object.keys(step.args).find((key) => isIt(step.args[key]));
    if (argument in BY_ARGUMENT) return BY_ARGUMENT[argument];
  }
  const threshold = steps.find(({ when }) => isIt(when?.value))?.when;
  return threshold?.one_of?.[0] ?? threshold?.below ?? threshold?.above ?? TEXT;
}

async function tensorsFor({ model, args }) {
  if ((await getJson("v1/status")).models[model].state !== "ready") return null;
  const description = await describe(model, args.version);
  const name = args.signature ?? firstSignature(description);
  return predictBody(name, description.signatures[name]).inputs;
}

const soleOrAll = (tensors) =>
  Object.keys(tensors).length === 1 ? Object.values(tensors)[0] : tensors;
