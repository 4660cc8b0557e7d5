// Builds elements. A string child always becomes a text node, never markup.

export const el = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** `onNAME` is a listener and `--NAME` a CSS variable. False and missing values are left out. */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (!isPresent(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
}

const isPresent = (value) => value !== false && value !== null && value !== undefined;

/** Leaves unchanged text alone, so that a selection survives and a live region stays quiet. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const failure = (error) => el("p", { class: "failure", role: "alert" }, error.message);

export const slug = (title) => title.toLowerCase().replaceAll(" ", "-");
