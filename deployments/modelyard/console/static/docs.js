// The page at /docs.

import { getJson } from "./common/api.js";
import { el, failure, slug } from "./common/dom.js";
import { operationView } from "./reference/operation.js";
import { table } from "./reference/schema.js";

const contents = document.getElementById("contents");
const families = document.getElementById("families");

function addSection(title, ...children) {
  contents.append(el("a", { href: `#${slug(title)}` }, title));
  families.append(
    el("section", { id: slug(title) }, el("h2", {}, title), el("div", { class: "card" }, children)),
  );
}

try {
  const api = await getJson("openapi.json");
  const operations = Object.entries(api.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([name, rest]) => ({ path, method: name.toUpperCase(), ...rest })),
  );
  for (const [family, members] of Map.groupBy(operations, ({ tags }) => tags[0])) {
    addSection(family, members.map((operation) => operationView(operation, api)));
  }
  const statuses = Object.entries(operations[0].responses);
  const rows = statuses.map(([status, { description }]) => [status, description]);
  addSection("Statuses", table(["Status", "Meaning"], rows));
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
} catch (error) {
  families.append(failure(error));
}
