// What is wrong with nodes, cameras and files.

import { byId, element, show } from "./dom.js";

export function showFaults({ faults, notices }) {
  const all = [...faults, ...notices.map((text) => ({ text, about: [] }))];
  byId("faults-section").hidden = !all.length;
  const row = ({ text, about }) => element("li", about.length > 0 && element("strong", `${about.join(", ")}: `), text);
  show(byId("faults"), all.map(row));
}
