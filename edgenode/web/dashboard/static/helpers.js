// Helpers that build elements, format figures and call the server.
// Strings only ever become text nodes, so a label or a name cannot be markup.

export const byId = (id) => document.getElementById(id);

export function element(description, ...children) {
  const [tag, ...classes] = description.split(".");
  const made = document.createElement(tag || "div");
  made.classList.add(...classes);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

export function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export const withProperties = Object.assign;
export const titled = (made, title) => Object.assign(made, { title });
export const badge = (text, tone) => element(`span.badge.${tone}`, text);
export const statistic = (name, value) => element("", element("dt", name), element("dd", value));

export function meter(share, tone = "good") {
  const fill = element(`i.${tone}`);
  fill.style.width = `${100 * Math.min(1, Math.max(0, share))}%`;
  return element("span.meter", fill);
}

// Keeps the elements whose data is unchanged, so that an open row or a selection outlasts a refresh.
const shown = new WeakMap();
export function showList(parent, items, draw, whenEmpty) {
  const before = shown.get(parent) ?? new Map();
  const now = new Map();
  for (const item of items) {
    const key = JSON.stringify(item);
    now.set(key, before.get(key) ?? draw(item));
  }
  if (!items.length && whenEmpty) now.set("", before.get("") ?? element("p.empty", whenEmpty));
  shown.set(parent, now);
  const wanted = [...now.values()];
  for (const child of [...parent.children]) if (!wanted.includes(child)) child.remove();
  wanted.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

export const counted = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share, digits = 0) => (Number.isFinite(share) ? `${(100 * share).toFixed(digits)}%` : "–");

export function amount(value, unit = "") {
  if (!Number.isFinite(value)) return "–";
  return `${value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 2 : value < 10 ? 1 : 0 })} ${unit}`.trim();
}

export function scaled(value, unit) {
  const step = Math.min(4, Math.max(0, Math.floor(Math.log10(value || 1) / 3)));
  return amount(value / 1000 ** step, ["", "k", "M", "G", "T"][step] + unit);
}

export async function call(path, photo) {
  const request = photo && { method: "POST", body: photo, headers: { "Content-Type": "application/octet-stream" } };
  const response = await fetch(path, request).catch(() => {
    throw new Error("The dashboard does not answer: run `edgenode dashboard` again.");
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}
