// What must reach someone who is not reading the page: the tab's title, the header and spoken announcements.

import { badge, byId, element, show } from "./dom.js";
import { counted, shortTime } from "./format.js";

const SPOKEN_MAX_EVENTS = 3;

let alarm = "";
let freshAt = null;
let told = new Set();

export function showHeadline(state, open) {
  // A person has already dealt with one that is marked false.
  const urgent = open.filter((row) => row.mark !== false);
  const news = urgent.filter((row) => !told.has(row.event));
  if (state.events) told = new Set(open.map((row) => row.event));
  if (news.length) announce(news);
  alarm = urgent.length ? `(${urgent.length}) ${urgent[0].label} at ${urgent[0].camera}` : "";
  byId("alarm").hidden = !urgent.length;
  show(byId("alarm"), counted(urgent.length, "open event"));
  if (state.cluster) show(byId("cluster-name"), state.cluster.name);
  if (state.stale.length) return showStale("Out of date", state.stale);
  setTitle("");
  // A hidden tab is told only of events, so the rest of the page grows old.
  if (!("cluster" in state)) return showHealth("Updating", "plain", true);
  freshAt = new Date();
  show(byId("stale"));
  showHealth(...health(state), false);
}

export function showStale(status, reasons) {
  setTitle(status);
  showHealth(status, "bad", true);
  const since = freshAt ? `This page was last up to date at ${shortTime(freshAt)}. ` : "";
  show(byId("stale"), element("p", element("strong", since), reasons.join(" ")));
}

function setTitle(status) {
  document.title = [alarm, status, "edgenode"].filter(Boolean).join(" · ");
}

function showHealth(text, tone, isStale) {
  show(byId("health"), badge(text, tone));
  document.body.classList.toggle("stale", isStale);
}

function health({ cluster, cameras, faults, events }) {
  if (!cluster) return ["Connecting", "plain"];
  const up = cluster.nodes.filter((node) => node.up).length;
  const failing = cameras?.filter((camera) => !camera.ok).length;
  if (!up) return ["No node answers", "bad"];
  if (cluster.nodes.filter((node) => node.voting).length < cluster.quorum) return ["No quorum", "bad"];
  if (up < cluster.nodes.length) return [`${counted(cluster.nodes.length - up, "node")} down`, "warn"];
  if (failing) return [`${counted(failing, "camera")} failing`, "warn"];
  if (faults.length) return [counted(faults.length, "fault"), "warn"];
  return cameras && events ? ["All nodes up", "good"] : ["Connecting", "plain"];
}

function announce(news) {
  const named = news.slice(0, SPOKEN_MAX_EVENTS).map((row) => `${row.label} at ${row.camera}`);
  const more = news.length > named.length ? `, and ${news.length - named.length} more` : "";
  // An open dialog hides the rest of the page, from screen readers too.
  const region = document.querySelector("dialog[open] .news") ?? byId("announcer");
  region.replaceChildren(element("p", `New event: ${named.join(", ")}${more}.`));
}
