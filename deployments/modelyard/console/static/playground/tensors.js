// Sends a tensor request, prefilled from the model's signature.

import { getJson } from "../common/api.js";
import { el, failure } from "../common/dom.js";
import { codeArea, field, options, row, select } from "../common/fields.js";
import { jsonText, jsonView } from "../common/json.js";
import { predictBody, signatureTable } from "../common/signatures.js";
import { workbench } from "../common/workbench.js";
import { modelPicker } from "./model-picker.js";

export function tensors(watch) {
  const model = modelPicker("predict", watch);
  const [version, signature, body] = [select([]), select([]), codeArea("", 8)];
  const description = el("div", {});
  let signatures = {};
  let latestReading = null;

  function modelPath() {
    const path = `v1/models/${model.chosen()}`;
    return version.length > 1 ? `${path}/versions/${version.value}` : path;
  }

  /** Only a replica knows its signatures, so asking a sleeping model needs the user's word. */
  async function read({ mayWake }) {
    const reading = (latestReading = Symbol());
    const isStale = () => reading !== latestReading;
    showSignatures({}, el("p", { class: "hint" }, "Reading the signature…"));
    try {
      if (!mayWake) {
        // Not the watch's status: the model may have fallen asleep since.
        const { state, versions } = (await getJson("v1/status")).models[model.chosen()];
        if (isStale()) return;
        if (state !== "ready") return showSignatures({}, readButton(state));
        offerVersions(versions);
      }
      const { metadata } = await getJson(`${modelPath()}/metadata`);
      if (isStale()) return;
      if (mayWake) return read({ mayWake: false }); // It now has versions to offer.
      showSignatures(metadata.signature_def.signature_def);
    } catch (error) {
      if (!isStale()) showSignatures({}, failure(error), readButton());
    }
  }

  function readButton(state) {
    const label = state === "sleeping" ? "Wake it and read its signature" : "Read its signature";
    const onclick = () => {
      body.focus(); // The button is about to go.
      version.replaceChildren();
      read({ mayWake: true });
    };
    return el("button", { type: "button", onclick }, label);
  }

  function offerVersions(served) {
    const previous = version.value;
    version.replaceChildren(...options(served.toReversed()));
    if (served.map(String).includes(previous)) version.value = previous;
  }

  function showSignatures(found, ...notes) {
    signatures = found;
    signature.replaceChildren(...options(Object.keys(signatures)));
    if ("serving_default" in signatures) signature.value = "serving_default";
    prefill();
    description.append(...notes);
  }

  function prefill() {
    const chosen = signatures[signature.value];
    description.replaceChildren(chosen ? signatureTable(chosen) : "");
    try {
      body.value = chosen ? jsonText(predictBody(signature.value, chosen)) : "";
    } catch (error) {
      body.value = "";
      description.append(failure(error));
    }
    body.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function changeModel() {
    version.replaceChildren();
    if (model.control.value) read({ mayWake: false });
  }

  model.control.addEventListener("input", changeModel);
  version.addEventListener("input", () => read({ mayWake: false }));
  signature.addEventListener("input", prefill);
  changeModel();
  return workbench({
    fields: [
      model.element,
      row(field("Version", version), field("Signature", signature)),
      description,
      field("Request", body),
    ],
    placeholder: "The model's outputs appear here.",
    request() {
      const path = `${modelPath()}:predict`;
      if (!body.value.trim()) throw new Error("The request is empty.");
      return { path, body: body.value };
    },
    async show(response, output) {
      output.append(jsonView(await response.text()));
      return `Version ${response.headers.get("Modelyard-Model-Version")}`;
    },
  });
}
