// The pass is kept in this origin's storage, which, unlike a cookie, no other port of the host can read.

const KEY = "runner.pass";
const BASE = new URL("../api/", import.meta.url);
const PATIENCE = 120_000;

export const events = new EventTarget();

let inMemory = null;

const pass = () => inMemory ?? sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export const isUnlocked = () => pass() !== null;

export async function unlock(given) {
  const reply = await call("POST", "unlock", given);
  sessionStorage.removeItem(KEY);
  if (reply.keep === "memory") inMemory = reply.pass;
  else (reply.keep === "device" ? localStorage : sessionStorage).setItem(KEY, reply.pass);
  return reply;
}

export function lock({ onlyThisTab = false } = {}) {
  inMemory = null;
  sessionStorage.removeItem(KEY);
  if (!onlyThisTab) localStorage.removeItem(KEY);
  events.dispatchEvent(new Event("locked"));
}

export async function call(method, path, body) {
  const headers = { authorization: `Bearer ${pass()}`, "content-type": "application/json" };
  const request = { method, headers, body: body && JSON.stringify(body), signal: AbortSignal.timeout(PATIENCE) };
  const response = await fetch(new URL(path, BASE), request).catch(() => {
    throw new Error("The runner does not answer. It may have ended.");
  });
  if (response.status === 401 && path !== "unlock") lock();
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new Error(problem.error ?? `The runner answered with status ${response.status}.`);
  }
  if (method !== "GET") events.dispatchEvent(new Event("changed"));
  return response.status === 204 ? null : response.json();
}

export function openView(runId) {
  return new WebSocket(new URL(`runs/${runId}/view`, BASE).href.replace("http", "ws"), ["runner.view.1", pass()]);
}
