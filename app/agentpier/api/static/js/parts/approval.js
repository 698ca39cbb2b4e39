// Cards for the calls that wait for a person. A card is built once, so no update touches its form.

import { now, parse, request } from "../api.js";
import { h, show } from "../dom.js";
import { json } from "../format.js";
import { every } from "../pace.js";
import { on, session } from "../session.js";
import { badge, payload } from "./widgets.js";

/** Edited arguments by approval id, so that a look at another page loses nothing. */
const drafts = new Map();

/**
 * An element that lists the waiting calls which pass `isWanted`, until `signal` aborts.
 * After a decision the focus goes to `home`, or else stays on the card. `calls` gives those to
 * choose from.
 */
export function approvalList(isWanted, { signal, home, calls = () => session.approvals }) {
  const element = h("div.approvals");
  const cards = new Map();

  function draw() {
    const waiting = new Map(calls()?.filter(isWanted).map((call) => [call.id, call]));
    for (const [id, call] of waiting) if (!cards.has(id)) cards.set(id, approvalCard(call, home));
    for (const [id, card] of cards) {
      const isInUse = drafts.has(id) || card.element.contains(document.activeElement);
      if (waiting.has(id) || isInUse) card.update(waiting.has(id));
      else cards.delete(id);
    }
    show(
      element,
      [...cards.values()].map((card) => card.element),
    );
  }

  on("change", draw, signal);
  every(1000, draw, signal);
  draw();
  return element;
}

/** A file to be written is one JSON string, which is unreadable until it breaks at each `\n`. */
const inLines = (text) => text.replace(/\\./g, (escape) => (escape === "\\n" ? "\\n\n" : escape));

function approvalCard(call, home) {
  const original = json(call.arguments);
  const state = h("span.aside");
  const problem = h("p.problem", { role: "alert" });
  const reason = h("input", {
    "aria-label": "Reason",
    placeholder: "Reason (optional)",
    maxlength: 2000,
  });
  const editor = h(
    "textarea.code",
    {
      "aria-label": "Arguments",
      spellcheck: "false",
      rows: Math.min(original.split("\n").length + 1, 16),
      oninput: () => drafts.set(call.id, editor.value),
    },
    drafts.get(call.id) ?? original,
  );
  const shown = drafts.has(call.id) ? editor : payload("Arguments", inLines(original));
  const edit = h("button.button", { hidden: shown === editor, onclick: startEditing }, "Edit");
  const controls = h(
    "fieldset.actions",
    reason,
    edit,
    h("button.button.danger", { onclick: (click) => decide(click, "deny") }, "Deny"),
    h("button.button.primary", { onclick: (click) => decide(click, "approve") }, "Approve"),
  );
  const body = h("div.body", shown, problem, controls);
  const element = h(
    "section.card.approval",
    { key: call.id, tabindex: -1, "aria-label": `Approval for ${call.tool}` },
    h(
      "header",
      h("h2", h("code", call.tool)),
      h("a.muted", { href: `#/runs/${call.run_id}` }, `Run by ${call.key}`),
      state,
    ),
    body,
  );
  let verdict = null;
  let isSending = false;

  function startEditing() {
    shown.replaceWith(editor);
    editor.focus();
    edit.hidden = true;
  }

  function editedArguments() {
    if (editor.value === original) return undefined;
    const edited = parse(editor.value);
    if (!editor.value.trimStart().startsWith("{"))
      throw new SyntaxError("They must be one object, in braces.");
    return edited;
  }

  async function decide(click, decision) {
    // The second half of a double click could land on the next call, as it moves up.
    if (click.detail > 1 || isSending) return;
    isSending = true;
    try {
      const edited = decision === "approve" ? editedArguments() : undefined;
      const answer = { decision, reason: reason.value || undefined, arguments: edited };
      await request(`approvals/${call.id}`, { body: answer });
      verdict = decision === "deny" ? "denied" : edited ? "edited" : "allowed";
      drafts.delete(call.id);
      if (body.contains(document.activeElement)) (home ?? element).focus({ preventScroll: true });
      body.remove();
      update(false);
    } catch (error) {
      const isTypo = error instanceof SyntaxError;
      show(problem, isTypo && "The arguments are not valid JSON. ", error.message);
    } finally {
      isSending = false;
    }
  }

  function update(isWaiting) {
    const left = Math.max(Math.round(call.expires_at - now()), 0);
    const clock = `${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")}`;
    element.classList.toggle("settled", Boolean(verdict) || !isWaiting);
    if (verdict) show(state, badge(verdict));
    else if (isWaiting) show(state, `Expires in ${clock}`, badge("waiting"));
    else show(state, "No longer waiting", h("button.button", { onclick: dismiss }, "Dismiss"));
  }

  function dismiss() {
    drafts.delete(call.id);
    element.remove();
    document.querySelector("main").focus({ preventScroll: true });
  }

  return { element, update };
}
