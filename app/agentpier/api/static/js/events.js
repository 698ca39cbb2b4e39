// Follows `/events`, and picks up where it left off when the connection breaks.

import { frames, parse, request } from "./api.js";
import { sleep } from "./pace.js";
import { overSocket } from "./socket.js";

const RETRY_MS = 1000;

/** A hidden tab gives up its stream, which without a WebSocket takes one of six connections. */
export function followWhileVisible(query, listeners, signal) {
  let stream;
  function connect() {
    stream?.abort();
    stream = new AbortController();
    if (!document.hidden) follow(query, listeners, AbortSignal.any([signal, stream.signal]));
  }
  document.addEventListener("visibilitychange", connect, { signal });
  connect();
}

/**
 * Runs until `signal` aborts, and keeps its place in `query.after`.
 * No event that follows `onOpen` is missed without notice.
 */
export async function follow(query, { onEvent, onOpen, onLost }, signal) {
  while (!signal.aborted) {
    try {
      const response = await request("events", { query, signal, via: overSocket });
      onOpen?.();
      for await (const { id, data } of frames(response)) {
        if (signal.aborted) return;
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
