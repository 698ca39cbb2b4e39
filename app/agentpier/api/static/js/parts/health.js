// The runtime's state for the admin, and a key's limits for its holder.

import { h } from "../dom.js";
import { count, joined, moment, money, plural } from "../format.js";
import { badge, card, facts, notice, prose, target } from "./widgets.js";

const TROUBLE = {
  error: ["bad", "The last reload failed, so the previous setup keeps serving"],
  "no-active-model": ["warn", "There is no default model"],
};

export function standing({ runtime, balance }) {
  if (runtime) return runtimeState(runtime);
  return balance && ["Runs made with the key ", h("b", balance.key), "."];
}

function runtimeState({ status, default: { runner_source, reason } }) {
  const why = reason && ["Running on ", h("b", runner_source), ", because ", prose(reason), "."];
  return [badge(status), " ", why ?? "Requests for the default model fail for now."];
}

export function warnings(runtime) {
  const { status, error, store } = runtime ?? {};
  return [
    status === "no-providers" && firstSteps(error),
    status in TROUBLE && notice(...TROUBLE[status], error),
    store?.problem && notice("bad", "The store is failing", store.problem),
    runtime?.warnings?.length > 0 &&
      notice("warn", "Some rules apply to nothing", runtime.warnings.join("\n")),
  ];
}

/** The server's message lists the ways, one a line. */
function firstSteps(message) {
  const [, ...lines] = message.split("\n");
  const ways = lines.map((line) => line.replace(/^\s*- (.)/, (_, first) => first.toUpperCase()));
  return card(
    "Add a provider to get started",
    "Any one of these will do",
    h(
      "ul.list.ways",
      ways.map((way) => h("li", prose(way.replace(/\b[A-Z]+_[A-Z_]+(=\w+)?/g, "`$&`")))),
    ),
  );
}

export function healthCards({ runtime, balance }) {
  if (!runtime) return balance && keyCard(balance);
  const servers = ["None yet. Add them under ", h("code", "mcp_servers:"), " in the config."];
  return [
    card(
      "Providers",
      runtime.default.model &&
        h("span", { title: target(runtime.default) }, `auto is ${runtime.default.model}`),
      list(runtime.providers.map(provider), "None yet."),
    ),
    card("MCP servers", null, list(runtime.mcp_servers.map(mcpServer), servers)),
  ];
}

const list = (items, none) => (items.length ? h("ul.list", items) : h("p.body.muted", none));

const item = (name, note, state, problem) =>
  h(
    "li",
    h("div.spread", h("b", name), h("span.muted", note), badge(state)),
    problem && h("p.problem", prose(problem)),
  );

function provider({ name, wire, endpoints }) {
  const up = endpoints.filter(({ status }) => status === "ready").length;
  const note = joined(`${wire} wire`, endpoints.length > 1 && `${up} of ${endpoints.length} up`);
  return item(name, note, up ? "ready" : "down");
}

function mcpServer({ name, transport, tools, status, error }) {
  return item(name, joined(transport, status === "ready" && plural(tools, "tool")), status, error);
}

function keyCard(balance) {
  const { key, budget_usd, spent_usd, budget_period, resets_at } = balance;
  const limit = (value) => value && count(value);
  return card(
    "This key",
    key,
    h(
      "div.body",
      budget_usd != null &&
        h("progress", { max: budget_usd, value: spent_usd, "aria-label": "Budget spent" }),
      facts(
        [`Spent (${budget_period})`, money(spent_usd)],
        ["Budget", budget_usd == null ? "No limit" : money(budget_usd)],
        ["Resets", resets_at && moment(resets_at)],
        ["Requests a minute", limit(balance.rpm)],
        ["Tokens a minute", limit(balance.tpm)],
        ["Runs at once", limit(balance.max_concurrent)],
      ),
    ),
  );
}
