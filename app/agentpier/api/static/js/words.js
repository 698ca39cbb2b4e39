// Everyday words for the codes and names that the server uses.

const CAUSES = {
  circuit_open: "Skipped, as it keeps failing",
  config_error: "Mistake in the configuration",
  context_length_exceeded: "Too long for the model",
  insufficient_quota: "Out of credit or budget",
  internal_error: "Fault in the gateway",
  max_turns_exceeded: "Too many turns",
  model_not_found: "No such model",
  model_stuck: "The model kept repeating itself",
  no_providers: "No provider is set up",
  rate_limit_exceeded: "Rate limit reached",
  run_aborted: "Stopped",
  run_crashed: "The server kept dying",
  run_interrupted: "The server died",
  state_unavailable: "The store is failing",
  toolset_unavailable: "Tools unavailable",
  turn_timeout: "The model took too long",
  upstream_auth_failed: "The provider refused our key",
  upstream_bad_response: "The provider's answer made no sense",
  upstream_error: "The provider failed",
  upstream_forbidden: "The provider refused access",
  upstream_incomplete: "The answer broke off",
  upstream_unreachable: "The provider cannot be reached",
};

const OPERATIONS = {
  image_edit: "image edit",
  image_generation: "image",
  mcp: "MCP call",
  rerank: "reranking",
  text_completion: "text completion",
  translation: "audio translation",
};

const FINISHES = {
  content_filter: "The provider's filter stopped it",
  length: "It reached its limit of tokens",
  stop: "The model finished",
  tool_calls: "The model called tools",
};

const RUNNERS = {
  "claude-api": "Claude, through Claude Code",
  "claude-code": "Claude Code",
  custom: "A runner of your own",
  mock: "The built-in mock",
};

const GATES = {
  approval: "approval",
  question: "question",
  rate_limit: "rate limit",
  safety: "deny rule",
};
const SETTLERS = {
  disconnect: "because the run ended",
  error: "because the check failed",
  policy: "by the rules",
  sign_in: "by signing in",
  timeout: "because time ran out",
};

/** Codes and names can be a provider's or a user's, such as `constructor`. */
const wordFor = (words, name) => (Object.hasOwn(words, name) ? words[name] : undefined);

export const sentence = (text) => text.replace(/^./, (first) => first.toUpperCase());

export const causeOf = (code) => wordFor(CAUSES, code) ?? sentence(code.replaceAll("_", " "));
export const finishOf = (reason) => wordFor(FINISHES, reason) ?? reason;
export const gateOf = (gate) => wordFor(GATES, gate) ?? gate;
/** Nothing for the gateway's own loop, which is the usual one. */
export const runnerOf = (runner) => wordFor(RUNNERS, runner);

/** What sets a run apart from a plain chat. */
export const kindsOf = ({ operation, detached }) =>
  [OPERATIONS[operation] ?? operation, detached && "background"].filter(Boolean);

export const nameOf = ({ model, error_code }) =>
  model || (error_code === "invalid_request" ? "Malformed request" : "Unread request");

export const verdictOf = ({ outcome, settled_by }) =>
  `${outcome} ${wordFor(SETTLERS, settled_by) ?? `by ${settled_by}`}`;

/** A tool's error starts with the class of its exception. */
export const withoutClass = (error) => error.replace(/^\w*(Error|Exception): (?=\S)/, "");
