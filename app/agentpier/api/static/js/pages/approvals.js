// Every tool call that waits for a person.

import { h, show } from "../dom.js";
import { approvalList } from "../parts/approval.js";
import { empty, heading, prose } from "../parts/widgets.js";
import { on, session } from "../session.js";

const NOTHING = "A call waits here when its tool matches a profile's `approve:` patterns.";
const NO_RIGHT = "That takes the admin key, or a key with `can_approve: true`.";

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
