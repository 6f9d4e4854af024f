// Loads events' pictures as they come on screen. Few load at once, since a browser has only six connections to
// the server, and a slow node must not take those that the state needs.

import { isOnScreen } from "./dom.js";
import { fetchBlob, setPicture } from "./server.js";

const AT_ONCE = 2;
const CHECK_MS = 250;
const RETRY_MS = 10_000;

const dueAt = new WeakMap();
let loading = 0;

async function load(image) {
  loading += 1;
  dueAt.set(image, Infinity);
  const { blob } = await fetchBlob(image.dataset.source).catch(() => ({}));
  image.toggleAttribute("data-missing", !blob);
  if (blob) {
    await setPicture(image, blob);
    URL.revokeObjectURL(image.src);
  } else if (blob !== null) {
    dueAt.set(image, Date.now() + RETRY_MS);
  }
  loading -= 1;
  loadVisible();
}

function loadVisible() {
  for (const image of document.querySelectorAll("img[data-source]:not([src])")) {
    if (loading < AT_ONCE && Date.now() >= (dueAt.get(image) ?? 0) && isOnScreen(image)) load(image);
  }
}

setInterval(loadVisible, CHECK_MS);
