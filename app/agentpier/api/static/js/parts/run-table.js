// A list of runs, each a link to its waterfall.

import { get, now } from "../api.js";
import { costOf } from "../costs.js";
import { h } from "../dom.js";
import { ABSENT, compact, duration, target, when } from "../format.js";
import { paced } from "../pace.js";
import { on, session } from "../session.js";
import { causeOf, kindsOf, nameOf } from "../words.js";
import { badge, table, tag } from "./widgets.js";

export const elapsed = (run) => run.duration_ms ?? Math.max(now() - run.started, 0) * 1000;

/** Returns a function that marks those of some runs that wait for a person. */
export function watchWaits(onChange, signal) {
  let ids = new Set();
  let known = 0;
  const load = paced(
    async () => {
      known = session.waiting;
      const calls = known > 0 && (await get("approvals", {}, signal).catch(() => null));
      ids = new Set(calls?.data?.map(({ run_id }) => run_id));
      onChange();
    },
    2000,
    signal,
  );
  const follow = () => known !== session.waiting && load();
  on("change", follow, signal);
  on("event", ({ approval_id }) => approval_id && known > 0 && load(), signal);
  follow();
  const isWaiting = ({ id, outcome }) => outcome === "running" && ids.has(id);
  return (runs) => runs.map((run) => (isWaiting(run) ? { ...run, outcome: "waiting" } : run));
}

function tokens({ input_tokens, output_tokens, partial }) {
  const sum = input_tokens + output_tokens;
  return sum ? `${partial ? "≈ " : ""}${compact(sum)}` : ABSENT;
}

const COLUMNS = {
  outcome: { title: "Outcome", cell: (run) => badge(run.outcome) },
  model: {
    title: "Model",
    style: "wide",
    cell: (run) =>
      h(
        "div.named",
        h("a.row-link", { href: `#/runs/${run.id}`, title: run.model }, nameOf(run)),
        kindsOf(run).map((kind) => tag(kind)),
        run.error_code && run.outcome !== "cancelled"
          ? h("span.cause", causeOf(run.error_code))
          : h("span.muted", target({ provider: run.provider, model: run.served_model })),
      ),
  },
  key: { title: "Key", style: "roomy muted", cell: (run) => run.key },
  user: { title: "User", style: "roomy muted", cell: (run) => run.user },
  tokens: { title: "Tokens", style: "number roomy", cell: tokens },
  cost: { title: "Cost", style: "number roomy", cell: costOf },
  duration: { title: "Duration", style: "number", cell: (run) => duration(elapsed(run)) },
  started: { title: "Started", style: "number roomy muted", cell: (run) => when(run.started) },
};

export function runTable(runs, without = []) {
  const columns = Object.keys(COLUMNS).filter((name) => !without.includes(name));
  return h(
    "div.runs",
    table(
      columns.map((name) => COLUMNS[name]),
      runs,
      (run) => run.id,
    ),
  );
}
