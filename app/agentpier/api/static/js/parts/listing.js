// Keeps an answer of the server up to date for as long as its page is on show.

import { get } from "../api.js";
import { every, paced } from "../pace.js";
import { on } from "../session.js";

const POLL_MS = 5000;

/**
 * `query()` is asked anew for each `load`. An `answer` never stays on show under another query
 * than its own: if the new one fails, there is only the `error`.
 */
export function listing(path, query, draw, signal, pollMs = POLL_MS) {
  const state = { answer: null, error: null };
  const asked = () => JSON.stringify(query());
  let answered;
  state.load = paced(
    async () => {
      const question = asked();
      const [answer, error] = await get(path, query(), signal).then(
        (answer) => [answer, null],
        (error) => [question === answered && error.status !== 404 ? state.answer : null, error],
      );
      if (signal.aborted || question !== asked()) return;
      answered = question;
      Object.assign(state, { answer, error });
      draw();
    },
    150,
    signal,
  );
  on("gap", state.load, signal);
  every(pollMs, () => document.hidden || state.load(), signal);
  state.load();
  return state;
}
