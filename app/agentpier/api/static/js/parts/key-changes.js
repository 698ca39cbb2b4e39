// The record of who changed which key.

import { h, show } from "../dom.js";
import { joined, moment } from "../format.js";
import { on } from "../session.js";
import { pager } from "./controls.js";
import { inWords, labelOf } from "./key-form.js";
import { listing } from "./listing.js";
import { card, notice } from "./widgets.js";

const PAGE = 20;
const POLL_MS = 60_000;

/** For the key of that name, or with none for all keys. */
export function keyChanges(name, signal) {
  const element = h("div.stack");
  const cursors = [];
  const query = () => ({ name, limit: PAGE, cursor: cursors.at(-1) });
  const changes = listing("key-changes", query, draw, signal, POLL_MS);

  function draw() {
    const { answer, error, load } = changes;
    show(
      element,
      error && error.status !== 403 && notice("bad", "The changes cannot be read", error.message),
      answer?.data.length > 0 &&
        card("Changes", "Kept for 400 days", h("ul.list.changes", answer.data.map(change))),
      pager(cursors, answer?.next_cursor, load, ["Newer", "Older"]),
    );
  }

  on("keys", changes.load, signal);
  return element;
}

function change({ time, action, id, by, actor, address, before, after }) {
  const side = (values, name) => (values[name] == null ? "default" : inWords(name, values[name]));
  const difference = (name) =>
    action === "updated"
      ? `${labelOf(name)}: ${side(before, name)} → ${side(after, name)}`
      : `${labelOf(name)}: ${side(after, name)}`;
  const names = action === "revoked" ? [] : Object.keys({ ...before, ...after });
  const who = [actor ? `${actor} (${by})` : by, address && ` from ${address}`];
  return h(
    "li",
    h("div.spread", h("span", h("b", id), ` was ${action} by `, who), h("time", moment(time))),
    h("p.muted", joined(...names.map(difference))),
  );
}
