// Figures and times as people read them. What is not known is a dash, and never a zero.

export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share, digits = 0) => (Number.isFinite(share) ? `${(100 * share).toFixed(digits)}%` : "–");

export function amount(value, unit = "") {
  if (!Number.isFinite(value)) return "–";
  return `${value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 2 : value < 10 ? 1 : 0 })} ${unit}`.trim();
}

export function scaled(value, unit) {
  const step = Math.min(4, Math.max(0, Math.floor(Math.log10(value || 1) / 3)));
  return amount(value / 1000 ** step, ["", "k", "M", "G", "T"][step] + unit);
}

export function duration(seconds) {
  if (seconds < 60) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

export const secondsSince = (time) => (Date.now() - new Date(time)) / 1000;

const TIME = new Intl.DateTimeFormat([], { timeStyle: "medium" });
const DATE_AND_TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });

export const dateAndTime = (time) => (isNaN(new Date(time)) ? "time unknown" : DATE_AND_TIME.format(new Date(time)));

// Without the date if that is today's.
export function shortTime(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? TIME.format(date) : dateAndTime(time);
}
