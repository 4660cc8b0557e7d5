// A JSON Schema as a table of fields.

import { el } from "../common/dom.js";

const BOUNDS = { minimum: "≥", maximum: "≤", exclusiveMinimum: ">", exclusiveMaximum: "<" };

export function table(headings, rows) {
  const head = el(
    "tr",
    {},
    headings.map((heading) => el("th", { scope: "col" }, heading)),
  );
  const body = rows.map((cells) =>
    el(
      "tr",
      {},
      cells.map((cell) => el("td", {}, cell)),
    ),
  );
  const whole = el("table", { class: "fields" }, el("thead", {}, head), el("tbody", {}, body));
  return el("div", { class: "scrolls", tabindex: 0 }, whole);
}

export const resolve = (schema, api) =>
  schema.$ref ? api.components.schemas[schema.$ref.split("/").at(-1)] : schema;

export const fieldTable = (schema, api) =>
  table(["Field", "Type", "Default", "Notes"], fieldRows(schema, api, ""));

/** Required fields first, and a nested object's fields after it. */
function fieldRows({ properties = {}, required = [] }, api, prefix) {
  return [...new Set([...required, ...Object.keys(properties)])].flatMap((name) => {
    const property = properties[name];
    const nested = resolve(property.items ?? property, api);
    const fallback = nested.properties ? "" : (JSON.stringify(property.default) ?? "");
    const own = [
      prefix + name,
      typeOf(property),
      required.includes(name) ? el("b", {}, "required") : fallback,
      [rangeOf(property), property.description].filter(Boolean).join(". "),
    ];
    return [own, ...fieldRows(nested, api, `${prefix}${name}${property.items ? "[]" : ""}.`)];
  });
}

function typeOf(schema) {
  if (schema.$ref) return "object";
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" | ");
  return schema.items ? `${typeOf(schema.items)}[]` : (schema.type ?? "any");
}

function rangeOf(schema) {
  if (schema.anyOf) return schema.anyOf.map(rangeOf).find(Boolean);
  if (schema.enum) return `One of ${schema.enum.join(", ")}`;
  if ("const" in schema) return `Only ${schema.const}`;
  // A 64-bit bound has been rounded by now, and is better unsaid than wrong.
  const given = Object.keys(BOUNDS).filter(
    (key) => Math.abs(schema[key]) <= Number.MAX_SAFE_INTEGER,
  );
  return given.map((key) => `${BOUNDS[key]} ${schema[key]}`).join(", ");
}
