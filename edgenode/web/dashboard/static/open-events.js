// A card for every event that is open.

import { openDetails } from "./details.js";
import { button, byId, element, show, showList, unseen } from "./dom.js";
import { eventBadges, eventName, eventPicture } from "./event-parts.js";
import { counted, duration, percent, secondsSince, shortTime } from "./format.js";
import { currentRow } from "./held-event.js";
import { markButtons, markOf, onMarkChange } from "./marks.js";

let events = null;
let cameras = null;

export function showOpenEvents(newEvents, newCameras) {
  [events, cameras] = [newEvents, newCameras];
  draw();
}

function draw() {
  const open = events?.open ?? [];
  const latest = (row, hasLeft) => (hasLeft ? currentRow(row, events?.version, draw) : row);
  showList(
    byId("open"),
    open,
    (row) => row.event,
    (row, hasLeft) => card(latest(row, hasLeft)),
  );
  byId("open-section").hidden = Boolean(events) && !cameras?.length && !byId("open").children.length;
  show(
    byId("open-title"),
    open.length ? counted(open.length, "open event") : events ? "No open event" : "Reading the alerts",
  );
  const unwatched = cameras?.filter((camera) => !camera.watched).length;
  show(byId("open-note"), unwatched > 0 && `Nobody is watching ${unwatched} of ${counted(cameras.length, "camera")}.`);
}

function card(row) {
  const isUrgent = row.open && markOf(row) !== false;
  const age = secondsSince(row.time);
  return element(
    `li.event${isUrgent ? ".urgent" : ""}`,
    element("h3", eventName(row)),
    Object.assign(eventPicture(row, "medium"), { onclick: () => openDetails(row) }),
    element(
      ".facts",
      element("p.badges", eventBadges(row)),
      element("p", `Since ${shortTime(row.time)}`),
      element("p.muted", age >= 60 && `${duration(age)} ago · `, `${percent(row.confidence)} sure · on ${row.node}`),
      row.unwatched && element("p.failure", "Nobody is watching this camera now."),
      element(
        ".actions",
        markButtons(row),
        button("", () => openDetails(row), "Details", unseen(` of ${eventName(row)}`)),
      ),
    ),
  );
}

onMarkChange(draw);
