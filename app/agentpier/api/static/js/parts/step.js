// What to say about each kind of step in a run's timeline.

import { h } from "../dom.js";
import { compact, count, joined, money, plural } from "../format.js";
import { facts, payload, target } from "./widgets.js";

function toolState(step) {
  if (step.type === "agent.tool.rejected") return "rejected";
  if (step.end) return step.error == null ? "done" : "failed";
  return step.children.some((child) => child.kind === "approval" && !child.end)
    ? "waiting"
    : "running";
}

const tokens = ({ input_tokens, output_tokens }) =>
  input_tokens != null && `${compact(input_tokens)} in, ${compact(output_tokens)} out`;

const progress = ({ end, message, progress: done, total }) =>
  !end && joined(message, done != null && [done, total].filter((n) => n != null).join(" of "));

const decision = ({ gate, outcome, settled_by, reason }) =>
  joined(`${gate}: ${outcome} by ${settled_by}`, reason);

const KINDS = {
  turn: (step) => ({
    name: `Turn ${step.iteration}`,
    note: step.tool_calls_count > 0 && plural(step.tool_calls_count, "tool call"),
  }),
  model: (step) => ({
    name: step.model,
    note:
      step.error ?? joined(tokens(step), (step.reasoning || step.reasoning_tokens) && "reasoning"),
    state: step.error && "failed",
    details: () => [
      facts(
        ["Model", target(step)],
        ["Finish reason", step.finish_reason],
        ["Error", step.error],
        ["Input tokens", count(step.input_tokens)],
        ["Cached", step.cached_tokens],
        ["Output tokens", count(step.output_tokens)],
        ["Reasoning tokens", step.reasoning_tokens],
        ["Cost", money(step.cost_usd)],
      ),
      payload("Reasoning", step.reasoning),
      payload("Text", step.text),
    ],
  }),
  retry: (step) => ({
    name: "Retry",
    note: `${step.reason}, next ${step.model}`,
    details: () => facts(["After", step.reason], ["Next", target(step)]),
  }),
  tool: (step) => ({
    name: step.tool ?? step.tool_name,
    note: step.gate ? `rejected by ${step.gate}` : step.error != null ? "failed" : progress(step),
    state: toolState(step),
    details: () => [
      payload("Arguments", step.arguments),
      payload("Result", step.result),
      payload("Error", step.error),
      payload("Rejected", step.reason),
      step.decisions.map((each) => h("p.muted", decision(each))),
      !("arguments" in step) && notStored(),
    ],
  }),
  approval: (step) => ({
    name: "Approval",
    note: step.end ? `${step.outcome} by ${step.settled_by}` : "waiting",
    details: () => [
      payload("Arguments as asked", step.arguments),
      step.end && h("p.muted", decision(step)),
    ],
  }),
  native: (step) => ({
    name: step.name,
    note: `${step.harness}, native`,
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

/** A `name`, a short `note`, perhaps a `state`, and perhaps a function that builds `details`. */
export const describe = (step) => KINDS[step.kind](step);
