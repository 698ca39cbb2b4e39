// Follows `/events`, and picks up where it left off when the connection breaks.

import { frames, parse, request } from "./api.js";
import { sleep } from "./pace.js";

const RETRY_MS = 1000;

/** Runs until `signal` aborts. No event that follows `onOpen` is missed without notice. */
export async function follow(filters, { onEvent, onOpen, onLost }, signal) {
  const query = { ...filters };
  while (!signal.aborted) {
    try {
      const response = await request("events", { query, signal });
      onOpen?.();
      for await (const { id, data } of frames(response)) {
        query.after = id ?? query.after;
        deliver(onEvent, data);
      }
    } catch (error) {
      if (error.status === 401) return;
    }
    if (!signal.aborted) onLost?.();
    await sleep(RETRY_MS);
  }
}

/** A fault in a page must show in the console, not pass for a broken connection. */
function deliver(onEvent, data) {
  try {
    onEvent(parse(data));
  } catch (error) {
    reportError(error);
  }
}
