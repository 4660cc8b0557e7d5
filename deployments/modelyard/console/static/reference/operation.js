// One route: its fields, and a form that sends it.

import { getJson } from "../common/api.js";
import { el, failure } from "../common/dom.js";
import { announce, codeArea, field, row, select } from "../common/fields.js";
import { jsonText, jsonView, textView } from "../common/json.js";
import { workbench } from "../common/workbench.js";
import { exampleModel, exampleRequest } from "./examples.js";
import { fieldTable, resolve } from "./schema.js";

const MODEL_IN_BODY = /("model"\s*:\s*)"[^"]*"/;

export function operationView(operation, api) {
  const { method, path, summary } = operation;
  const heading = el(
    "summary",
    {},
    el("span", { class: "method", "data-method": method }, method),
    el("code", {}, path),
    el("span", { class: "hint" }, summary),
  );
  const view = el("details", { class: "operation" }, heading);
  const fill = async () =>
    view.append(...(await contentOf(operation, api).catch((e) => [failure(e)])));
  view.addEventListener("toggle", fill, { once: true });
  return view;
}

async function contentOf({ path, parameters, requestBody }, api) {
  const readModels = async () => (await getJson("v1/status")).models;
  const models = await readModels();
  const schema = requestBody && resolve(requestBody.content["application/json"].schema, api);
  const body = schema && codeArea("", 8);
  const hint = el("p", { class: "hint", "aria-live": "polite" });
  const isModel = (name) => name === "model" || name === "model_name";
  const names = [
    ...(schema?.properties.model?.enum ? ["model"] : []),
    ...parameters.map((p) => p.name),
  ];
  const controls = new Map(
    names.map((name) => [
      name,
      isModel(name) ? select(Object.keys(models)) : el("input", { required: true }),
    ]),
  );
  const chooser = controls.get(names.find(isModel));
  const [version, label] = [controls.get("version"), controls.get("label")];
  let [fitted, latest, fitting] = [null, null, null];

  /** Fits the fields to the model, but never replaces a request that the user has typed. */
  async function fit(models) {
    const own = (latest = Symbol());
    const name = chooser?.value;
    const status = (await models)[name];
    if (own !== latest) return;
    if (name !== fitted) {
      fitted = name;
      if (version) version.value = servingVersion(status);
      if (label) label.value = Object.keys(status?.labels ?? {})[0] ?? "";
    }
    const found = await exampleRequest(path, name, status, (version ?? label)?.value);
    if (own !== latest) return;
    const note = label && !label.value ? `${name} has no labels in its config.` : found.note;
    hint.textContent = [note, schema?.description].filter(Boolean).join(" ");
    if (body) {
      body.defaultValue = jsonText(found.body ?? {});
      const renamed = body.value.replace(MODEL_IN_BODY, (_, key) => key + JSON.stringify(name));
      if (schema.properties.model?.enum && renamed !== body.value) body.value = renamed;
    }
    announce(hint);
  }

  if (chooser) chooser.value = exampleModel(path, models);
  for (const control of controls.values()) {
    // If the cluster cannot be asked, running the request tells why.
    const refit = () => (fitting = fit(readModels()).catch(() => {}));
    control.addEventListener(control === chooser ? "input" : "change", refit);
  }
  await fit(models);
  const typed = (name) => encodeURIComponent(controls.get(name).value);
  const inQuery = parameters.filter((p) => p.in === "query");
  const query = () =>
    inQuery.map(({ name }, i) => `${i ? "&" : "?"}${name}=${typed(name)}`).join("");
  const bench = workbench({
    fields: [
      controls.size > 0 && row([...controls].map(([name, control]) => field(name, control))),
      body ? field("Request", body, hint) : hint,
    ],
    placeholder: "The answer appears here.",
    subject: () => chooser?.value,
    filled: () => fitting,
    request: () => ({
      path: path.slice(1).replace(/\{(\w+)\}/g, (_, name) => typed(name)) + query(),
      body: body?.value,
      streams: path.endsWith("_stream") || /"stream"\s*:\s*true/.test(body?.value),
    }),
    show,
  });
  return schema ? [fieldTable(schema, api), bench] : [bench];
}

/** The newest, unless that is only a shadow. */
const servingVersion = (status) =>
  status?.versions.findLast((number) => number !== status.shadow?.version) ?? 1;

async function show(response, output) {
  const type = response.headers.get("Content-Type") ?? "";
  if (type.startsWith("text/event-stream")) await showStream(response, output);
  else output.append((type.includes("json") ? jsonView : textView)(await response.text()));
  return `Status ${response.status}`;
}

async function showStream(response, output) {
  const view = el("pre", { class: "code", tabindex: 0 });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  output.append(view);
  for (let part; !(part = await reader.read()).done;) {
    const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 2;
    view.append(part.value);
    if (isAtEnd) view.scrollTop = view.scrollHeight;
  }
}
