// Sends an image file, and draws its best labels.

import { el } from "../common/dom.js";
import { announce, field } from "../common/fields.js";
import { bytes } from "../common/format.js";
import { jsonView } from "../common/json.js";
import { workbench } from "../common/workbench.js";
import { scoreBars } from "./bars.js";
import { modelPicker } from "./model-picker.js";

const SIDE = 224;
const PREVIEW_WIDTH = 720;

export async function image(watch) {
  const model = modelPicker("image", watch);
  const chooser = el("input", {
    type: "file",
    accept: "image/jpeg,image/png",
    onchange: () => take(chooser.files[0]),
  });
  // A canvas, since the page may load no image from a blob's address.
  const preview = el("canvas", { role: "img", "aria-label": "Preview" });
  const caption = el("figcaption", { class: "hint" });
  const frame = el("figure", { class: "picture" }, preview, caption);
  let [file, taken] = [null, 0];

  async function take(given) {
    if (!given) return;
    [file, taken] = [given, taken + 1];
    announce(chooser);
    const bitmap = await createImageBitmap(given).catch(() => null);
    if (given !== file) return;
    const size = bitmap ? `${bitmap.width} × ${bitmap.height}` : "not an image that can be shown";
    caption.textContent = `${given.name} · ${size} · ${bytes(given.size)}`;
    preview.hidden = !bitmap;
    if (!bitmap) return;
    const scale = Math.min(PREVIEW_WIDTH / Math.max(bitmap.width, bitmap.height), 1);
    [preview.width, preview.height] = [bitmap.width, bitmap.height].map((side) =>
      Math.ceil(side * scale),
    );
    preview.getContext("2d").drawImage(bitmap, 0, 0, preview.width, preview.height);
    bitmap.close();
  }

  await take(await sampleImage());
  const bench = workbench({
    fields: [
      model.element,
      field(
        "Image",
        chooser,
        el("p", { class: "hint" }, "A JPEG or a PNG. Or drop or paste one here."),
      ),
      frame,
    ],
    placeholder: "The image's best labels, or the model's outputs, appear here.",
    subject: () => `${model.subject()} ${taken}`,
    request: () => ({ path: `predictions/${model.chosen()}`, body: file }),
    async show(response, output, { body }) {
      const text = await response.text();
      const labels = labelsIn(text);
      output.append(labels ? scoreBars(body.name, labels) : jsonView(text));
    },
  });
  const takeFrom = (event, { files }) => {
    if (!files.length) return;
    event.preventDefault();
    chooser.value = "";
    take(files[0]);
  };
  bench.addEventListener("dragover", (event) => event.preventDefault());
  bench.addEventListener("drop", (event) => takeFrom(event, event.dataTransfer));
  bench.addEventListener("paste", (event) => takeFrom(event, event.clipboardData));
  return bench;
}

function labelsIn(text) {
  try {
    const labels = JSON.parse(text).map((one) => ({ label: one.class, score: one.probability }));
    return labels.length && labels.every(({ score }) => Number.isFinite(score)) ? labels : null;
  } catch {
    return null;
  }
}

/** Hills under the sun. */
async function sampleImage() {
  const canvas = new OffscreenCanvas(SIDE, SIDE);
  const pen = canvas.getContext("2d");
  const discs = [
    ["#bfe0ff", 0.5, 0.5, 1],
    ["#ffd45e", 0.72, 0.28, 0.13],
    ["#6dbb7d", 0.15, 1.25, 0.7],
    ["#3f9460", 0.9, 1.5, 0.8],
  ];
  for (const [colour, x, y, radius] of discs) {
    pen.fillStyle = colour;
    pen.beginPath();
    pen.arc(x * SIDE, y * SIDE, radius * SIDE, 0, 2 * Math.PI);
    pen.fill();
  }
  const blob = await canvas.convertToBlob({ type: "image/jpeg" });
  return new File([blob], "sample.jpg", { type: blob.type });
}
