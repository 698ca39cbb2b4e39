// Gets one answer for the playground. Its text is the completion's stream, as any client gets it;
// reasoning and tool calls come from the events of the trace that the request names.

import { frames, get, request } from "../api.js";
import { messagesOf } from "../conversation.js";
import { follow } from "../events.js";
import { paced, sleep } from "../pace.js";
import { randomHex } from "../random.js";
import { overSocket } from "../socket.js";
import { Timeline } from "../timeline.js";

const PATIENCE_MS = 1500;

/** Fills in the conversation's last turn as its answer arrives, until `signal` stops it. */
export async function exchange(conversation, { signal, onChange }) {
  const turn = conversation.turns.at(-1);
  const timeline = new Timeline();
  const [listening, asking] = [new AbortController(), new AbortController()];
  const [opened, ended] = [Promise.withResolvers(), Promise.withResolvers()];
  const traceId = randomHex(16);
  const refresh = paced(
    () => {
      takeSteps(turn, timeline);
      onChange();
    },
    40,
    listening.signal,
  );

  function heard() {
    turn.heardAt = Date.now();
    refresh();
  }

  function onEvent(event) {
    turn.runId ??= event.run_id;
    timeline.add(event, true);
    if (event.type === "events.dropped") turn.hasGap = true;
    if (event.type === "agent.conversation.end") ended.resolve(true);
    heard();
  }

  signal.addEventListener("abort", async () => {
    opened.resolve();
    // A detached run would go on after its client has hung up.
    if (turn.runId && !turn.finish && !turn.error) await inTime(cancel(turn.runId));
    asking.abort();
  });
  heard();
  follow(
    { trace_id: traceId },
    { onEvent, onOpen: opened.resolve, onLost: opened.resolve },
    listening.signal,
  );
  await inTime(opened.promise);

  try {
    const response = await request("v1/chat/completions", {
      body: { model: turn.model, messages: messagesOf(conversation.turns), stream: true },
      headers: {
        traceparent: `00-${traceId}-${randomHex(8)}-01`,
        "x-agentpier-conversation-id": conversation.id,
      },
      signal: asking.signal,
      via: overSocket,
    });
    turn.runId ??= response.headers.get("x-agentpier-run-id");
    for await (const { delta, finish_reason } of choices(response)) {
      turn.text += delta.content || delta.refusal || "";
      turn.finish ??= finish_reason;
      heard();
    }
  } catch ({ message, code }) {
    if (!signal.aborted) turn.error = { message, code };
  }
  const ending = turn.error ? "failed" : turn.finish || !signal.aborted ? "answered" : "stopped";
  // Whether a tool has run decides what becomes of the question, so no event may be missing.
  const isAllHeard = turn.runId && (await inTime(ended.promise)) && !turn.hasGap;
  listening.abort();
  if (!isAllHeard) await catchUp(turn, timeline);
  takeSteps(turn, timeline);
  turn.ending = ending;
  onChange();
}

/** Ends a turn whose page was left before its answer had come. */
export async function abandon(turn) {
  const timeline = new Timeline();
  turn.ending = "stopped";
  await catchUp(turn, timeline);
  if (!timeline.events.length) return;
  const earlier = new Map(turn.steps.map((step) => [step.key, step]));
  takeSteps(turn, timeline);
  // History may have no content, which the page had seen.
  turn.steps = turn.steps.map((step) => ({ ...earlier.get(step.key), ...step }));
}

const inTime = (promise) => Promise.race([promise, sleep(PATIENCE_MS)]);

const cancel = (runId) => request(`runs/${runId}/cancel`, { body: {} }).catch(() => {});

/** Reads from history what the stream did not bring, and ends a run that nobody is reading. */
async function catchUp({ runId }, timeline) {
  const run = runId && (await inTime(get(`runs/${runId}`).catch(() => null)));
  for (const event of run?.events ?? []) timeline.add(event, false);
  if (run?.outcome === "running") cancel(runId);
}

function takeSteps(turn, { events, steps }) {
  const starts = events.filter(({ type }) => type === "agent.tool.start");
  const started = new Set(starts.map(({ span_id }) => span_id));
  const sums = events.findLast(({ type }) => /^agent\.message\.(complete|cancel)$/.test(type));
  turn.sums = sums && { ...sums, duration_ms: (sums.time - events[0].time) * 1000 };
  turn.skipped = events.filter(({ type }) => type === "agent.toolset.skipped");
  const lengths = textLengths(turn.text, steps);
  turn.steps = steps
    .filter(({ kind }) => kind !== "turn")
    .map((step) => ({ ...step, text: undefined, hasStarted: started.has(step.span_id) }))
    .map((step) => (lengths.has(step.key) ? { ...step, chars: lengths.get(step.key) } : step));
}

/** How much of the answer each model call wrote, for as long as its events agree with the answer. */
function textLengths(answer, steps) {
  const lengths = new Map();
  let rest = answer;
  for (const { kind, key, text } of steps) {
    if (kind !== "model" || !text) continue;
    // Either of the two streams may be ahead of the other.
    if (!rest.startsWith(text) && !text.startsWith(rest)) break;
    lengths.set(key, text.length);
    rest = rest.slice(text.length);
  }
  return lengths;
}

async function* choices(response) {
  for await (const { data } of frames(response)) {
    if (data === "[DONE]") return;
    const { error, choices = [] } = JSON.parse(data);
    if (error) throw error;
    yield* choices;
  }
  throw new Error("The connection closed before the answer was complete.");
}
