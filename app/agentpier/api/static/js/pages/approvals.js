// Every tool call that waits for a person.

import { h, show } from "../dom.js";
import { count } from "../format.js";
import { approvalList } from "../parts/approval.js";
import { button } from "../parts/controls.js";
import { emptyCard, heading, notice, prose } from "../parts/widgets.js";
import { mayApprove, session } from "../session.js";

const LEAD = "Tool calls that wait for a decision. One that gets none in time is denied.";
const NOTHING = [
  "Nothing is waiting",
  "A call waits here when its tool matches a profile's `approve:` patterns.",
];
const NO_MORE = ["Nothing later is waiting", "Earlier calls may be."];
const SETTLED = [
  "It is not waiting",
  "This call has already been decided or has timed out, or it is not this key's to decide.",
];
const NO_RIGHT = [
  "This key cannot approve",
  "That takes the admin key, or a key with `can_approve` or `approves`.",
];

export function approvalsPage(element, { query, signal }) {
  const cursor = query.get("after");
  const [rest, pages] = [h("div.stack"), h("div.spread")];
  const clear = button("Clear settled", () => list.clear(), "clear");
  const list = approvalList({ cursor }, { signal, onDraw });
  clear.disabled = true;
  element.append(heading("Approvals", LEAD, clear), list, rest, pages);

  function onDraw({ page, error, cards }) {
    const shown = cards.filter(({ ending }) => !ending).length;
    const next = page?.next_cursor;
    const isLeftOut = page?.data.some(({ id }) => !cards.some(({ call }) => call.id === id));
    clear.disabled = shown === cards.length;
    show(rest, absence({ page, error, cards }, cursor ? NO_MORE : NOTHING));
    show(
      pages,
      (cursor || next || isLeftOut) && [
        h("span.muted", `${count(shown)} of ${count(page?.total)} waiting, the oldest first`),
        cursor && h("a.button", { href: "#/approvals" }, "Oldest"),
        isLeftOut && button("Clear settled to see more", list.clear),
        next && !isLeftOut && h("a.button", { href: `#/approvals?after=${next}` }, "Next"),
      ],
    );
  }
}

/** Where a webhook's link leads. The call may be far down a long list, so it is read by itself. */
export function approvalPage(element, { id, signal }) {
  const rest = h("div.stack");
  element.append(
    heading("Approval", h("a", { href: "#/approvals" }, "All the calls that wait")),
    approvalList({ id }, { signal, onDraw: (state) => show(rest, absence(state, SETTLED)) }),
    rest,
  );
}

/** Why there is no card, or why those on show may be out of date. */
function absence({ page, error, cards }, usually) {
  const isRefused = (session.rights && !mayApprove()) || error?.status === 403;
  if (error && !isRefused) return notice("warn", "The waiting calls cannot be read", error.message);
  const [title, text] = isRefused ? NO_RIGHT : usually;
  const isEmpty = isRefused || (page && !cards.length);
  return isEmpty && emptyCard("approvals", title, prose(text));
}
