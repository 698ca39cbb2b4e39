// Changes to waiting calls, by approval id. All pages and windows share them, so a call is
// approved as it was last edited, wherever that happens. They are never written to disk.

import { now } from "./api.js";

const drafts = new Map();
const windows = new BroadcastChannel(`agentpier.drafts:${location.pathname}`);

/** Fires `change` when another window has changed a draft. */
export const draftChanges = new EventTarget();

/** Undefined for a call that nobody has changed. */
export const draftOf = (call) => drafts.get(call.id)?.draft;

export function keepDraft(call, draft) {
  for (const [id, { until }] of drafts) if (until < now()) drafts.delete(id);
  const version = (drafts.get(call.id)?.version ?? 0) + 1;
  const entry = { draft, version, until: call.expires_at + 3600 };
  drafts.set(call.id, entry);
  windows.postMessage([[call.id, entry]]);
}

windows.onmessage = ({ data }) => {
  if (data === "hello") return windows.postMessage([...drafts]);
  for (const [id, entry] of data) {
    // Every window answers a new one, and the answers must not disturb an editor that is in use.
    if (!drafts.has(id) || drafts.get(id).version < entry.version) drafts.set(id, entry);
  }
  draftChanges.dispatchEvent(new Event("change"));
};
windows.postMessage("hello");
