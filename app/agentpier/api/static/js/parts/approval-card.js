// One call, question or sign-in that waits for a person.

import { get, now, send } from "../api.js";
import { h, show } from "../dom.js";
import { draftOf, keepDraft } from "../drafts.js";
import { duration, joined, json } from "../format.js";
import { session } from "../session.js";
import {
  argumentsEditor,
  argumentsView,
  putTogether,
  spelledOut,
  takeApart,
  writtenText,
} from "./call-arguments.js";
import { button } from "./controls.js";
import { questionForm } from "./question-form.js";
import { badge, outsideLink, prose } from "./widgets.js";

/** About how long it takes to see that something has changed under the pointer. */
const STEADY_MS = 600;
const WORDS = {
  call: { title: "Approval for", yes: "Approve", no: "Deny", did: "Approved", didNot: "Denied" },
  question: {
    title: "Question from",
    yes: "Answer",
    no: "Decline",
    did: "Answered",
    didNot: "Declined",
  },
  sign_in: { title: "Sign-in for", no: "Deny", didNot: "Denied" },
};

/** A card is built once, so that no update touches what is being typed. */
export class ApprovalCard {
  /** Null while it waits. Then an `agent.gate.decision`, or as much of one as is known. */
  ending = null;
  #refusal;
  #file;
  #drawn;
  #isSending = false;
  #place;
  #steadying;

