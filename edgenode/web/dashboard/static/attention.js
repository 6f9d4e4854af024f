// Whether anyone has used the page lately.

import { limits } from "./server.js";

const INPUTS = ["pointermove", "pointerdown", "keydown", "wheel", "focusin"];

let inputAt = Date.now();

export const isIdle = () => Date.now() - inputAt > 1000 * limits.idle_after_s;

const noteInput = () => (inputAt = Date.now());
for (const name of INPUTS) addEventListener(name, noteInput, { capture: true, passive: true });
document.addEventListener("visibilitychange", noteInput);
