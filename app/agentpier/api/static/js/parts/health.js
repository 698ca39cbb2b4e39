// What is wrong and what is well for the admin, and a key's limits for its holder.

import { get, now } from "../api.js";
import { h } from "../dom.js";
import { count, duration, joined, plural, target, when } from "../format.js";
import { every, paced } from "../pace.js";
import { on, session } from "../session.js";
import { runnerOf, sentence } from "../words.js";
import { labelOf } from "./key-form.js";
import { spendFacts } from "./spend.js";
import { badge, card, notice, prose } from "./widgets.js";

const POLL_MS = 3000;
const PATIENCE_MS = 6000;
const TONES = { ready: "good", warning: "warn", error: "bad" };
const LABELS = { warning: "needs attention", error: "failing" };
const MCP_STATES = { ready: "ready", connecting: "connecting", signed_out: "needs a sign-in" };
const PROVIDER_FAULTS = {
  insufficient_quota: "is out of credit",
  model_not_found: "does not know the model",
  rate_limit_exceeded: "is over its rate limit",
  turn_timeout: "takes too long",
  upstream_auth_failed: "refuses our key",
  upstream_forbidden: "refuses access",
  upstream_unreachable: "cannot be reached",
};
const HEADLINES = {
  provider: ({ name, code }) => `${name} ${PROVIDER_FAULTS[code] ?? "is failing"}`,
  model: ({ name, level }) =>
    level === "error" ? `${name} cannot be used` : `Check the model ${name}`,
  mcp_server: ({ name }) => `The MCP server ${name} is down`,
  store: () => "The store is failing",
  setup: () => "The last reload failed, so the previous setup keeps serving",
  replica: () => "A replica does not answer",
  report: () => "The health report cannot be read",
};

/** Returns a function that gives the admin's report, or null while the server is not there. */
export function watchHealth(onChange, signal) {
  let report = null;
  const load = paced(
    async () => {
      if (!session.rights?.is_admin || document.hidden) return;
      report = await get("runtime/health", {}, signal, PATIENCE_MS).catch((error) =>
        unread(error, report),
      );
      onChange();
    },
    500,
    signal,
  );
  on("setup", load, signal);
  on("gap", load, signal);
  every(POLL_MS, load, signal);
  load();
  return () => (session.connection === "live" && session.rights?.is_admin ? report : null);
}

/** Behind a proxy, one frozen replica can swallow this request while the others are answered. */
function unread({ message }, earlier) {
  const since = earlier?.problems.find(({ kind }) => kind === "report")?.since ?? now();
  const problem = { kind: "report", level: "error", message, since };
  return { status: "error", problems: [problem], answering: [] };
}

const light = (state, text = LABELS[state] ?? state) => badge(text, TONES[state] ?? null);

export function standing({ runtime, balance, connection }, health) {
  if (["lost", "silent"].includes(connection)) return light("error", "not answering");
  if (!runtime) return balance && ["Runs made with the key ", h("b", balance.key), "."];
  const { reason, runner, provider, profile } = runtime.default;
  const served = runner === "mock" ? runnerOf(runner).toLowerCase() : target(runtime.default);
  const why = profile ? `, through the profile ${profile}` : [", because ", prose(reason ?? "")];
  const isUnchecked =
    runtime.providers.some(({ name }) => name === provider) &&
    !health?.answering.includes(provider);
  let state = health?.status ?? "checking";
  if (state === "ready" && (runtime.warnings || !reason)) state = "warning";
  else if (state === "ready" && isUnchecked) state = "not checked";
  return [
    light(state),
    " ",
    reason ? ["The default model is ", h("b", served), why, "."] : "There is no default model.",
  ];
}

