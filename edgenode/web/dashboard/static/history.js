// Every event, a page at a time. The server filters them, and is asked again only when something has changed.

import { openDetails } from "./details.js";
import { button, byId, element, show, showList, withAttributes } from "./dom.js";
import { eventBadges, eventPicture, eventTitle } from "./event-parts.js";
import { counted, dateAndTime } from "./format.js";
import { currentRow } from "./held-event.js";
import { markButtons, onMarkChange } from "./marks.js";
import { address, fetchJson, limits } from "./server.js";

const TYPING_MS = 200;
const form = byId("filters");

let version;
// The first event of the page on show. Without one, the page follows the newest.
let first = "";
let asked, page, failure, typing;

export function refreshHistory(events) {
  if (!events) return;
  version = events.version;
  showCameraChoices(events.cameras);
  load();
  draw();
}

function showCameraChoices(cameras) {
  const select = form.elements.camera;
  const isShared = (name) => cameras.filter(([other]) => other === name).length > 1;
  const choices = cameras.map(([name, node]) => [
    JSON.stringify([name, node]),
    isShared(name) ? `${name} on ${node}` : name,
  ]);
  if (select.value && !choices.some(([value]) => value === select.value))
    choices.push([select.value, select.selectedOptions[0].text]);
  const option = ([value, text]) => withAttributes(element("option", text), { value });
  showList(select, [["", "All cameras"], ...choices], ([value]) => value, option);
}

function filter() {
  const { camera: chosen, day, ...rest } = Object.fromEntries(new FormData(form));
  const [camera, node] = chosen ? JSON.parse(chosen) : ["", ""];
  if (!day) return { ...rest, camera, node };
  const midnight = new Date(`${day}T00:00`);
  return { ...rest, camera, node, since: midnight / 1000, until: midnight.setDate(midnight.getDate() + 1) / 1000 };
}

async function load() {
  const url = address("events", { ...filter(), first, version });
  if (url === asked) return;
  asked = url;
  const answer = await fetchJson(url, { timeoutS: limits.answer_s }).catch((error) => error);
  if (url !== asked) return;
  if (answer instanceof Error) [failure, asked] = [answer.message, null];
  else [failure, page] = [null, answer];
  draw();
}

function draw() {
  if (!page) return;
  const { rows, start, matching, total } = page;
  byId("history-section").hidden = byId("to-history").hidden = !total;
  const latest = (row, hasLeft) => (hasLeft ? currentRow(row, version, draw) : row);
  showList(
    byId("history"),
    rows,
    (row) => row.event,
    (row, hasLeft) => drawRow(latest(row, hasLeft)),
  );
  const range = `${(start + 1).toLocaleString("en")} to ${(start + rows.length).toLocaleString("en")}`;
  show(
    byId("history-count"),
    failure ?? (matching ? `${range} of ${counted(matching, "event")}` : "No event matches."),
  );
  // A disabled button would lose the focus.
  for (const side of ["newer", "older"]) byId(side).ariaDisabled = page[side] === null;
}

function drawRow(row) {
  const summary = button(
    ".summary",
    () => openDetails(row),
    eventPicture(row, "small"),
    element(
      "span.grow",
      element("span.badges", element("strong", eventTitle(row)), eventBadges(row)),
      element("span.muted", `${row.camera} · ${dateAndTime(row.time)}`),
      row.type === "problem" && element("span.muted", row.reason),
    ),
  );
  return element(`li.row.${row.type === "problem" ? "problem" : ""}`, summary, markButtons(row));
}

function turnTo(event) {
  if (event === null) return;
  first = event;
  byId("history-count").ariaLive = "polite";
  load();
}

function onFilterChange() {
  clearTimeout(typing);
  typing = setTimeout(() => turnTo(""), TYPING_MS);
}

form.oninput = form.onreset = onFilterChange;
form.onsubmit = (event) => event.preventDefault();
for (const side of ["newer", "older"]) byId(side).onclick = () => turnTo(page[side]);
onMarkChange(draw);
