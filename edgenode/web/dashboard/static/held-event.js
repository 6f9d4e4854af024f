// An event whose row has the focus stays after it has left its list. This keeps what that row says true.

import { address, fetchJson } from "./server.js";

let held = {};

export function currentRow(row, version, redraw) {
  if (held.event !== row.event || held.version !== version) {
    const asked = (held = { event: row.event, version, row: held.event === row.event ? held.row : null });
    fetchJson(address("event", { event: row.event })).then(
      (found) => {
        asked.row = found;
        redraw();
      },
      () => (asked.row = { ...row, open: false }),
    );
  }
  return held.row ?? row;
}
