// A list of the calls that wait for a person. Nothing in it moves unless its reader asks: a call
// that has ended keeps its place, and new ones come at the end.

import { find, get } from "../api.js";
import { h } from "../dom.js";
import { draftChanges } from "../drafts.js";
import { every, paced } from "../pace.js";
import { mayApprove, on, session } from "../session.js";
import { ApprovalCard } from "./approval-card.js";

const PAGE_CALLS = 25;
const MAX_CARDS = 4 * PAGE_CALLS;

/**
 * An element that lists the first page of `GET /approvals?query`, or the one call of `query.id`,
 * until `signal` aborts. `onDraw` gets the `page`, its `error` and the `cards`. The element has
 * `clear()`, which takes away the calls that have ended, and `steady()`, for when it is scrolled.
 */
export function approvalList(query, { signal, home, onDraw }) {
  const element = h("div.stack.approvals");
  const cards = new Map();
  const all = () => [...cards.values()];
  const sizes = new ResizeObserver(() => all().forEach((card) => card.watchPlace()));
  let page;
  let error;

  const load = paced(
    async () => {
      if (!session.rights) return;
      try {
        [page, error] = [await read(query, signal), null];
      } catch (failure) {
        // Calls that cannot be read may still be waiting.
        error = failure;
        return draw();
      }
      const waiting = new Set(page.data.map(({ id }) => id));
      // A call from another replica can push the last ones onto the next page.
      const end = page.next_cursor ? page.data.at(-1).created_at : Infinity;
      for (const card of all())
        if (!waiting.has(card.call.id) && card.call.created_at < end) card.end();
      for (const call of page.data) {
        const known = cards.get(call.id);
        // A call comes back if its replica was only slow to answer.
        if (known ? known.ending && !known.ending.outcome : cards.size < MAX_CARDS) add(call);
      }
      draw();
    },
    200,
    signal,
  );

  function add(call) {
    const card = new ApprovalCard(call, home);
    if (cards.has(call.id)) cards.get(call.id).element.replaceWith(card.element);
    else element.append(card.element);
    cards.set(call.id, card);
    for (const each of [card.element, element.parentElement]) if (each) sizes.observe(each);
  }

  function draw() {
    if (signal.aborted) return;
    for (const card of all()) card.update();
    for (const card of all()) card.watchPlace();
    onDraw?.({ page, error, cards: all() });
  }

  function hear(event) {
    if (event.type !== "agent.gate.decision") return;
    for (const card of all()) card.hear(event);
    if (cards.size) draw();
  }

  element.steady = () => all().forEach((card) => card.steady());
  element.clear = () => {
    for (const card of all().filter(({ ending }) => ending)) {
      cards.delete(card.call.id);
      sizes.unobserve(card.element);
      card.element.remove();
    }
    draw();
    load();
  };

  on("change", load, signal);
  on("event", hear, signal);
  every(1000, draw, signal);
  draftChanges.addEventListener("change", draw, { signal });
  signal.addEventListener("abort", () => {
    sizes.disconnect();
    for (const card of all()) card.end();
  });
  load();
  return element;
}

async function read({ id, ...query }, signal) {
  if (!mayApprove()) return { data: [], total: 0 };
  if (!id) return get("approvals", { ...query, limit: PAGE_CALLS }, signal);
  const call = await find(`approvals/${id}`, signal);
  return { data: call ? [call] : [] };
}
