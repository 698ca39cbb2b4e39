// What a run's page says around its timeline.

import { costOf, marksIn } from "../costs.js";
import { h } from "../dom.js";
import { count, duration, joined, target, when } from "../format.js";
import { causeOf, finishOf, sentence } from "../words.js";
import { elapsed } from "./run-table.js";
import { stored, unitsOf, wantOf } from "./step.js";
import { card, facts, notice, payload, prose } from "./widgets.js";

const INTERRUPTED =
  "The server died while this run was under way, so its client got no more of the answer. " +
  "A tool that had started may have done its work. The cost is that of the calls that finished.";

export const waitsOf = ({ outcome }, steps) =>
  steps.filter(({ kind, end }) => kind === "approval" && !end && outcome === "running");

/** How it ended if it did not end well, or what it waits for. */
export function notices(run, { events, steps }) {
  const last = (wanted) => events.findLast(({ type }) => type === wanted);
  const [failure, cancel] = [last("agent.error"), last("agent.message.cancel")];
  const waits = waitsOf(run, steps).map(
    (step) => `${sentence(wantOf(step))}, until ${when(step.expires_at)} at the latest.`,
  );
  return [
    run.outcome === "error" &&
      notice("bad", causeOf(run.error_code), stored(failure?.message ?? "History has no more.")),
    run.outcome === "cancelled" &&
      notice("warn", "Cancelled", cancel?.reason ?? "History does not say by whom."),
    run.outcome === "interrupted" && notice("bad", "Interrupted", INTERRUPTED),
    waits.length > 0 && notice("warn", "Waiting for a person", waits.join("\n")),
    run.truncated &&
      notice("warn", "Parts are missing", "The run was too large for history to keep whole."),
  ];
}

export function figures(run, steps) {
  const tokens = (amount) => `${run.partial && amount ? "≈ " : ""}${count(amount)}`;
  const isChat = !run.operation;
  const hasTokens = isChat || run.input_tokens + run.output_tokens > 0;
  const price = costOf(run);
  const marks = marksIn([price]);
  return h(
    "section.card.body.figures",
    facts(
      ["Duration", duration(elapsed(run))],
      ["First token", isChat ? duration(run.first_token_ms) : null],
      ["Turns", isChat ? count(run.iterations) : null],
      ["Amount", joined(...steps.map(unitsOf)) || null],
      ["Input tokens", hasTokens ? tokens(run.input_tokens) : null],
      ["Output tokens", hasTokens ? tokens(run.output_tokens) : null],
      [run.outcome === "running" ? "Cost so far" : "Cost", run.operation === "mcp" ? null : price],
    ),
    marks && h("p.note", marks),
  );
}

export function detailsCard(run, start) {
  const others = (name, text = run[name]) =>
    run[name] && h("a", { href: `#/runs?${new URLSearchParams({ [name]: run[name] })}` }, text);
  const served = target({ provider: run.provider, model: run.served_model });
  const details = facts(
    [run.outcome === "error" ? "Last tried" : "Served by", others("served_model", served)],
    ["Because", start?.reason ? prose(start.reason) : null],
    ["Ending", run.finish_reason && finishOf(run.finish_reason)],
    ["Error code", run.outcome === "error" ? h("code", run.error_code) : null],
    ["Key", others("key")],
    ["User", others("user")],
    ["Conversation", run.conversation_id],
    ["Run", h("code", run.id)],
    ["Trace", h("code", run.trace_id)],
  );
  return card("Details", null, h("div.body", details));
}

/** `answer` is null if it is not kept. */
export function answerCard(answer, isRunning) {
  const { text, reasoning, tool_calls = [] } = answer ?? {};
  const none = isRunning ? "Nothing has been written yet." : "It wrote no text.";
  return card(
    isRunning ? "Answer so far" : "Answer",
    null,
    h(
      "div.body",
      payload("Reasoning", reasoning || null),
      text
        ? h("p.answer", text)
        : h("p.muted", answer ? none : "It is not kept: it has expired, or was not to be stored."),
      tool_calls.map((call) => payload(`Call for the client: ${call.name}`, call.arguments)),
    ),
  );
}

export function conversationCard(messages) {
  const textOf = (block) =>
    block.text ?? block.content?.map(textOf).join("\n") ?? block.arguments ?? `(${block.type})`;
  const blocks = messages.flatMap(({ role, content }) =>
    content.map((block) =>
      payload(joined(role, block.type !== "text" && block.type, block.name), textOf(block)),
    ),
  );
  return card("Conversation", null, h("div.body", blocks));
}
