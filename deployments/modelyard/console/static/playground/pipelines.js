// Runs a pipeline, and shows its outputs and each step's time.

import { getJson } from "../common/api.js";
import { el } from "../common/dom.js";
import { announce, field, select, textArea } from "../common/fields.js";
import { jsonText, jsonView } from "../common/json.js";
import { exampleInputsOf } from "../common/pipeline-inputs.js";
import { timingsOf } from "../common/timing.js";
import { workbench } from "../common/workbench.js";
import { timeline } from "./timeline.js";

export async function pipelines() {
  const defined = (await getJson("v1/pipelines")).pipelines;
  if (!Object.keys(defined).length) {
    const advice = "This cluster has no pipelines. Declare them under args.pipelines.";
    return el("p", { class: "placeholder" }, advice);
  }
  const pipeline = select(Object.keys(defined));
  const inputFields = el("div", { class: "stack" });
  let [inputs, filling] = [[], null];

  async function showInputs() {
    const chosen = defined[pipeline.value];
    const examples = await exampleInputsOf(chosen);
    if (chosen !== defined[pipeline.value]) return;
    inputs = chosen.inputs.map((name) =>
      pipelineInput(name, chosen.defaults[name], examples[name]),
    );
    inputFields.replaceChildren(...inputs.map(({ element }) => element));
    announce(inputFields);
  }

  pipeline.addEventListener("input", () => (filling = showInputs()));
  await showInputs();
  return workbench({
    fields: [field("Pipeline", pipeline), inputFields],
    placeholder: "Each step's time and the pipeline's outputs appear here.",
    subject: () => pipeline.value,
    filled: () => filling,
    request: () => ({
      path: `v1/pipelines/${pipeline.value}`,
      body: `{${inputs.flatMap((input) => input.members()).join(",")}}`,
      steps: defined[pipeline.value].steps,
    }),
    async show(response, output, { steps }) {
      output.append(timeline(steps, timingsOf(response)), jsonView(await response.text()));
    },
  });
}

/** Inputs have no declared type, so each is text unless it is marked as JSON. */
function pipelineInput(name, fallback, example) {
  const value = fallback === undefined ? example : fallback;
  const isText = typeof value === "string";
  const initial = isText ? value : jsonText(value);
  const area = textArea(initial, Math.min(initial.split("\n").length + 1, 8));
  area.required = fallback === undefined;
  const asJson = el("input", {
    type: "checkbox",
    checked: !isText,
    "aria-label": `${name} is JSON`,
  });

  /** What it adds to the request: nothing while it has its default. */
  function members() {
    if (fallback !== undefined && area.value === initial && asJson.checked !== isText) return [];
    try {
      if (asJson.checked) JSON.parse(area.value);
    } catch (error) {
      throw new Error(`${name}: ${error.message}`);
    }
    return [`${JSON.stringify(name)}:${asJson.checked ? area.value : JSON.stringify(area.value)}`];
  }

  return { element: field(name, area, el("label", { class: "switch" }, asJson, "JSON")), members };
}
