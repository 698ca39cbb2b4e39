// One answer in the playground. Its text is the completion's stream, as any client gets it;
// reasoning and tool calls come from the events of the trace that the request names.

import { frames, request } from "../api.js";
import { h, show } from "../dom.js";
import { follow } from "../events.js";
import { compact, duration, joined, money } from "../format.js";
import { paced, sleep } from "../pace.js";
import { session } from "../session.js";
import { Timeline } from "../timeline.js";
import { icon } from "./icons.js";
import { describe } from "./step.js";
import { badge, notice } from "./widgets.js";

const LAST_EVENTS_MS = 2000;

const randomHex = (bytes) =>
  Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) =>
    byte.toString(16).padStart(2, "0"),
  ).join("");

export const newConversation = () => ({
  id: `playground-${randomHex(8)}`,
  messages: [],
  runs: new Set(),
});

/** Fills `element` as the answer arrives, until `signal` stops it. Resolves with its text. */
export async function exchange(element, { model, messages, conversation, signal }) {
  const answer = { model, text: "", timeline: new Timeline(), isOver: false };
  const [steps, words] = [h("div.steps"), h("div.words")];
  const listening = new AbortController();
  const draw = paced(() => {
    show(
      steps,
      answer.timeline.steps.map((step) => stepView(step, answer)),
    );
    show(words, wordsView(answer));
  }, 40);
  element.append(steps, words);
  draw();

  const traceId = randomHex(16);
  const [opened, ended] = [Promise.withResolvers(), Promise.withResolvers()];
  const onEvent = (event) => {
    answer.runId ??= event.run_id;
    conversation.runs.add(answer.runId);
    answer.timeline.add(event, true);
    if (event.type === "agent.conversation.end") ended.resolve();
    draw();
  };
  signal.addEventListener("abort", opened.resolve);
  follow(
    { trace_id: traceId },
    { onEvent, onOpen: opened.resolve, onLost: opened.resolve },
    listening.signal,
  );
  await opened.promise;

  try {
    const headers = {
      traceparent: `00-${traceId}-${randomHex(8)}-01`,
      "x-agentpier-conversation-id": conversation.id,
    };
    const body = { model, messages, stream: true };
    for await (const text of pieces(
      await request("v1/chat/completions", { body, headers, signal }),
    )) {
      answer.text += text;
      draw();
    }
  } catch (error) {
    if (signal.aborted) answer.wasStopped = true;
    else answer.error = error.message;
  }
  answer.isOver = true;
  draw();
  Promise.race([ended.promise, sleep(LAST_EVENTS_MS)]).then(() => listening.abort());
  return answer.text;
}

async function* pieces(response) {
  for await (const { data } of frames(response)) {
    if (data === "[DONE]") return;
    const { error, choices } = JSON.parse(data);
    if (error) throw new Error(error.message);
    yield choices[0]?.delta.content ?? choices[0]?.delta.refusal ?? "";
  }
  throw new Error("The connection closed before the answer was complete.");
}

function stepView(step, { wasStopped, error }) {
  const fold = (isOpen, summary, body) =>
    h(
      "details.fold",
      { key: step.key, open: isOpen },
      h("summary", icon("chevron"), summary),
      h("div.body", body),
    );
  const { name, note, state, details } = describe(step);
  if (step.kind === "model" && step.reasoning)
    return fold(true, "Reasoning", h("p.reasoning", step.reasoning));
  if (step.kind === "retry") return h("p.muted", { key: step.key }, `Retrying after ${note}`);
  if (step.kind !== "tool") return [];
  const hint = state === "waiting" && !session.approvals && "for the operator to approve it";
  const summary = [
    h("span.named", h("code", name), h("span.muted", hint || (note !== state && note))),
    badge((wasStopped || error) && !step.end ? "cancelled" : state),
  ];
  return fold(false, summary, details());
}

function wordsView({ model, text, error, isOver, wasStopped, runId, timeline }) {
  const { events } = timeline;
  const sums = events.findLast(({ type }) => /^agent\.message\.(complete|cancel)$/.test(type));
  const figures = joined(
    wasStopped && "Stopped",
    sums?.finish_reason === "length" && "Cut off at the token limit",
    sums?.model ?? model,
    sums && duration((sums.time - events[0].time) * 1000),
    sums?.input_tokens != null && `${compact(sums.input_tokens + sums.output_tokens)} tokens`,
    sums?.cost_usd != null && money(sums.cost_usd),
  );
  return [
    (text || !isOver) && h("p.answer", { "aria-busy": String(!isOver) }, text),
    error && notice("bad", "The request failed", error),
    h("footer", h("span", figures), runId && h("a", { href: `#/runs/${runId}` }, "Open run")),
  ];
}
