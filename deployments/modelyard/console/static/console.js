// The page at /.

import { showCharts } from "./cluster/charts.js";
import { showHealth } from "./cluster/health.js";
import { showModels } from "./cluster/models.js";
import { Watch } from "./cluster/watch.js";
import { modelsFor } from "./common/tasks.js";
import { chat } from "./playground/chat.js";
import { classify } from "./playground/classify.js";
import { complete } from "./playground/complete.js";
import { image } from "./playground/image.js";
import { pipelines } from "./playground/pipelines.js";
import { rerank } from "./playground/rerank.js";
import { similarity } from "./playground/similarity.js";
import { showTabs } from "./playground/tabs.js";
import { tag } from "./playground/tag.js";
import { tensors } from "./playground/tensors.js";

const TABS = [
  ["Complete", complete, "generate"],
  ["Chat", chat, "chat"],
  ["Similarity", similarity, "embed"],
  ["Rerank", rerank, "rerank"],
  ["Tag", tag, "tag"],
  ["Classify", classify, "classify"],
  ["Image", image, "image"],
  ["Tensors", tensors, "predict"],
  ["Pipelines", pipelines],
];

const byId = (id) => document.getElementById(id);
const watch = new Watch();

showHealth(byId("health"), byId("outage"), byId("warnings"), watch);
showModels(byId("models"), watch);
showCharts(byId("charts"), watch);
await watch.start();
const builders = TABS.map(([title, build]) => [title, () => build(watch)]);
const usable = TABS.find(([, , task]) => modelsFor(task, watch.models).can.length);
showTabs(byId("playground"), Object.fromEntries(builders), usable?.[0]);
