// A prompt and a length that suit a language model.

import { typeOf } from "./tasks.js";

const SMALL_CONTEXT = 128;

export const QUESTION = "What is the capital of France?";

/** `model` is its entry in /v1/status. */
export function examplePrompt(model) {
  const isSmall = (model?.context ?? Infinity) < SMALL_CONTEXT;
  const story = isSmall ? "Once upon a time" : "The old lighthouse keeper opened the door and";
  return typeOf(model).prompt ?? story;
}

/** At most `wanted`, and little enough to leave room for the prompt. */
export const tokensFor = (model, wanted) =>
  Math.min(wanted, Math.ceil((model?.context ?? Infinity) / 4));
