// Sends a tensor request, prefilled with one that the model takes.

import { getJson } from "../common/api.js";
import { el, failure } from "../common/dom.js";
import { announce, codeArea, field, offer, row, select } from "../common/fields.js";
import { jsonText, jsonView } from "../common/json.js";
import { describe, examplesBody, firstSignature, predictBody } from "../common/signatures.js";
import { GUESS, signatureTable, takesExamples } from "../common/signatures.js";
import { workbench } from "../common/workbench.js";
import { modelPicker } from "./model-picker.js";

export function tensors(watch) {
  const model = modelPicker("predict", watch);
  const [version, signature, body] = [select([]), select([]), codeArea("", 8)];
  const description = el("div", { class: "stack" });
  const restore = el(
    "button",
    { type: "button", class: "switch", onclick: forgetDraft },
    "Restore the example",
  );
  /** What the user has typed, by model and signature. It outlasts a change of version. */
  const drafts = new Map();
  const draftKey = () => `${shownModel} ${signature.value}`;
  let [signatures, shownModel, isRead, latest, reading] = [{}, null, false, null, null];
  let [lastVersions, choices] = [null, 0];

  /** Only a replica knows its signatures, so asking a sleeping model needs the user's word. */
  async function read(mayWake) {
    const own = (latest = Symbol());
    isRead = true;
    description.replaceChildren(el("p", { class: "hint" }, "Reading the signature…"));
    try {
      // Not the watch's status: the model may have fallen asleep since.
      const { state } = mayWake ? {} : (await getJson("v1/status")).models[model.chosen()];
      if (own !== latest) return;
      if (!mayWake && state !== "ready") {
        isRead = false;
        return description.replaceChildren(readButton(state));
      }
      const found = await describe(model.chosen(), version.value);
      if (own === latest) showDescription(found);
    } catch (error) {
      if (own === latest) description.replaceChildren(failure(error), readButton());
    }
  }

  const reread = (mayWake = false) => (reading = read(mayWake));

  function readButton(state) {
    const label = state === "sleeping" ? "Wake it and read its signature" : "Read its signature";
    const onclick = () => {
      body.focus(); // The button is about to go.
      reread(true);
    };
    return el("button", { type: "button", onclick }, label);
  }

  function showDescription(found) {
    const draft = drafts.get(draftKey());
    signatures = found.signatures;
    offer(version, found.served_versions.toReversed());
    version.value = found.version;
    if (!offer(signature, Object.keys(signatures))) signature.value = firstSignature(found);
    if (draft !== undefined) drafts.set(draftKey(), draft);
    prefill();
  }

  const chosen = () => signatures[signature.value];
  const method = () => (chosen() && takesExamples(chosen()) ? chosen().method : "predict");

  function prefill() {
    let example = "";
    if (chosen()) {
      description.replaceChildren(signatureTable(chosen()));
      try {
        example = jsonText(
          (method() === "predict" ? predictBody : examplesBody)(signature.value, chosen()),
        );
        if (chosen().example?.is_guess) description.append(el("p", { class: "hint" }, GUESS));
      } catch (error) {
        description.append(el("p", { class: "hint" }, error.message));
      }
    }
    body.value = drafts.get(draftKey()) ?? example;
    restore.hidden = !drafts.has(draftKey());
    announce(description);
  }

  function keepDraft() {
    drafts.set(draftKey(), body.value);
    restore.hidden = false;
  }

  function forgetDraft() {
    drafts.delete(draftKey());
    body.focus();
    prefill();
  }

  function changeModel() {
    if (model.subject() === shownModel) return;
    [shownModel, signatures, latest] = [model.subject(), {}, null];
    for (const control of [version, signature, description]) control.replaceChildren();
    prefill();
    if (shownModel) reread();
  }

  function followVersions() {
    const { state, versions } = model.status() ?? {};
    if (state !== "ready") return;
    // An empty list is still being read, and a status may be older than what was read.
    const isNews = version.length > 0 && versions.join() !== lastVersions;
    lastVersions = version.length ? versions.join() : null;
    if (!isRead || (isNews && !offer(version, versions.toReversed()))) reread();
    if (isNews) announce(description);
  }

  model.control.addEventListener("input", changeModel);
  for (const control of [version, signature]) control.addEventListener("input", () => choices++);
  version.addEventListener("input", () => reread());
  signature.addEventListener("input", prefill);
  body.addEventListener("input", keepDraft);
  watch.subscribe(followVersions);
  changeModel();
  return workbench({
    fields: [
      model.element,
      row(field("Version", version), field("Signature", signature)),
      description,
      field("Request", body, restore),
    ],
    placeholder: "The model's outputs appear here.",
    subject: () => `${model.subject()} ${choices}`,
    filled: () => reading,
    request() {
      const pinned = version.length > 1 ? `/versions/${version.value}` : "";
      const path = `v1/models/${model.chosen()}${pinned}:${method()}`;
      if (!body.value.trim()) throw new Error("The request is empty.");
      return { path, body: body.value };
    },
    async show(response, output) {
      output.append(jsonView(await response.text()));
      return `Version ${response.headers.get("Modelyard-Model-Version")}`;
    },
  });
}
