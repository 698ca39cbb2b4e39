# Each route, in the sections of the reference. `Entry` in entries.py explains the keys.
# tests/api/test_reference.py sends every example, and checks the answer against this file.

Conversations:
  POST /v1/chat/completions: &chat
    right: model
    body: {model: gpt-4o, messages: &question [{role: user, content: What is the capital of France?}]}
    answer: ChatCompletion
    streams: ChatCompletionChunk
    headers: [conversation, run]
  POST /v1/messages:
    <<: *chat
    body: {model: gpt-4o, max_tokens: 1024, messages: *question}
    answer: Message
    streams: MessageEvent
    error: AnthropicError
  POST /v1/messages/count_tokens:
    right: model
    body: {model: gpt-4o, messages: *question}
    answer: MessageTokens
    error: AnthropicError
    headers: [run]
  POST /v1/completions:
    right: model
    body: {model: gpt-3.5-turbo-instruct, prompt: The capital of France is, max_tokens: 16}
    answer: TextCompletion
    streams: TextCompletion
    headers: [run]

Responses:
  POST /v1/responses:
    <<: *chat
    body: &input {model: gpt-4o, input: What is the capital of France?}
    answer: Response
    streams: ResponseEvent
  GET /v1/responses:
    right: model
    summary: A WebSocket that makes one response for each `response.create` message.
    note: >-
      Send the key with the handshake. Each message meets the checks and limits of a POST, and they
      are answered one at a time. A failure is an `error` event, and the connection stays open. The
      server closes with 1000 after 60 minutes, 1008 when the key has ended, 1009 for a message
      that is too large, 1012 at a shutdown, and 1013 when the key has too much in flight.
    socket: ResponseCreate
    body: {type: response.create, model: gpt-4o, input: What is the capital of France?}
    answer: ResponseEvent | SocketError
  POST /v1/responses/compact: {right: model, body: *input, answer: Compaction, headers: [run]}
  POST /v1/responses/input_tokens: {right: model, body: *input, answer: InputTokens, headers: [run]}
  GET /v1/responses/{id}:
    right: maker
    parameters: &response {id: resp_0123456789abcdef}
    answer: Response
    streams: ResponseEvent
    headers: [background]
  GET /v1/responses/{id}/input_items: {right: maker, parameters: *response, answer: InputItems}
  POST /v1/responses/{id}/cancel: {right: maker, parameters: *response, answer: Response}
  DELETE /v1/responses/{id}: {right: maker, parameters: *response, answer: DeletedResponse}

Gemini:
  POST /v1beta/models/{model}:generateContent: &gemini
    right: model
    parameters: {model: gpt-4o}
    body: {contents: [{role: user, parts: [{text: What is the capital of France?}]}]}
    answer: GeneratedContent
    error: GoogleError
    headers: [google, conversation, run]
  POST /v1beta/models/{model}:streamGenerateContent:
    <<: *gemini
    query: {alt: "With `sse`, the pieces come as server-sent events."}
    answer: GeneratedContent[]
    streams: GeneratedContent
  POST /v1beta/models/{model}:countTokens: {<<: *gemini, answer: GeminiTokens, headers: [google, run]}
  POST /v1beta/models/{model}:embedContent: &gemini_vector
    <<: *gemini
    parameters: {model: text-embedding-3-small}
    body: &content {content: {parts: [{text: Paris}]}}
    answer: ContentEmbedding
    headers: [google, run]
  POST /v1beta/models/{model}:batchEmbedContents:
    <<: *gemini_vector
    body: {requests: [*content]}
    answer: ContentEmbeddings
  GET /v1beta/models: {right: key, answer: GeminiModels, error: GoogleError, headers: [google]}
  GET /v1beta/models/{id}:
    right: model
    parameters: {id: gpt-4o}
    answer: GeminiModel
    error: GoogleError
    headers: [google]

