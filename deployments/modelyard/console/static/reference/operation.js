// One route: its fields, and a form that sends it.

import { el } from "../common/dom.js";
import { codeArea, field, row, select } from "../common/fields.js";
import { jsonText, jsonView, textView } from "../common/json.js";
import { workbench } from "../common/workbench.js";
import { exampleBody, exampleModel, fitted } from "./examples.js";
import { fieldTable, resolve } from "./schema.js";

export function operationView(operation, api, models) {
  const { method, path, summary } = operation;
  const heading = el(
    "summary",
    {},
    el("span", { class: "method", "data-method": method }, method),
    el("code", {}, path),
    el("span", { class: "hint" }, summary),
  );
  const view = el("details", { class: "operation" }, heading);
  const fill = () => view.append(...contentOf(operation, api, models));
  view.addEventListener("toggle", fill, { once: true });
  return view;
}

function contentOf({ path, parameters, requestBody }, api, models) {
  const model = exampleModel(path, models);
  const initial = { model, model_name: model, version: models[model].versions.at(-1) ?? 1 };
  const controls = new Map(parameters.map((p) => [p.name, parameterControl(p, initial[p.name])]));
  const schema = requestBody && resolve(requestBody.content["application/json"].schema, api);
  const body = schema && codeArea(jsonText(exampleBody(path, schema, model)), 8);
  const hint = el("p", { class: "hint", "aria-live": "polite" }, schema?.description);
  const typed = (name) => encodeURIComponent(controls.get(name).value);
  const inQuery = parameters.filter((p) => p.in === "query");
  const query = () => inQuery.map(({ name }, i) => `${i ? "&" : "?"}${name}=${typed(name)}`).join("");
  const bench = workbench({
    fields: [
      controls.size > 0 && row([...controls].map(([name, control]) => field(name, control))),
      body && field("Request", body, hint),
    ],
    placeholder: "The answer appears here.",
    request: () => ({
      path: path.slice(1).replace(/\{(\w+)\}/g, (_, name) => typed(name)) + query(),
      body: body?.value,
    }),
    async show(response, output) {
      const isJson = response.headers.get("Content-Type")?.includes("json");
      output.append((isJson ? jsonView : textView)(await response.text()));
      return `Status ${response.status}`;
    },
  });
  const chooser = controls.get("model") ?? controls.get("model_name");
  if (body && chooser) followModel(path, chooser, body, hint);
  return schema ? [fieldTable(schema, api), bench] : [bench];
}

/** Fits the request to the chosen model, but never replaces what the user has typed. */
function followModel(path, model, body, hint) {
  const description = hint.textContent;

  async function fit() {
    const chosen = model.value;
    // If the model cannot say what it takes, running the request tells why.
    const found = await fitted(path, chosen).catch(() => ({}));
    if (chosen !== model.value) return;
    hint.textContent = [found.note, description].filter(Boolean).join(" ");
    if (!found.body) return;
    body.defaultValue = jsonText(found.body);
    body.dispatchEvent(new Event("input", { bubbles: true }));
  }

  model.addEventListener("input", fit);
  fit();
}

function parameterControl({ schema }, initial) {
  const control = schema.enum ? select(schema.enum) : el("input", { required: true });
  control.value = initial ?? "";
  return control;
}
