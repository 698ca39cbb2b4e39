// What all pages share: the key's rights, the runtime, the waiting calls and one event stream.

import { get, refusals } from "./api.js";
import { followWhileVisible } from "./events.js";
import { every, paced } from "./pace.js";

const POLL_MS = 5000;
// Chunks are most of the traffic, and only a page that shows one run needs them.
const TYPES = [
  "agent.conversation.*",
  "agent.llm.end",
  "agent.message.complete",
  "agent.message.cancel",
  "agent.error",
  "agent.input.request",
  "agent.gate.decision",
  "runtime.state",
].join();

export const session = {
  /** `connecting`, `live` or `lost`. */
  connection: "connecting",
  /** The admin has a `runtime`, and a client key has a `balance`. */
  runtime: null,
  balance: null,
  /** Null for a key that may not approve. */
  approvals: [],
  /** How many wait in all. `approvals` has only the oldest. */
  waiting: 0,
};

const bus = new EventTarget();
const forbidden = new Set();

/** `change` of the session; each `event`; and `gap`, after which history must be read again. */
export function on(name, listener, signal) {
  bus.addEventListener(name, ({ detail }) => listener(detail), { signal });
}

export function startSession() {
  const life = new AbortController();
  refusals.addEventListener("unauthorized", () => life.abort());
  every(
    POLL_MS,
    () => (document.hidden || session.connection === "live") && refresh(),
    life.signal,
  );
  followWhileVisible({ types: TYPES }, { onOpen, onLost, onEvent }, life.signal);
}

function onOpen() {
  forbidden.clear();
  update({ connection: "live" });
  refresh();
  emit("gap");
}

function onLost() {
  update({ connection: "lost" });
}

function onEvent(event) {
  if (event.type === "events.dropped") {
    refresh();
    emit("gap");
  } else if (event.type === "runtime.state" || event.approval_id) {
    refresh();
  } else {
    emit("event", event);
  }
}

const refresh = paced(async () => {
  try {
    const [runtime, waiting] = await Promise.all([ifAllowed("runtime"), ifAllowed("approvals")]);
    update({ runtime, approvals: waiting?.data ?? null, waiting: waiting?.total ?? 0 });
    update({ balance: runtime ? null : await get("usage/balance") });
  } catch {
    // The stream reports a server that is gone, and the next poll tries again.
  }
}, 250);

async function ifAllowed(path) {
  try {
    return forbidden.has(path) ? null : await get(path);
  } catch (error) {
    // A store that is down has no waiting calls, and must not hide the runtime that says so.
    if (error.status === 503 && path === "approvals") return { data: [] };
    if (error.status !== 403) throw error;
    forbidden.add(path);
    return null;
  }
}

function update(changes) {
  Object.assign(session, changes);
  emit("change");
}

function emit(name, detail) {
  bus.dispatchEvent(new CustomEvent(name, { detail }));
}
