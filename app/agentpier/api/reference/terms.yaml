# The words that routes share.

introduction: >-
  A gateway for OpenAI's, Anthropic's and Gemini's clients that runs the tool loop on the server.
  Send a key as `Authorization: Bearer` or `x-api-key`. A server that has no keys takes every
  request as the admin's. Gemini's routes also answer under `/v1alpha`. The dashboard's pages,
  which are `/` and `/docs`, need no key.

rights:
  anyone: No key.
  key: Any key.
  model: Any key whose `models` allow the model or profile.
  own: Any key, for what is its own. The admin key, for everyone's.
  maker: The key that made the response.
  approver: The admin key; a key with `can_approve`, for its own runs; or one with `approves`, for those profiles.
  scraper: The admin key, or a key with `can_scrape`.
  admin: The admin key.

# For a parameter that its route does not describe.
parameters:
  after: The id of the item that the page follows.
  chat: Leave out the models for vectors, speech, images and the like.
  cursor: The `next_cursor` of the page before.
  format: The form of the answer.
  id: As an earlier answer gave it.
  key: A key's id. Only the admin may name another than its own.
  last-event-id: Go on after this event.
  limit: The most entries on a page.
  model: A model or profile, as a request names it.
  name: A key's name, or its id, such as `ann~2`.
  order: The oldest first, or the latest.
  outcome: How the run ended, or `running`.
  profile: A profile that has `tools`.
  run_id: Only this run's.
  secret: As the link has it.
  served_model: The model that answered last.
  server: The server's name in `mcp_servers`.
  source: The run's `runner_source`.
  starting_after: Only the events whose `sequence_number` is higher.
  stream: Send a background response as events.
  trace_id: Only this trace's.
  user: The end user, as requests name them.

# Routes name these groups. Each has the headers that a request may carry, and those of its answer.
headers:
  every route:
    error:
      retry-after: The seconds to wait, where waiting helps.
      x-should-retry: "`false` when the request should not be sent again."
  conversation:
    request:
      x-agentpier-tools: "`off` leaves out the server's tools."
      x-agentpier-conversation-id: Passed to tools, and kept in history.
      idempotency-key: A repeat is refused once the first has run a tool, or joins it if it is detached.
    answer:
      x-agentpier-compactions: How often the prompt was compacted, if at all.
      x-agentpier-skipped-toolsets: The optional MCP servers that the run went on without.
      x-agentpier-max-tokens: The `max_tokens` that was set or lowered to fit the key's budget.
    error:
      x-agentpier-sign-in-url: With `sign_in_required`, the link to sign in.
  run:
    request:
      traceparent: The run continues this trace.
      content-encoding: "`gzip`, `zstd` or `deflate`."
    answer:
      x-agentpier-run-id: The run's id.
      x-agentpier-runner-source: How its runner was chosen.
      x-agentpier-provider: The provider that answered; on a stream, the first.
      x-agentpier-model: The model that answered; on a stream, the first.
      x-agentpier-dropped-params: The parameters that were left out or lowered, if any.
      x-ratelimit-limit-requests: The key's `rpm`, if it has one.
      x-ratelimit-remaining-requests: What is left of it.
      x-ratelimit-reset-requests: How long until it is whole again.
      x-ratelimit-limit-tokens: The key's `tpm`, if it has one.
      x-ratelimit-remaining-tokens: What is left of it.
      x-ratelimit-reset-tokens: How long until it is whole again.
  background:
    answer:
      x-agentpier-run-id: On a stream, the response's run.
  google:
    request:
      x-goog-api-key: The key, as Google's clients send it. `?key=` works too.
  anthropic:
    request:
      anthropic-version: With any value, the answer has Anthropic's shape.
  mcp:
    request:
      mcp-session-id: As `initialize` gave it. A GET needs it.
      mcp-protocol-version: The version that the client speaks.
      mcp-method: From version 2026-07-28 on, the body's `method`.
      mcp-name: From version 2026-07-28 on, the tool that is called.
    answer:
      mcp-session-id: On the answer to `initialize`.
      x-agentpier-run-id: The run of a `tools/call`.
  secret:
    answer:
      cache-control: "`no-store`, since the answer can hold a secret."
  page:
    answer: &page
      cache-control: "`no-store`, since the address holds a secret."
      content-security-policy: The page runs no script, and cannot be framed.
      referrer-policy: "`no-referrer`."
    error: *page
  sign-in:
    answer:
      set-cookie: Ties the sign-in to this browser.
      location: With a 302, the provider's page.
  download:
    answer:
      content-disposition: With CSV, the file's name.
