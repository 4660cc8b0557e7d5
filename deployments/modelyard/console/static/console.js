// The page at /.

import { showCharts } from "./cluster/charts.js";
import { showHealth } from "./cluster/health.js";
import { showModels } from "./cluster/models.js";
import { Watch } from "./cluster/watch.js";
import { classify } from "./playground/classify.js";
import { complete } from "./playground/complete.js";
import { pipelines } from "./playground/pipelines.js";
import { rerank } from "./playground/rerank.js";
import { similarity } from "./playground/similarity.js";
import { showTabs } from "./playground/tabs.js";
import { tag } from "./playground/tag.js";
import { tensors } from "./playground/tensors.js";

const byId = (id) => document.getElementById(id);
const watch = new Watch();

showHealth(byId("health"), byId("outage"), watch);
showModels(byId("models"), watch);
showCharts(byId("charts"), watch);
await watch.start();
showTabs(byId("playground"), {
  Complete: () => complete(watch),
  Similarity: () => similarity(watch),
  Rerank: () => rerank(watch),
  Tag: () => tag(watch),
  Classify: () => classify(watch),
  Tensors: () => tensors(watch),
  Pipelines: pipelines,
});
