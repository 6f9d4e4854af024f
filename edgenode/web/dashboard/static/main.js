// Fetches the cluster's state once a second, and hands each part of it to the module that draws it.

import { showAlerts, showDecisions } from "./decisions.js";
import { showCluster, showHealth } from "./nodes.js";
import { byId, call, element, showList } from "./helpers.js";
import { showTraining } from "./training.js";
import { listenForPhotos, updatePhotoPanel } from "./photo.js";

const REFRESH_MS = 1000;

const showNotices = (notices) => showList(byId("notices"), notices, (notice) => element("li", notice));

function show(state) {
  const { nodes } = state.cluster;
  const names = nodes.map((node) => node.name);
  const problems = nodes.filter((node) => node.up).flatMap((node) => node.problems.map((text) => `${node.name}: ${text}`));
  showNotices([...problems, ...state.notices]);
  showCluster(state.cluster, state.time_s);
  showAlerts(state.alerts, names);
  showDecisions(state.decisions, names);
  showTraining(state.training);
  updatePhotoPanel(state);
}

async function refresh() {
  try {
    show(await (await call("/api/state")).json());
    document.body.classList.remove("stale");
  } catch (error) {
    showHealth("Not connected", "bad");
    showNotices([error.message]);
    document.body.classList.add("stale");
  }
}

listenForPhotos();
await refresh();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  // A tab that nobody sees costs the devices nothing.
  if (!document.hidden) await refresh();
}
