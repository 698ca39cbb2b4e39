// What to say about each kind of step in a run's timeline.

import { costOf } from "../costs.js";
import { h } from "../dom.js";
import { compact, count, duration, joined, plural, target } from "../format.js";
import { causeOf, finishOf, gateOf, sentence, verdictOf, withoutClass } from "../words.js";
import { facts, payload } from "./widgets.js";

const STOPPED = "run_aborted";
const SHORTENED_FOR = {
  window: "It neared the end of the model's window",
  overflow: "The model refused it as too long",
  requested: "The client asked for it",
};
/** The loop's own tools. Each has a name, and the argument that says what it was asked. */
const OWN_TOOLS = {
  "agentpier.search_tools": ["Tool search", "query"],
  "agentpier.run_code": ["Program", "code"],
};

function toolState(step) {
  if (step.type === "agent.tool.rejected") return "rejected";
  if (step.end) return step.error == null ? "done" : "failed";
  if (step.isCutOff) return "cut off";
  return step.children.some((child) => child.kind === "approval" && !child.end)
    ? "waiting"
    : "running";
}

/** Such as `3 seconds`, for a model that is not paid by the token. */
export const unitsOf = ({ units = {} }) =>
  Object.entries(units)
    .map(
      ([unit, amount]) =>
        `${count(amount)} ${amount === 1 ? unit.replace(/((?<=ch)e)?s$/, "") : unit}`,
    )
    .join(", ");

const tokens = ({ input_tokens, output_tokens }) =>
  input_tokens + output_tokens > 0 && `${compact(input_tokens)} in, ${compact(output_tokens)} out`;

const progress = ({ end, message, progress: done, total }) =>
  !end && joined(message, done != null && [done, total].filter((n) => n != null).join(" of "));

const decision = (step) =>
  joined(`${sentence(gateOf(step.gate))}: ${verdictOf(step)}`, step.reason);

/** What a waiting step waits for. */
export function wantOf({ url, message, tool, tool_name }) {
  if (url) return `a visit to a page for ${tool ?? tool_name}`;
  return `${message ? "an answer to" : "approval of"} ${tool ?? tool_name}`;
}

function modelCall(step) {
  const { error, status } = step;
  const used = joined(
    tokens(step),
    unitsOf(step),
    (step.reasoning || step.reasoning_tokens) && "reasoning",
  );
  return {
    name: step.model,
    note: error ? causeOf(error) : step.isCutOff ? "cut off" : used,
    why: step.message && stored(step.message),
    state: error && error !== STOPPED && "failed",
    details: () => [
      facts(
        ["Model", target(step)],
        ["Ending", step.finish_reason && finishOf(step.finish_reason)],
        ["Error code", error && joined(error, status)],
        ["Input tokens", count(step.input_tokens)],
        ["Cached", step.cached_tokens],
        ["Output tokens", count(step.output_tokens)],
        ["Reasoning tokens", step.reasoning_tokens],
        ["Cost", costOf({ ...step, partial: Boolean(error) || step.isEstimated })],
      ),
      payload("Reasoning", step.reasoning),
      payload("Text", step.text),
    ],
  };
}

function toolCall(step) {
  const [ownName, field] = OWN_TOOLS[step.tool] ?? [];
  const asked = typeof step.arguments?.[field] === "string" && step.arguments[field];
  const inner = step.children.filter(({ kind }) => kind === "tool").length;
  const gist = joined(field === "query" && asked, inner > 0 && plural(inner, "call"));
  const state = toolState(step);
  const isAmiss = ["failed", "rejected", "cut off"].includes(state);
  const failure = step.error ?? (state === "rejected" && step.reason);
  return {
    name: ownName ?? step.tool ?? step.tool_name,
    note: step.gate ? `rejected by ${gateOf(step.gate)}` : isAmiss ? state : progress(step) || gist,
    why: failure && withoutClass(stored(failure)),
    state,
    details: () => [
      asked ? payload(sentence(field), asked) : payload("Arguments", step.arguments),
      payload("Result", step.result),
      payload("Error", step.error),
      payload("Rejected", step.reason),
      step.decisions.map((each) => h("p.muted", decision(each))),
      !("arguments" in step) && notStored(),
    ],
  };
}

const KINDS = {
  turn: (step) => ({
    name: `Turn ${step.iteration}`,
    note: step.tool_calls_count > 0 && plural(step.tool_calls_count, "tool call"),
  }),
  model: modelCall,
  retry: (step) => ({
    name: "Retry",
    note: `${causeOf(step.reason)}, so ${target(step)} is next`,
    details: () =>
      facts(
        ["Because", causeOf(step.reason)],
        ["Wait", duration(step.delay_ms)],
        ["Next", target(step)],
      ),
  }),
  tool: toolCall,
  approval: (step) => ({
    name: step.message ? "Question" : "Approval",
    note: step.end ? verdictOf(step) : step.isCutOff ? "never decided" : "waiting",
    details: () => [
      payload("Question", step.message),
      payload("Arguments as asked", step.arguments),
      step.end && h("p.muted", decision(step)),
    ],
  }),
  compaction: (step) => ({
    name: "Compaction",
    note: `${compact(step.tokens_before)} tokens shortened to ${compact(step.tokens_after ?? 0)}`,
    why: step.error && `No summary could be made. ${causeOf(step.error)}.`,
    isInstant: true,
    details: () => [
      facts(
        ["Because", SHORTENED_FOR[step.reason]],
        ["Results set aside", step.results_set_aside],
        ["Results cut", step.results_cut],
        ["Turns summarised", step.turns_summarised],
        ["Messages dropped", step.messages_dropped],
      ),
      payload("Summary", step.summary),
    ],
  }),
  skip: (step) => ({ name: step.toolset, note: "left out", why: step.message, isInstant: true }),
  native: (step) => ({
    name: step.name,
    note: `${step.harness}, native`,
    isInstant: true,
    details: () => payload("Payload", step.payload) || notStored(),
  }),
};

/** An error's message, or why history has none. */
export const stored = (message) =>
  message === "[not stored]"
    ? "History keeps an error's message only with `history: {content: true}`."
    : message;

const notStored = () =>
  h("p.muted", "History keeps payloads only with ", h("code", "history: {content: true}"), ".");

/**
 * A `name` and a short `note`; perhaps a `state`, `why` it failed, and a function that builds
 * `details`.
 */
export const describe = (step) => KINDS[step.kind](step);
