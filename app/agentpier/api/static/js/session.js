// What all pages share: the key's rights, the runtime, the waiting calls and one event stream.

import { get, refusals } from "./api.js";
import { followWhileVisible } from "./events.js";
import { every, paced } from "./pace.js";

const POLL_MS = 3000;
const PATIENCE_MS = 5000;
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
  "key.changed",
].join();

export const session = {
  /** `connecting`, `live`, `lost`, or `silent` for a server that is there but does not answer. */
  connection: "connecting",
  /** What `/whoami` says of the key, or null until it has answered. */
  rights: null,
  /** The admin has a `runtime`, and a client key has a `balance`. */
  runtime: null,
  balance: null,
  /** How many calls wait that the key may decide. */
  waiting: 0,
};

const bus = new EventTarget();

/** Whether there is any call that the key could decide. */
export const mayApprove = () => session.rights?.can_approve || session.rights?.approves.length > 0;

/**
 * `change` of the session; `setup`, when the config or the key's rights have changed; each `event`
 * of a run; `keys`, when one has changed; and `gap`, after which everything must be read again.
 */
export function on(name, listener, signal) {
  bus.addEventListener(name, ({ detail }) => listener(detail), { signal });
}

export function startSession() {
  const life = new AbortController();
  refusals.addEventListener("unauthorized", () => life.abort());
  every(
    POLL_MS,
    () => (document.hidden || session.connection !== "lost") && refresh(),
    life.signal,
  );
  refresh();
  followWhileVisible({ types: TYPES }, { onOpen, onLost, onEvent }, life.signal);
}

function onOpen() {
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
  } else if (event.type === "runtime.state") {
    refresh();
  } else if (event.type === "key.changed") {
    emit("keys");
  } else {
    if (event.approval_id) refresh();
    emit("event", event);
  }
}

const refresh = paced(async () => {
  const rights = await askRights();
  // The stream reports a server that is gone, and the next poll tries again.
  if (rights) await Promise.allSettled([readStanding(), countWaiting()]);
}, 250);

const read = (path, query) => get(path, query, null, PATIENCE_MS);

/** A frozen server keeps its stream open, so only a question that it leaves unanswered tells. */
async function askRights() {
  try {
    const rights = await read("whoami");
    const isNew = JSON.stringify(rights) !== JSON.stringify(session.rights);
    const wasSilent = session.connection === "silent";
    update({ rights, ...(wasSilent && { connection: "live" }) });
    if (isNew) emit("setup");
    if (wasSilent) emit("gap");
    return rights;
  } catch (error) {
    const isSilent = error.cause?.name === "TimeoutError" && session.connection !== "lost";
    if (isSilent) update({ connection: "silent" });
    return null;
  }
}

async function readStanding() {
  if (session.rights.is_admin) update({ runtime: await read("runtime"), balance: null });
  else update({ runtime: null, balance: await read("usage/balance") });
}

async function countWaiting() {
  if (!mayApprove()) return update({ waiting: 0 });
  const { total } = await read("approvals", { limit: 1 }).catch((error) => {
    if (error.status !== 503) throw error;
    return { total: 0 }; // A store that is down has no waiting calls.
  });
  update({ waiting: total });
}

function update(changes) {
  Object.assign(session, changes);
  emit("change");
}

function emit(name, detail) {
  bus.dispatchEvent(new CustomEvent(name, { detail }));
}
