// Marking an event true or false with one tap. A second tap takes the mark away.

import { badge, button, element, withAttributes } from "./dom.js";
import { eventName } from "./event-parts.js";
import { address, fetchBlob } from "./server.js";

// Time for every list to have been fetched again.
const SETTLE_MS = 5000;

// By event: a mark that is shown ahead of the server's word, and why the last one failed.
const chosen = new Map();
const failures = new Map();
const listeners = [];
let mayMark = () => false;
// Taps reach the server in their order.
let sending = Promise.resolve();

export const onMarkChange = (redraw) => listeners.push(redraw);
export const markOf = (row) => (chosen.has(row.event) ? chosen.get(row.event).mark : (row.mark ?? null));

export function updatePermissions({ is_admin: isAdmin, member }) {
  mayMark = (row) => isAdmin || row.node === member;
}

export function markButtons(row) {
  const mark = markOf(row);
  if (!row.markable) return null;
  if (!mayMark(row)) return mark !== null && element(".marks", badge(`marked ${mark}`, "plain"));
  const choice = (value, text) =>
    withAttributes(
      button(".toggle", () => setMark(row.event, mark === value ? null : value), text),
      {
        "aria-pressed": mark === value,
      },
    );
  const failure = failures.get(row.event);
  const group = element(
    ".marks",
    choice(true, "True alarm"),
    choice(false, "False alarm"),
    failure && withAttributes(element("p.failure", `The mark was not saved. ${failure}`), { role: "alert" }),
  );
  return withAttributes(group, { role: "group", "aria-label": `Mark ${eventName(row)}` });
}

function setMark(event, mark) {
  const tap = { mark };
  const redraw = () => listeners.forEach((listener) => listener());
  const forget = () => chosen.get(event) === tap && chosen.delete(event);
  chosen.set(event, tap);
  failures.delete(event);
  redraw();
  sending = sending.then(async () => {
    try {
      await fetchBlob(address("mark", { event, mark: mark ?? "none" }), { body: "" });
      setTimeout(forget, SETTLE_MS);
    } catch (error) {
      forget();
      failures.set(event, error.message);
      redraw();
    }
  });
}
