// Calls to the gateway. Paths are relative, so the app can be mounted under any prefix.

const KEY_ITEM = `agentpier.key:${location.pathname}`;
const SKEW_SECONDS = 3;
const PATIENCE_MS = 15_000;

let skew = 0;

/** Fires `unauthorized` whenever the server refuses the key that is in use. */
export const refusals = new EventTarget();

export const savedKey = () => sessionStorage.getItem(KEY_ITEM);

export function saveKey(key) {
  if (key) sessionStorage.setItem(KEY_ITEM, key);
  else sessionStorage.removeItem(KEY_ITEM);
}

/** Starts afresh, so that nothing read with one key stays on show under another. */
export function switchKey(key) {
  saveKey(key);
  location.reload();
}

/** The server's time, in Unix seconds. */
export const now = () => Date.now() / 1000 + skew;

/** A successful response, or an error with the server's `message`, `status`, `code` and `param`. */
export async function request(path, options = {}) {
  const { method, query = {}, body, headers, signal, key = savedKey(), via = fetch } = options;
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  const response = await via(search.size ? `${path}?${search}` : path, {
    method: method ?? (body === undefined ? "GET" : "POST"),
    headers: { ...(key && { authorization: `Bearer ${key}` }), ...headers },
    cache: "no-store",
    body: JSON.stringify(body),
    signal,
  }).catch((cause) => {
    const isLate = cause?.name === "TimeoutError";
    throw new Error(`The server ${isLate ? "is not answering" : "cannot be reached"}.`, { cause });
  });
  const offset = (Date.parse(response.headers.get("date")) - Date.now()) / 1000;
  skew = Math.abs(offset) > SKEW_SECONDS ? offset : 0;
  if (response.ok) return response;
  const isRefused = response.status === 401 && key === savedKey();
  if (isRefused) refusals.dispatchEvent(new Event("unauthorized"));
  const envelope = await response.json().catch(() => null);
  const message = envelope?.error?.message ?? `The server answered ${response.status}.`;
  const { code, param } = envelope?.error ?? {};
  throw Object.assign(new Error(message), { status: response.status, code, param });
}

/** It gives up in time, or a frozen replica behind a proxy would hold a page up for an hour. */
export async function get(path, query, signal, patienceMs = PATIENCE_MS) {
  const until = AbortSignal.any([AbortSignal.timeout(patienceMs), signal].filter(Boolean));
  return parse(await (await request(path, { query, signal: until })).text());
}

/** Null for what is not there. */
export const find = (path, signal) =>
  get(path, {}, signal).catch((error) => {
    if (error.status !== 404) throw error;
    return null;
  });

/** The answer to a request that changes something. */
export async function send(method, path, body, query) {
  return parse(await (await request(path, { method, body, query })).text());
}

/** `JSON.parse` would round a 64-bit id, and a tool would be approved for another record. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return isRounded && context ? JSON.rawJSON(context.source) : value;
  });
}

/** The `{id, data}` of each server-sent event. EventSource can neither POST nor send a key. */
export async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  let id;
  for (let read; !(read = await reader.read()).done;) {
    const lines = read.value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    for (const line of lines) {
      if (line.startsWith("id: ")) id = line.slice(4);
      else if (line.startsWith("data: ")) yield { id, data: line.slice(6) };
    }
  }
}
