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
  const entry = { draft, until: call.expires_at + 3600 };
  drafts.set(call.id, entry);
  windows.postMessage([[call.id, entry]]);
}

windows.onmessage = ({ data }) => {
  if (data === "hello") return windows.postMessage([...drafts]);
  for (const [id, entry] of data) drafts.set(id, entry);
  draftChanges.dispatchEvent(new Event("change"));
};
windows.postMessage("hello");
