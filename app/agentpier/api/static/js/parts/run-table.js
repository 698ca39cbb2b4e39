// A list of runs, each a link to its waterfall.

import { now } from "../api.js";
import { h } from "../dom.js";
import { ABSENT, compact, duration, moment, money, second } from "../format.js";
import { badge, table, target } from "./widgets.js";

export const elapsed = (run) => run.duration_ms ?? Math.max(now() - run.started, 0) * 1000;

const isToday = (seconds) => new Date(seconds * 1000).toDateString() === new Date().toDateString();

const COLUMNS = {
  outcome: { title: "Outcome", cell: (run) => badge(run.outcome) },
  model: {
    title: "Model",
    style: "wide",
    cell: (run) =>
      h(
        "div.named",
        h("a.row-link", { href: `#/runs/${run.id}`, title: run.model }, run.model || "(not read)"),
        run.outcome === "error"
          ? h("span.cause", run.error_code)
          : h("span.muted", target({ provider: run.provider, model: run.served_model })),
      ),
  },
  source: { title: "Source", style: "roomy muted", cell: (run) => run.runner_source },
  key: { title: "Key", style: "roomy muted", cell: (run) => run.key },
  tokens: {
    title: "Tokens",
    style: "number roomy",
    cell: (run) =>
      run.input_tokens == null ? ABSENT : compact(run.input_tokens + run.output_tokens),
  },
  cost: { title: "Cost", style: "number roomy", cell: (run) => money(run.cost_usd) },
  duration: { title: "Duration", style: "number", cell: (run) => duration(elapsed(run)) },
  started: {
    title: "Started",
    style: "number roomy muted",
    cell: ({ started }) => (isToday(started) ? second : moment)(started),
  },
};

export function runTable(runs, without = []) {
  const columns = Object.keys(COLUMNS).filter((name) => !without.includes(name));
  return table(
    columns.map((name) => COLUMNS[name]),
    runs,
    (run) => run.id,
  );
}
