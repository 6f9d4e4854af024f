// Fetches a camera's frames only while someone looks: the tab is visible, the tile is on screen, and there has
// lately been some input. A frame that has not changed is not sent again.

import { isIdle } from "./attention.js";
import { isOnScreen } from "./dom.js";
import { address, fetchBlob, limits, setPicture } from "./server.js";

// Of a browser's six connections. One node gets only one, so that a hung node stops no other's tiles.
const AT_ONCE = 2;
const CHECK_MS = 250;

export const cameraKey = ({ node, name }) => JSON.stringify([node, name]);

// By camera: the camera, the number of the frame on show, when the next is due, and why the last failed.
let feeds = new Map();
let redraw = () => {};
let isPaused = false;
const busyNodes = new Set();

export function followCameras(cameras, onChange) {
  const feed = (camera) => Object.assign(feeds.get(cameraKey(camera)) ?? { dueAt: 0 }, { camera });
  feeds = new Map(cameras.map((camera) => [cameraKey(camera), feed(camera)]));
  redraw = onChange;
}

export function frameNote(camera) {
  const { number, failure } = feeds.get(cameraKey(camera)) ?? {};
  if (!camera.watched) return "Not live";
  if (failure) return failure;
  if (isPaused) return "Paused to save data. Tap or press a key.";
  return !number && camera.last_frame_s === null && "No frame yet";
}

async function load(image, feed) {
  const { node, name } = feed.camera;
  busyNodes.add(node);
  try {
    const { blob, headers } = await fetchBlob(
      address("frame", { node, camera: name, after: image.src ? feed.number : "" }),
    );
    if (blob) {
      feed.number = headers.get("Frame-Number");
      await setPicture(image, blob);
    }
    feed.failure = null;
  } catch (error) {
    feed.failure = error.isRefusal ? error.message : "Not live";
  }
  feed.dueAt = Date.now() + 1000 * limits.frame_every_s;
  busyNodes.delete(node);
  loadVisible();
}

function loadVisible() {
  const wasPaused = isPaused;
  isPaused = isIdle();
  if (isPaused !== wasPaused) redraw();
  if (isPaused) return;
  const tiles = [...document.querySelectorAll("img[data-camera]")].map((image) => [
    image,
    feeds.get(image.dataset.camera),
  ]);
  const due = tiles.filter(([image, feed]) => feed?.camera.watched && feed.dueAt <= Date.now() && isOnScreen(image));
  for (const [image, feed] of due.sort(([, one], [, other]) => one.dueAt - other.dueAt)) {
    if (busyNodes.size < AT_ONCE && !busyNodes.has(feed.camera.node)) load(image, feed);
  }
}

setInterval(loadVisible, CHECK_MS);