Vectors and media:
  POST /v1/embeddings:
    right: model
    body: {model: text-embedding-3-small, input: Paris}
    answer: Embeddings
    headers: [run]
  POST /v1/rerank: &rerank
    right: model
    body: {model: cohere/rerank-v3.5, query: The capital of France, documents: [Berlin, Paris]}
    answer: Ranking
    headers: [run]
  POST /v2/rerank: *rerank
  POST /rerank: *rerank
  POST /v1/moderations:
    right: model
    body: {model: omni-moderation-latest, input: Good morning.}
    answer: Moderation
    headers: [run]
  POST /v1/audio/transcriptions: &hearing
    right: model
    body: {model: whisper-1, file: "@speech.wav"}
    answer: Transcript
    streams: ProviderEvent
    media: {text/plain: "With a `response_format` of `text`, `srt` or `vtt`."}
    headers: [run]
  POST /v1/audio/translations: {<<: *hearing, streams: null}
  POST /v1/audio/speech:
    right: model
    body: {model: tts-1, voice: alloy, input: Good morning.}
    streams: ProviderEvent
    media: {audio/*: "The audio, in the `response_format`, as it arrives."}
    headers: [run]
  POST /v1/images/generations: &drawing
    right: model
    body: {model: gpt-image-1, prompt: A pier at dawn}
    answer: Images
    streams: ProviderEvent
    headers: [run]
  POST /v1/images/edits:
    <<: *drawing
    body: {model: gpt-image-1, prompt: Add a boat, image: "@pier.png"}

Models:
  GET /v1/models: {right: key, answer: Models | AnthropicModels, headers: [anthropic]}
  GET /v1/models/{id}:
    right: model
    parameters: {id: gpt-4o}
    answer: Model | AnthropicModel
    headers: [anthropic]
  GET /resolve: {right: model, parameters: {model: shop}, answer: Resolution}

MCP:
  POST /mcp/{profile}:
    right: model
    summary: Send one message of MCP's streamable HTTP, to list or call a profile's tools.
    note: A notification gets a 202 with no body. A tool call is a run, under the profile's rules.
    parameters: {profile: shop}
    takes: McpRequest
    body: {jsonrpc: "2.0", id: 1, method: tools/list}
    answer: McpAnswer
    streams: McpAnswer | McpNotification
    error: McpAnswer
    headers: [mcp]
  GET /mcp/{profile}:
    right: model
    summary: Hear of changes to a profile's tools, in a session that `initialize` began.
    parameters: {profile: shop, mcp-session-id: 5f1c0a9e.7b2d}
    streams: McpNotification
    error: McpAnswer
    headers: [mcp]

Runs and usage:
  GET /runs: {right: own, parameters: {limit: 1}, answer: Runs}
  GET /runs/{id}: {right: own, parameters: &run {id: run_0123456789abcdef}, answer: RunWithEvents}
  GET /runs/{id}/answer: {right: own, parameters: *run, answer: RunAnswer}
  POST /runs/{id}/cancel: {right: own, parameters: *run, answer: CancelledRun}
  GET /usage:
    right: own
    parameters: {group_by: "key,month"}
    answer: Usage
    media: {text/csv: "With `format=csv`: the same rows, under a line of headings."}
    headers: [download]
  GET /usage/balance: {right: own, parameters: {key: team}, answer: Balance}
  GET /events: {right: own, parameters: {types: agent.message.*, after: 0}, streams: Event}
  POST /events/ticket: {right: key, answer: Ticket}

Approvals:
  GET /approvals: {right: approver, answer: Approvals}
  GET /approvals/{id}: {right: approver, parameters: &approval {id: apr_0123456789abcdef}, answer: Approval}
  GET /approvals/{id}/file: {right: approver, parameters: *approval, answer: ReplacedFile}
  POST /approvals/{id}:
    right: approver
    parameters: *approval
    body: {decision: approve, arguments: {order: 7, amount: 10}}
    answer: Decided

Keys:
  GET /whoami: {right: key, answer: Rights}
  POST /keys:
    right: admin
    takes: NewKey
    body: {name: ann, models: [gpt-*], budget_usd: 50}
    answer: KeyWithSecret
    headers: [secret]
  GET /keys: {right: admin, parameters: {search: ann, limit: 25, spend: true}, answer: Keys}
  GET /keys/{name}: {right: admin, parameters: &key {name: ann}, answer: Key}
  PATCH /keys/{name}: {right: admin, parameters: *key, takes: KeySettings, body: {rpm: 60}, answer: Key}
  POST /keys/{name}/rotate:
    right: admin
    parameters: *key
    body: {overlap_seconds: 3600}
    answer: KeyWithSecret
    headers: [secret]
  DELETE /keys/{name}: {right: admin, parameters: *key, answer: RevokedKey}
  GET /key-changes: {right: admin, parameters: {limit: 3}, answer: KeyChanges}
  POST /admin-key:
    right: admin
    body: {key: the-output-of-openssl-rand-hex-24, directory: /srv/agentpier}
    answer: SavedKey

Sign-ins:
  POST /sign-ins: {right: own, body: {server: tracker}, answer: SignInLink}
  GET /sign-ins: {right: own, answer: SignIns}
  GET /sign-ins/{server}: {right: own, parameters: &server {server: tracker}, answer: SignIn}
  DELETE /sign-ins/{server}: {right: own, parameters: *server, answer: RevokedSignIn}
  GET /oauth/start/{secret}:
    right: anyone
    summary: The link that a person opens to sign in to an MCP server.
    note: >-
      `POST /sign-ins` gives the link, whose secret stands in for a key. A browser gets a page that
      says who will use the account. Any other client gets a 302 to the provider.
    parameters: {secret: from-the-link}
    media: {text/html: A page with a link to the provider.}
    error_media: &why {text/html: A page that says why nobody was signed in.}
    headers: [page, sign-in]
  GET /oauth/callback/{server}:
    right: anyone
    summary: Where the provider sends the person back, to finish a sign-in.
    note: >-
      Only the browser that opened the link can finish it. The path ends in `cimd`, and not in the
      server's name, where the provider knows the gateway by `/oauth/client.json`.
    query:
      state: Names the sign-in, and stands in for a key.
      code: The provider's authorization code.
    parameters: {server: tracker, state: from-the-provider, code: from-the-provider}
    media: {text/html: A page that says whom the sign-in now serves.}
    error_media: *why
    headers: [page]
  GET /oauth/client.json:
    right: anyone
    summary: The gateway's client ID metadata document, which a provider reads in place of a registration.
    answer: ClientDocument

Operations:
  GET /healthz: {right: anyone, answer: Probe}
  GET /readyz: {right: anyone, answer: Probe, error: Probe}
  GET /metrics: {right: scraper, media: {text/plain: Prometheus's text format.}}
  GET /runtime: {right: admin, answer: Runtime}
  GET /runtime/health: {right: admin, answer: Health}
  POST /runtime/rebuild: {right: admin, answer: Runtime}
  PUT /runtime/model: {right: admin, body: {model: gpt-4o}, answer: Runtime}
  GET /webhooks: {right: admin, answer: Webhooks, headers: [secret]}
  POST /markdown: {right: key, body: {text: It is **Paris**.}, answer: Markdown}
  GET /dashboard/stream:
    right: key
    summary: A WebSocket that carries one of the dashboard's long requests.
    note: >-
      The handshake needs no key, since a browser cannot send one there. The first message is the
      request's head, with the key, and must come within 10 seconds. If the status 100 comes back,
      the second is its body. The answer is a status with headers, the body in binary messages, and
      an empty one to end it. The request meets the same checks as over HTTP.
    socket: CarriedRequest
    body: {path: events, query: after=0, headers: {authorization: Bearer sk-ap3f9c}}
    answer: CarriedAnswer
