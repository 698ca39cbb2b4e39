// Turns one run's events into nested steps: turns, model calls, tools and waits.

const CHUNKS = { "agent.reasoning": "reasoning", "agent.message.chunk": "text" };

export class Timeline {
  #events = new Map();
  #output = new Map();

  /** History and the stream overlap. Only the stream is sure to have content, so it wins. */
  add(event, isLive) {
    const id = [event.type, event.span_id, event.time, event.tool_call_id, event.name].join();
    if (event.type in CHUNKS) {
      const field = CHUNKS[event.type];
      const output = this.#output.get(event.span_id) ?? {};
      this.#output.set(event.span_id, { ...output, [field]: (output[field] ?? "") + event.delta });
    } else if (event.run_id && (isLive || !this.#events.has(id))) {
      this.#events.set(id, { ...event, isLive });
    }
  }

  get events() {
    return [...this.#events.values()].sort((a, b) => a.time - b.time);
  }

  /** In tree order. A step has the fields of all its events, and no `end` while it lasts. */
  get steps() {
    const steps = new Map();
    const spans = new Map();
    const roots = [];
    let turn;
    for (const event of this.events) {
      const [kind, moment] = ROLES[event.type] ?? [];
      if (!kind) continue;
      const { span_id, parent_span_id, approval_id, time } = event;
      turn = event.iteration ?? turn;
      const isSpan = moment !== "once" && kind !== "approval";
      const key = [kind, moment === "once" ? steps.size : identity(kind, event, turn)].join();
      if (!steps.has(key)) {
        const resumed = kind === "tool" && steps.get(`turn,${turn}`);
        const parent = (!isSpan && spans.get(span_id)) || spans.get(parent_span_id) || resumed;
        const depth = parent ? parent.depth + 1 : 0;
        steps.set(key, { key, kind, depth, start: time, children: [], decisions: [] });
        (parent ? parent.children : roots).push(steps.get(key));
        if (kind === "model") Object.assign(steps.get(key), this.#said(event));
      }
      const step = steps.get(key);
      if (isSpan && !spans.has(span_id)) spans.set(span_id, step);
      step.isSynthetic ||= event.meta?.synthetic;
      if (moment === "decision") {
        step.decisions.push(event);
        const wait = steps.get(`approval,${approval_id}`);
        if (wait) Object.assign(wait, event, { end: time });
      } else {
        Object.assign(step, event);
        if (moment !== "during") step.end = time + (event.delay_ms ?? 0) / 1000;
      }
    }
    const flatten = (step) => [step, ...step.children.flatMap(flatten)];
    return roots.flatMap(flatten);
  }

  /** If the stream no longer had a call's start, it may lack the first words too. */
  #said({ span_id, isLive }) {
    const fields = Object.entries(this.#output.get(span_id) ?? {});
    return Object.fromEntries(fields.map(([name, text]) => [name, isLive ? text : `…${text}`]));
  }
}

/** A detached run gives a turn and its calls new spans each time that it goes on. */
function identity(kind, { span_id, tool_call_id, approval_id }, turn) {
  return { turn, tool: [turn, tool_call_id], approval: approval_id }[kind] ?? span_id;
}

const ROLES = {
  "agent.iteration.start": ["turn", "during"],
  "agent.iteration.end": ["turn", "end"],
  "agent.llm.start": ["model", "during"],
  "agent.llm.end": ["model", "end"],
  "agent.llm.retry": ["retry", "once"],
  "agent.tool.intent": ["tool", "during"],
  "agent.tool.start": ["tool", "during"],
  "agent.tool.progress": ["tool", "during"],
  "agent.tool.end": ["tool", "end"],
  "agent.tool.rejected": ["tool", "end"],
  "agent.gate.decision": ["tool", "decision"],
  "agent.input.request": ["approval", "during"],
  "agent.context.compacted": ["compaction", "once"],
  "agent.toolset.skipped": ["skip", "once"],
  "harness.native": ["native", "once"],
};
