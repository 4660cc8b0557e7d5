// Which models to offer for a task. A loaded model lists its tasks in /v1/status. Asking any other
// would wake it, so it goes by its type.

import { getJson } from "./api.js";

const TYPES = await getJson("console/types.json");
const SOONEST_FIRST = ["ready", "loading", "starting", "sleeping", "unschedulable", "failed"];
const WORDS = {
  similarity: "compare texts",
  invoke: "predict",
  image: "take an image",
  classify_examples: "classify tf.Examples",
  regress_examples: "regress tf.Examples",
};

export const typeOf = (model) => TYPES[model?.type] ?? { certain: [], possible: [] };

/** Completes "It can". */
export const wordsFor = (task) => WORDS[task] ?? task;

/** The names of the models that `can` do it, the best first, and of those that `might`. */
export function modelsFor(task, models) {
  const [can, might] = [[], []];
  for (const [name, model] of Object.entries(models)) {
    const { certain, possible } = typeOf(model);
    const willLoad = !["failed", "unschedulable"].includes(model.state);
    if (model.tasks ? model.tasks.includes(task) : willLoad && certain.includes(task))
      can.push(name);
    else if (model.tasks ? hasHandler(model, task) : possible.includes(task)) might.push(name);
  }
  // A reranker can embed too, but was not made for it. Python code may declare no inputs.
  const ranks = (model) => [
    SOONEST_FIRST.indexOf(model.state),
    Number(Boolean(typeOf(model).runsCode)),
    model.tasks?.indexOf(task) ?? 0,
  ];
  const bestFirst = (a, b) => {
    const others = ranks(models[b]);
    return (
      ranks(models[a])
        .map((rank, index) => rank - others[index])
        .find(Boolean) ?? 0
    );
  };
  return { can: can.sort(bestFirst), might: might.sort(bestFirst) };
}

/** Only its code knows what an archive's handler takes. */
const hasHandler = ({ tasks }, task) =>
  tasks.includes("handler") && ["image", "invoke"].includes(task);
