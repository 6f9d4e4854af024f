// The dialog in which a camera's mask is drawn. A pointer and the keys both begin, extend and end the same strokes.

import { byId, openDialog, show } from "./dom.js";
import { percent } from "./format.js";
import { MaskCanvas } from "./mask-canvas.js";
import { address, fetchBlob, limits, setPicture } from "./server.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const [STEP, LARGE_STEP] = [0.01, 0.1];
const [dialog, surface, tools, cursor] = ["mask", "mask-surface", "mask-tools", "mask-cursor"].map(byId);

// The camera on show, its mask once that has come, the cursor's place, and the stroke being drawn.
let editing = null;

const say = (text) => show(byId("mask-status"), text);
const fail = (text) => show(byId("mask-failure"), text);

export async function openMaskDialog({ node, name }) {
  const now = (editing = { query: { node, camera: name }, calls: new AbortController(), point: [0.5, 0.5] });
  const options = { signal: now.calls.signal };
  show(byId("mask-title"), `The mask of ${name}`);
  byId("mask-editor").hidden = true;
  say("Fetching the frame.");
  fail("");
  openDialog(dialog);
  try {
    const frame = await fetchBlob(address("backdrop", now.query), options);
    const { blob } = await fetchBlob(address("mask", now.query), options);
    const present = blob && (await createImageBitmap(blob));
    if (editing !== now) return;
    const size = frame.headers.get("Source-Size").split("x").map(Number);
    const scale = Math.min(1, limits.mask_side / Math.max(...size));
    now.mask = new MaskCanvas(
      surface.querySelector("canvas"),
      ...size.map((side) => Math.round(side * scale)),
      present,
    );
    surface.style.setProperty("--shape", size[0] / size[1]);
    await setPicture(surface.querySelector("img"), frame.blob);
    byId("mask-editor").hidden = false;
    moveTo(now.point);
    endStroke();
  } catch (error) {
    if (editing !== now) return;
    say("");
    fail(error.message);
  }
}

function moveTo(point) {
  editing.point = point.map((share) => Math.min(1, Math.max(0, share)));
  const [left, top] = editing.point.map((share) => `${100 * share}%`);
  Object.assign(cursor.style, {
    left,
    top,
    width: tools.elements.shape.value === "brush" ? `${tools.elements.size.value}%` : 0,
  });
  if (!editing.stroke) return;
  editing.stroke.points.push(editing.point);
  editing.mask.draw();
}

function beginStroke() {
  const { shape, action, size } = Object.fromEntries(new FormData(tools));
  editing.stroke = { shape, ignores: action === "ignore", width: size / 100, points: [editing.point] };
  editing.mask.add(editing.stroke);
}

function endStroke() {
  editing.stroke = null;
  const share = editing.mask.ignoredShare();
  say(share ? `${percent(share, share < 0.01 ? 2 : 0)} of the view is ignored.` : "Nothing is ignored.");
}

function undo() {
  editing.mask.undo();
  endStroke();
}

function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = surface.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height];
}

surface.onpointerdown = (event) => {
  if (!event.isPrimary || event.button !== 0) return;
  surface.setPointerCapture(event.pointerId);
  editing.stroke = null;
  moveTo(pointOf(event));
  beginStroke();
};
surface.onpointermove = (event) => {
  // A mouse that is only brushed against must not drag a stroke that the keys are drawing.
  if (event.isPrimary && (!editing.stroke || event.buttons)) moveTo(pointOf(event));
};
surface.onpointerup = (event) => event.isPrimary && endStroke();
surface.onpointercancel = () => editing.stroke && undo();
// Chromium takes a quick stroke for a fling, and then drops the next tap.
surface.addEventListener("touchmove", (event) => event.preventDefault(), { passive: false });
surface.onblur = () => editing?.stroke && endStroke();

surface.onkeydown = (event) => {
  if (event.key in ARROWS) {
    const step = event.shiftKey ? LARGE_STEP : STEP;
    moveTo(editing.point.map((share, axis) => share + step * ARROWS[event.key][axis]));
    const [across, down] = editing.point.map((share) => percent(share));
    say(`${editing.stroke ? "Drawing" : "At"} ${across} across, ${down} down.`);
  } else if (event.key === " " || event.key === "Enter") {
    if (event.repeat) return event.preventDefault();
    if (editing.stroke) endStroke();
    else {
      beginStroke();
      say("Drawing. Move with the arrow keys, and end with Space.");
    }
  } else if (event.key === "Escape" && editing.stroke) undo();
  else return;
  event.preventDefault();
};

tools.oninput = () => moveTo(editing.point);
tools.onsubmit = (event) => event.preventDefault();
byId("mask-undo").onclick = undo;
byId("mask-clear").onclick = () => {
  editing.mask.add({
    shape: "box",
    ignores: false,
    points: [
      [0, 0],
      [1, 1],
    ],
  });
  endStroke();
};

byId("mask-save").onclick = async () => {
  const now = editing;
  const share = now.mask.ignoredShare();
  if (now.isSaving) return;
  if (share === 1) return fail("The whole view is ignored, so nothing would be watched: leave a part of it clear.");
  now.isSaving = true;
  fail("");
  say("Saving.");
  try {
    await fetchBlob(address("mask", now.query), { body: share ? await now.mask.toPng() : "" });
    if (editing === now) dialog.close();
    show(byId("announcer"), `The mask of ${now.query.camera} is ${share ? "saved" : "removed"}.`);
  } catch (error) {
    if (editing !== now) return alert(`The mask of ${now.query.camera} was not saved. ${error.message}`);
    endStroke();
    fail(`The mask was not saved. ${error.message}`);
  }
  now.isSaving = false;
};

dialog.onclose = () => {
  if (dialog.open) return;
  editing.calls.abort();
  editing = null;
};
