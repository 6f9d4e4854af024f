// Builds elements and keeps them up to date in place. Strings only ever become text, so a name cannot be markup.

export const byId = (id) => document.getElementById(id);

// An absent child still takes a place, so that its siblings keep theirs when it appears.
export function element(description, ...children) {
  const [tag, ...classes] = description.split(".");
  const made = document.createElement(tag || "div");
  made.classList.add(...classes.filter(Boolean));
  made.append(...children.flat().map((child) => (child || child === 0 ? child : "")));
  return made;
}

export function withAttributes(made, attributes) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

export function svgElement(tag, attributes, ...children) {
  const made = withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  made.append(...children);
  return made;
}

export const titled = (made, title) => withAttributes(made, { title });
export const badge = (text, tone) => element(`span.badge.${tone}`, text);
export const statistic = (name, value) => element("", element("dt", name), element("dd", value));
export const unseen = (text) => element("span.unseen", text);

export function button(description, onclick, ...children) {
  return Object.assign(element(`button${description}`, ...children), { type: "button", onclick });
}

export function meter(share, tone = "good") {
  const fill = element(`i.${tone}`);
  fill.style.width = `${100 * Math.min(1, Math.max(0, share))}%`;
  return element("span.meter", fill);
}

export function isOnScreen(made) {
  const { top, bottom, width } = made.getBoundingClientRect();
  return !document.hidden && !document.querySelector("dialog[open]") && width > 0 && bottom > 0 && top < innerHeight;
}

// The reader opens a row, and a picture arrives later. Neither is part of what is drawn.
const KEPT = ["open", "src", "data-missing"];

// Changes only what differs, so that focus, a selection and an open row outlast a refresh.
function update(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.dataset?.source !== fresh.dataset?.source) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (KEPT.includes(name) || value === old.getAttribute(name)) continue;
    // The page's security policy refuses a style that is set as an attribute.
    if (name === "style") old.style.cssText = value;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  updateChildren(old, fresh);
}

function updateChildren(old, fresh) {
  const [before, wanted] = [[...old.childNodes], [...fresh.childNodes]];
  wanted.forEach((child, index) => (before[index] ? update(before[index], child) : old.append(child)));
  for (const extra of before.slice(wanted.length)) extra.remove();
}

export const show = (parent, ...children) => updateChildren(parent, element("", ...children));

// By list: its rows, each with the item that it was last drawn from.
const lists = new WeakMap();

// A row that has the focus stays until the focus leaves. `draw` is then told that it has left the list.
export function showList(parent, items, keyOf, draw) {
  const before = lists.get(parent) ?? new Map();
  const wanted = items.map((item) => [keyOf(item), item, false]);
  [...before].forEach(([key, { row, item }], index) => {
    const isHeld = row.contains(document.activeElement) || row.contains(opener());
    if (isHeld && !wanted.some(([other]) => other === key)) wanted.splice(index, 0, [key, item, true]);
  });
  const now = new Map();
  for (const [key, item, hasLeft] of wanted) {
    const [row, fresh] = [before.get(key)?.row, draw(item, hasLeft)];
    if (row) update(row, fresh);
    now.set(key, { item, row: row ?? fresh });
  }
  for (const [key, { row }] of before) if (!now.has(key)) row.remove();
  [...now.values()].forEach(({ row }, index) => {
    // Moving the focused row would take its focus away, so the others are moved around it.
    while (row.contains(document.activeElement) && parent.children[index] !== row)
      parent.append(parent.children[index]);
    if (parent.children[index] !== row) parent.insertBefore(row, parent.children[index] ?? null);
  });
  lists.set(parent, now);
}

// The browser gives the focus back to it when the dialog closes.
let lastOpener = null;
const opener = () => (document.querySelector("dialog[open]") ? lastOpener : null);

export function openDialog(dialog) {
  lastOpener = document.activeElement;
  show(dialog.querySelector(".news"));
  dialog.querySelector(".close").onclick = () => dialog.close();
  dialog.showModal();
}