export function warnings(runtime, health) {
  const { status, error } = runtime ?? {};
  const problems = health?.problems.filter(({ code }) => code !== "no_providers") ?? [];
  const isExplained = problems.some(({ kind, name }) => kind === "model" && name === "auto");
  return [
    problems.length > 0 &&
      h("section.stack.problems", { "aria-label": "Problems" }, problems.map(problemNotice)),
    status === "no-providers" && firstSteps(error),
    status === "no-active-model" &&
      !isExplained &&
      notice("warn", "There is no default model", error),
    runtime?.warnings?.length > 0 &&
      notice("warn", "Check the configuration", runtime.warnings.join("\n")),
  ];
}

function problemNotice(problem) {
  const { kind, name, code, level, message, since, last, models, profiles, replicas } = problem;
  const headline = HEADLINES[kind](problem);
  const seconds = Math.max(Math.round(now() - since), 1);
  const listed = (title, names) => names && `${title} ${names.join(", ")}`;
  const details = joined(
    listed("Calls to", models),
    listed("Used by", profiles),
    listed("Seen on", replicas),
    last &&
      `Last failed at ${when(last)}, and no call has been made ${replicas ? "there " : ""}since. It may be over`,
  );
  return h(
    "div.notice",
    { key: [kind, name, code].join(), "data-tone": TONES[level] },
    h(
      "div.spread",
      h("strong", last ? `When last called: ${headline}` : headline),
      h("time.muted", `since ${when(since)} (${duration(seconds * 1000)})`),
    ),
    h("p", prose(kind === "mcp_server" ? sentence(message) : message)),
    details && h("p.muted", details),
  );
}

/** The server's message lists the ways, one a line. */
function firstSteps(message) {
  const [, ...lines] = message.split("\n");
  const ways = lines.map((line) => sentence(line.replace(/^\s*- /, "")));
  return card(
    "Add a provider to get started",
    "Any one of these will do",
    h(
      "ul.list.ways",
      ways.map((way) => h("li", prose(way.replace(/\b[A-Z]+_[A-Z_]+(=\w+)?/g, "`$&`")))),
    ),
  );
}

export function healthCards({ runtime, balance }, health) {
  if (!runtime) return balance && keyCard(balance);
  const providers = runtime.providers.map((each) => provider(each, health));
  const servers = runtime.mcp_servers.map((each) => mcpServer(each, health));
  const advice = ["None yet. Add them under ", h("code", "mcp_servers:"), " in the config."];
  return [
    card(
      "Providers",
      health?.replicas > 1 && `on ${health.replicas} replicas`,
      list(providers, "None yet."),
    ),
    card("MCP servers", null, list(servers, advice)),
  ];
}

const list = (items, none) => (items.length ? h("ul.list", items) : h("p.body.muted", none));

const item = (name, note, state) => h("li.spread", h("b", name), h("span.muted", note), state);

const worstOf = (health, kind, name) =>
  health?.problems.find((problem) => problem.kind === kind && problem.name === name);

function provider({ name, endpoints }, health) {
  const problem = worstOf(health, "provider", name);
  const state = problem?.level ?? (health?.answering.includes(name) ? "ready" : "not checked");
  const note = endpoints.length > 1 && plural(endpoints.length, "endpoint");
  return item(name, note, light(health ? state : "unknown"));
}

export function modelLight({ provider, model }, { problems, answering }) {
  const problem = problems.find(({ kind, name, models = [model] }) =>
    kind === "provider" ? name === provider && models.includes(model) : name === model,
  );
  return light(problem?.level ?? (answering.includes(provider) ? "ready" : "not checked"));
}

function mcpServer({ name, tools, status }, health) {
  const problem = worstOf(health, "mcp_server", name);
  if (problem) return item(name, null, light(problem.level, "down"));
  const state = (health && MCP_STATES[status]) ?? "unknown";
  return item(name, status === "ready" && plural(tools, "tool"), light(state));
}

function keyCard(balance) {
  const limit = (name) => [labelOf(name), balance[name] && count(balance[name])];
  return card(
    "This key",
    balance.key,
    spendFacts(balance, ...["rpm", "tpm", "max_concurrent"].map(limit)),
  );
}