  /** After a decision the focus goes to `home`, or else stays on the card. */
  constructor(call, home) {
    const words = WORDS[call.kind ?? "call"];
    Object.assign(this, { call, home, words });
    this.state = h("span.aside");
    this.content = h("fieldset.stack");
    this.problem = h("p.problem", { role: "alert" });
    this.outcome = h("p.outcome", { role: "status" });
    this.reason = h("input", {
      "aria-label": "Reason",
      placeholder: "Reason (optional)",
      maxlength: 2000,
    });
    this.edit = !call.kind && button("Edit", () => this.#toggleEditing());
    this.discard = button("Discard changes", () => this.#toggleEditing(), "discard");
    this.choices = [
      button(words.no, (click) => this.#decide(click, "deny"), "danger"),
      words.yes &&
        button(call.url ? "Done" : words.yes, (click) => this.#decide(click, "approve"), "primary"),
    ].filter(Boolean);
    this.controls = h("fieldset.actions", this.reason, this.edit, this.choices);
    this.form = h(
      "form.body",
      { onsubmit: (event) => event.preventDefault() },
      call.message && h("p.message", spelledOut(call.message)),
      call.url &&
        h(
          "p.address",
          call.kind === "sign_in" ? "Sign in at " : "Visit, if you trust it: ",
          outsideLink(call.url, spelledOut(call.url)),
        ),
      this.content,
      this.problem,
      this.outcome,
      this.controls,
    );
    this.element = h(
      "section.card.approval",
      { key: call.id, tabindex: -1, "aria-label": `${words.title} ${call.tool}` },
      h(
        "header",
        h("h2", call.kind && `${words.title} `, h("code", call.tool)),
        origin(call),
        this.state,
      ),
      this.form,
    );
    this.#drawContent();
    if (writtenText(call)) this.#readFile();
  }

  /** Takes note of a decision, if it is about this call. */
  hear(event) {
    const { id, run_id, tool_call_id, created_at } = this.call;
    if (event.approval_id === id) return this.end(event);
    const isSameCall = event.run_id === run_id && event.tool_call_id === tool_call_id;
    const isRefusal = event.outcome === "denied" && !event.approval_id && event.time > created_at;
    // The rules are checked once more after an approval, and an edit can fail them.
    if (isSameCall && isRefusal) this.#refusal ??= event;
  }

  /** The card keeps its height, or the next call's buttons would slide under the pointer. */
  end(ending = {}) {
    if (!this.ending) {
      if (this.form.contains(document.activeElement))
        (this.home ?? this.element).focus({ preventScroll: true });
      this.element.style.minHeight = `${this.element.getBoundingClientRect().height}px`;
      this.element.classList.add("settled");
      this.controls.remove();
      this.discard.remove();
      show(this.problem);
    }
    this.ending = { ...this.ending, ...ending };
    this.update();
  }

  update() {
    if (draftOf(this.call) !== this.#drawn) this.#drawContent();
    if (!this.ending) {
      const left = Math.max(Math.round(this.call.expires_at - now()), 1);
      return show(this.state, `Expires in ${duration(left * 1000)}`, badge("waiting"));
    }
    const [state, tone, verdict] = this.#verdict();
    const unused = this.#drawn && !this.#drawn.wasSent && "Your changes were not used.";
    show(this.state, badge(state, tone));
    show(this.outcome, prose([verdict, unused].filter(Boolean).join(" ")));
    for (const box of this.content.querySelectorAll("textarea")) box.readOnly = true;
    this.content.disabled = Boolean(this.call.kind);
  }

  /** Buttons that have just appeared or moved take no click, which was aimed at something else. */
  watchPlace() {
    let place = 0;
    for (let node = this.choices[0]; node; node = node.offsetParent) place += node.offsetTop;
    if (place !== this.#place) this.steady();
    this.#place = place;
  }

  steady() {
    const mark = (value) => this.choices.forEach((choice) => (choice.ariaDisabled = value));
    mark("true");
    clearTimeout(this.#steadying);
    this.#steadying = setTimeout(mark, STEADY_MS, null);
  }

  #verdict() {
    const { outcome, settled_by: by, reason } = this.ending;
    const { did, didNot } = this.words;
    const told = (what) => `${what}${by ? ` by ${by}` : ""}${reason ? `: ${reason}` : "."}`;
    if (this.#refusal)
      return ["refused", "bad", `It was approved, but did not run. ${this.#refusal.reason}`];
    if (by === "timeout" || (!outcome && this.call.expires_at <= now()))
      return ["expired", null, "Nobody decided in time."];
    if (by === "disconnect") return ["withdrawn", null, "Its run ended before anyone decided."];
    if (!outcome) return ["no longer waiting", null, "It has been decided, or its run has ended."];
    if (outcome === "denied") return [didNot.toLowerCase(), "bad", told(didNot)];
    if (outcome === "allowed") return [did.toLowerCase(), "good", told(did)];
    const asAsked = this.#drawn?.wasSent ? "" : " Those changes are not shown here.";
    return ["edited", null, told("Approved with changes") + asAsked];
  }

  #drawContent() {
    const { call } = this;
    const draft = (this.#drawn = draftOf(call));
    const keep = (changed) => keepDraft(call, (this.#drawn = changed));
    if (call.kind === "sign_in") return;
    let parts;
    if (call.kind === "question")
      parts = questionForm(call.parameters, draft?.values ?? call.arguments, (values) =>
        keep({ values }),
      );
    else if (draft && !draft.wasSent)
      parts = [!this.ending && this.discard, argumentsEditor(draft, keep)];
    else parts = argumentsView(call, draft ?? takeApart(call), !draft && this.#file);
    this.content.replaceChildren(...h("div", parts).childNodes);
    if (this.edit) this.edit.hidden = Boolean(draft);
    this.steady();
  }

  async #readFile() {
    const file = await get(`approvals/${this.call.id}/file`).catch(() => null);
    this.#file = file && { ...file, readAt: now() };
    if (!this.#drawn && !this.ending) this.#drawContent();
  }

  #toggleEditing() {
    keepDraft(this.call, this.#drawn ? undefined : takeApart(this.call));
    show(this.problem);
    this.update();
    (this.content.querySelector("textarea") ?? this.edit).focus();
  }

  /** What is on show is what is sent. Undefined leaves the call's own arguments as they are. */
  #changes() {
    if (!this.#drawn || this.call.kind) return this.#drawn?.values;
    const edited = putTogether(this.#drawn);
    return json(edited) === json(this.call.arguments) ? undefined : edited;
  }

  async #decide(click, decision) {
    const isAimed = click.detail > 0;
    this.watchPlace();
    if (click.detail > 1 || (isAimed && click.currentTarget.ariaDisabled) || this.#isSending)
      return;
    const isApproved = decision === "approve";
    if (isApproved && !this.form.reportValidity()) return;
    this.#isSending = true;
    try {
      const [draft, changes] = [this.#drawn, isApproved ? this.#changes() : undefined];
      const reason = this.reason.value || undefined;
      await send("POST", `approvals/${this.call.id}`, { decision, reason, arguments: changes });
      if (draft && isApproved) keepDraft(this.call, changes && { ...draft, wasSent: true });
      const allowed = changes && !this.call.kind ? "edited" : "allowed";
      this.end({ outcome: isApproved ? allowed : "denied", reason, ...this.ending });
    } catch (error) {
      const isTypo = error instanceof SyntaxError;
      if ([404, 409].includes(error.status)) this.end();
      show(this.problem, isTypo && "The arguments are not valid JSON. ", prose(error.message));
    } finally {
      this.#isSending = false;
    }
  }
}

/** An approver may decide another key's call, but may not open its run. */
function origin({ run_id, key, profile }) {
  const text = joined(`Run by ${key}`, profile);
  const mayOpen = session.rights.is_admin || session.rights.key === key;
  return mayOpen ? h("a.muted", { href: `#/runs/${run_id}` }, text) : h("span.muted", text);
}
