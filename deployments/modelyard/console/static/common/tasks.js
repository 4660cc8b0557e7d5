// Which models to offer for a task. Only a loaded model knows what it can do, and asking would
// wake it, so this goes by `type`, likeliest first. A model that cannot says so when it is run.

const TYPES = {
  chat: ["llama", "gpt2"],
  generate: ["gpt2", "llama", "t5", "tflite"],
  embed: ["bert", "tensorflow", "mxnet", "mxnet-jax"],
  classify: ["mxnet", "mxnet-jax", "bert", "tensorflow"],
  rerank: ["bert"],
  tag: ["bert"],
  predict: ["tensorflow", "tflite", "mxnet", "mxnet-jax", "bert"],
};

/** Their names, the ready ones first. A type that is not listed here is offered for every task. */
export function modelsFor(task, models) {
  const known = Object.values(TYPES).flat();
  const others = Object.values(models).map(({ type }) => type).filter((t) => !known.includes(t));
  const names = [...new Set([...TYPES[task], ...others])].flatMap((type) =>
    Object.keys(models).filter((name) => models[name].type === type),
  );
  const isReady = (name) => models[name].state === "ready";
  return names.sort((a, b) => isReady(b) - isReady(a));
}
