// The runs of the recent past: read from history once, then kept current from events.
// Both write to one map by run id, so a run that is in both counts once.

import { get, now } from "./api.js";
import { lacksPrice } from "./costs.js";

const PAGE_RUNS = 1000;
const MAX_PAGES = 10;
const MAX_RUNS = 50_000;

export class Activity {
  runs = new Map();
  /** Runs before this were left out for their number. Undefined until history has been read. */
  completeSince;
  #followed = new WeakSet();

  constructor(seconds) {
    this.seconds = seconds;
  }

  async seed(signal) {
    const since = Math.floor(now() - this.seconds);
    let page = {};
    for (let read = 0; read < MAX_PAGES && page.next_cursor !== null; read++) {
      page = await get("runs", { since, limit: PAGE_RUNS, cursor: page.next_cursor }, signal);
      for (const run of page.data) {
        if (run.outcome !== "running" || !this.runs.has(run.id)) this.runs.set(run.id, run);
      }
    }
    this.completeSince = page.next_cursor ? page.data.at(-1).started : 0;
  }

  async add(event) {
    const { type, run_id: id, time } = event;
    const run = this.runs.get(id);
    if (run && run.outcome !== "running") return;
    if (type === "agent.conversation.start") {
      const started = { id, started: time, outcome: "running" };
      this.runs.set(id, started);
      this.#followed.add(started);
    } else if (this.#followed.has(run)) {
      advance(run, event);
    } else if (type === "agent.conversation.end") {
      // It began before we listened, so only history has its totals.
      const { events, messages, transcript, ...summary } = await get(`runs/${id}`);
      this.runs.set(id, summary);
    }
  }

  /** The runs that are kept, the latest first. */
  latest() {
    const runs = [...this.runs.values()].sort((a, b) => b.started - a.started);
    const cut = runs[MAX_RUNS]?.started ?? 0;
    const oldest = Math.max(now() - this.seconds, cut);
    while (runs.at(-1)?.started < oldest) this.runs.delete(runs.pop().id);
    if (this.completeSince < cut) this.completeSince = cut;
    return runs;
  }
}

function advance(run, event) {
  const { type, input_tokens, output_tokens, cost_usd, partial } = event;
  if (type === "agent.llm.end") {
    // A run that fails announces no totals, yet its calls were paid for.
    if (input_tokens == null) return;
    if (cost_usd == null) run.unpriced = true;
    else run.cost_usd = (run.cost_usd ?? 0) + cost_usd;
    run.partial ||= Boolean(event.error);
    run.input_tokens = (run.input_tokens ?? 0) + input_tokens;
    run.output_tokens = (run.output_tokens ?? 0) + output_tokens;
  } else if (type === "agent.conversation.end") {
    Object.assign(run, { outcome: event.outcome, duration_ms: (event.time - run.started) * 1000 });
  } else if (type.startsWith("agent.message.")) {
    Object.assign(run, { input_tokens, output_tokens, cost_usd, partial });
  }
}

/**
 * Sums over some runs, named as in `/usage`. Latency is that of the successful ones: a refusal is
 * quick, but no answer.
 */
export function totals(runs) {
  const sums = { success: 0, error: 0, cancelled: 0, running: 0 };
  Object.assign(sums, { input_tokens: 0, output_tokens: 0, unpriced_runs: 0, estimated_runs: 0 });
  const durations = [];
  for (const run of runs) {
    sums[run.outcome === "interrupted" ? "error" : run.outcome]++;
    sums.input_tokens += run.input_tokens ?? 0;
    sums.output_tokens += run.output_tokens ?? 0;
    if (run.cost_usd != null) sums.cost_usd = (sums.cost_usd ?? 0) + run.cost_usd;
    if (lacksPrice(run)) sums.unpriced_runs++;
    if (run.partial && run.cost_usd) sums.estimated_runs++;
    if (run.outcome === "success") durations.push(run.duration_ms);
  }
  const sorted = Float64Array.from(durations).sort();
  const rank = (share) => sorted[Math.ceil(sorted.length * share) - 1];
  return { ...sums, runs: runs.length, median: rank(0.5), p95: rank(0.95) };
}

/** `totals` for each `step` seconds. Steps lie on the clock's grid, so that bars hold still. */
export function buckets(runs, seconds, step) {
  const last = Math.floor(now() / step);
  const first = last - seconds / step;
  const groups = Array.from({ length: last - first + 1 }, () => []);
  for (const run of runs) groups[Math.min(Math.floor(run.started / step), last) - first]?.push(run);
  return groups.map((group, index) => ({ time: (first + index) * step, ...totals(group) }));
}
