// Every tool call that waits for a person.

import { get } from "../api.js";
import { h, show } from "../dom.js";
import { approvalList } from "../parts/approval.js";
import { empty, heading, prose } from "../parts/widgets.js";
import { on, session } from "../session.js";

const NOTHING = "A call waits here when its tool matches a profile's `approve:` patterns.";
const NO_RIGHT = "That takes the admin key, or a key with `can_approve` or `approves`.";

export function approvalsPage(element, { signal }) {
  const rest = h("div");
  element.append(
    heading(
      "Approvals",
      "Tool calls that wait for a decision. One that gets none in time is denied.",
    ),
    approvalList(() => true, { signal }),
    rest,
  );

  function draw() {
    const [title, text] = session.approvals
      ? ["Nothing is waiting", NOTHING]
      : ["This key cannot approve", NO_RIGHT];
    show(
      rest,
      !session.approvals?.length && h("section.card", empty("approvals", title, prose(text))),
    );
  }

  on("change", draw, signal);
  draw();
}

/** Where a webhook's link leads. The call may be far down a long list, so it is read by itself. */
export function approvalPage(element, { id, signal }) {
  let calls = [];
  let cards;
  let refusal;
  element.append(heading("Approval", h("a", { href: "#/approvals" }, "All the calls that wait")));

  async function load() {
    if (refusal) return;
    try {
      calls = [await get(`approvals/${id}`)];
      cards ??= element.appendChild(approvalList(() => true, { signal, calls: () => calls }));
    } catch (error) {
      if (![403, 404].includes(error.status)) return; // The next change tries again.
      calls = [];
      const title = error.status === 403 ? "This key cannot approve" : "It is not waiting";
      refusal ??= element.appendChild(
        h("section.card", empty("approvals", title, prose(error.message))),
      );
    }
  }

  on("change", load, signal);
  load();
}
