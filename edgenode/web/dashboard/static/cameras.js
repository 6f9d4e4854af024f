// A tile for each camera, with its newest frame and its health.

import { badge, button, byId, element, show, showList, unseen, withAttributes } from "./dom.js";
import { duration } from "./format.js";
import { cameraKey, followCameras, frameNote } from "./frames.js";
import { openMaskDialog } from "./mask-dialog.js";

let state, open;

export function showCameras(newState, newOpen) {
  [state, open] = [newState, newOpen];
  draw();
  followCameras(state.cameras ?? [], draw);
}

function draw() {
  // In an order that health does not change, so that a tile stays where it is.
  const cameras = (state.cameras ?? []).toSorted((one, other) =>
    one.name.localeCompare(other.name, "en", { numeric: true }),
  );
  const isKnown = state.cameras && (cameras.length > 0 || state.cluster?.nodes.some((node) => node.up));
  const count = cameras.length > 0 && `${cameras.filter((camera) => camera.ok).length} of ${cameras.length} well`;
  byId("no-cameras").hidden = !isKnown || cameras.length > 0;
  show(byId("cameras-note"), isKnown ? count : "Not known until a node answers.");
  showList(byId("cameras"), cameras, cameraKey, tile);
}

function tile(camera, isRemoved) {
  const event = open.find((row) => row.camera === camera.name && row.node === camera.node && row.mark !== false);
  const health = !camera.watched
    ? badge("not watched", "bad")
    : camera.ok
      ? badge("well", "good")
      : badge("problem", "warn");
  const note = isRemoved ? "This camera has been removed." : frameNote(camera);
  const frame = withAttributes(element("img"), {
    "data-camera": cameraKey(camera),
    alt: `The newest frame of ${camera.name}`,
  });
  const age = camera.last_frame_s === null ? "no frame" : `frame ${duration(camera.last_frame_s)} ago`;
  return element(
    `li.camera.panel${event ? ".urgent" : ""}`,
    element(
      camera.watched ? ".picture" : ".picture.old",
      frame,
      event && element("span.seen", event.label),
      note && element("p.note", note),
    ),
    element(".heading", element("h3", camera.name), !isRemoved && health),
    element(
      ".heading",
      element("p.muted", camera.node, camera.watched && ` · ${age}`),
      state.is_admin &&
        camera.set_by !== "hand" &&
        button("", () => openMaskDialog(camera), "Mask", unseen(` of ${camera.name}`)),
    ),
    element(
      "ul",
      camera.problems.map((text) => element("li.failure", text)),
      camera.warnings.map((text) => element("li.muted", text)),
    ),
  );
}
