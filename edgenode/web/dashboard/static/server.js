// Calls the dashboard's server. Every failure becomes a CallFailure, whose message is fit to show.

// The server's bounds. Its first answer replaces these, which are needed to wait for that answer.
export const limits = { answer_s: 5, visible_every_s: 1, hidden_every_s: 20, hidden_answer_s: 25 };

const SLOW_CALL_S = 130;
const SILENT = "The dashboard's server does not answer.";
const GONE = "The dashboard's server cannot be reached: run `edgenode dashboard` again, or reopen your tunnel.";

export class CallFailure extends Error {}

export const address = (name, query = {}) => `/api/${name}?${new URLSearchParams(query)}`;

// Gives the headers and the whole body, which is null if there is nothing to give.
export async function fetchBlob(url, { body, timeoutS = SLOW_CALL_S, signal } = {}) {
  const sending = body !== undefined && {
    method: "POST",
    body,
    headers: { "Content-Type": "application/octet-stream" },
  };
  const signals = [AbortSignal.timeout(1000 * timeoutS), signal].filter(Boolean);
  let response, blob;
  try {
    response = await fetch(url, { ...sending, signal: AbortSignal.any(signals) });
    blob = await response.blob();
  } catch {
    throw new CallFailure(signals[0].aborted ? SILENT : GONE);
  }
  if (response.ok) return { headers: response.headers, blob: response.status === 204 ? null : blob };
  const isExplained = blob.type.startsWith("application/json");
  const reason = isExplained ? JSON.parse(await blob.text()).error : "The dashboard's server failed: see its output.";
  throw Object.assign(new CallFailure(reason), { isRefusal: true });
}

export async function fetchJson(url, options) {
  const { blob } = await fetchBlob(url, options);
  return blob && JSON.parse(await blob.text());
}

export async function setPicture(image, blob) {
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
  await image.decode().catch(() => {});
}
