# An answer to each example request in routes.yaml, from a gateway with a fake provider, shortened.

POST /v1/chat/completions:
  id: chatcmpl-1a2d607fb5a3decb1dea0c07
  object: chat.completion
  created: 1798887177
  model: gpt-4o
  choices:
  - index: 0
    message: {role: assistant, content: Paris., refusal: null}
    logprobs: null
    finish_reason: stop
  usage:
    prompt_tokens: 10
    completion_tokens: 5
    total_tokens: 15
    prompt_tokens_details: {cached_tokens: 0}
    completion_tokens_details: {reasoning_tokens: 0}
POST /v1/messages:
  id: msg_1a2d607fb755f03295c387b9
  type: message
  role: assistant
  model: gpt-4o
  content:
  - {type: text, text: Paris.}
  stop_reason: end_turn
  stop_sequence: null
  usage: {input_tokens: 10, output_tokens: 5, cache_read_input_tokens: 0, cache_creation_input_tokens: 0}
POST /v1/messages/count_tokens:
  {input_tokens: 11}
POST /v1/completions:
  id: cmpl-1
  object: text_completion
  created: 1
  model: gpt-3.5-turbo-instruct
  choices:
  - {index: 0, finish_reason: stop, text: ' Paris.'}
  usage: {prompt_tokens: 8, completion_tokens: 2, total_tokens: 10}
POST /v1/responses: &responses
  id: resp_0123456789abcdef
  object: response
  created_at: 1798887177
  status: completed
  model: gpt-4o
  output:
  - id: msg_1a2d607fb7ad41f18d76d6320000
    type: message
    role: assistant
    content:
    - type: output_text
      text: Paris.
      annotations: []
      logprobs: []
    status: completed
  error: null
  incomplete_details: null
  completed_at: 1798887177
  usage:
    input_tokens: 10
    input_tokens_details: {cached_tokens: 0, cache_write_tokens: 0}
    output_tokens: 5
    output_tokens_details: {reasoning_tokens: 0}
    total_tokens: 15
  service_tier: default
  instructions: null
  previous_response_id: null
  store: true
  background: false
  tools: []
  tool_choice: auto
  parallel_tool_calls: true
  text:
    format: {type: text}
  reasoning: {effort: null, summary: null}
  max_output_tokens: null
  temperature: 1.0
  top_p: 1.0
  presence_penalty: 0.0
  frequency_penalty: 0.0
  top_logprobs: 0
  truncation: disabled
  metadata: {}
  max_tool_calls: null
  safety_identifier: null
  prompt_cache_key: null
POST /v1/responses/compact:
  id: resp_0123456789abcdef
  created_at: 1798887177
  usage:
    input_tokens: 10
    input_tokens_details: {cached_tokens: 0, cache_write_tokens: 0}
    output_tokens: 5
    output_tokens_details: {reasoning_tokens: 0}
    total_tokens: 15
  object: response.compaction
  output:
  - role: user
    content:
    - {type: input_text, text: 'What is the capital of France?'}
    type: message
    id: item_1a2d607fb7bbe6caf7b48355_0
    status: completed
  - {type: compaction, id: cmp_1a2d607fb7bbe6caf7b483550000, encrypted_content: 'agentpier-summary:UGFyaXMu'}
POST /v1/responses/input_tokens:
  {object: response.input_tokens, input_tokens: 11}
GET /v1/responses/{id}: *responses
GET /v1/responses/{id}/input_items:
  object: list
  data:
  - role: user
    content:
    - {type: input_text, text: Hi}
    type: message
    id: item_1a2d607fb86ea8ae0ee1c4a3_0
    status: completed
  first_id: item_1a2d607fb86ea8ae0ee1c4a3_0
  last_id: item_1a2d607fb86ea8ae0ee1c4a3_0
  has_more: false
POST /v1/responses/{id}/cancel: *responses
POST /v1beta/models/{model}:generateContent:
  candidates:
  - content:
      role: model
      parts:
      - {text: Paris.}
    index: 0
    finishReason: STOP
  modelVersion: gpt-4o
  responseId: run_0123456789abcdef
  usageMetadata: {promptTokenCount: 10, candidatesTokenCount: 5, totalTokenCount: 15}
POST /v1beta/models/{model}:streamGenerateContent:
  - candidates:
    - content:
        role: model
        parts:
        - {text: Paris.}
      index: 0
    modelVersion: gpt-4o
    responseId: run_0123456789abcdef
  - candidates:
    - content:
        role: model
        parts:
        - {text: ''}
      index: 0
      finishReason: STOP
    modelVersion: gpt-4o
    responseId: run_0123456789abcdef
    usageMetadata: {promptTokenCount: 10, candidatesTokenCount: 5, totalTokenCount: 15}
POST /v1beta/models/{model}:countTokens:
  {totalTokens: 11}
POST /v1beta/models/{model}:embedContent:
  embedding:
    values: [5.0, 0.5, -0.25]
  usageMetadata: {promptTokenCount: 7}
POST /v1beta/models/{model}:batchEmbedContents:
  embeddings:
  - values: [5.0, 0.5, -0.25]
  usageMetadata: {promptTokenCount: 7}
GET /v1beta/models:
  models:
  - name: models/shop
    displayName: shop
    inputTokenLimit: 128000
    supportedGenerationMethods: [generateContent, streamGenerateContent, countTokens]
  - name: models/auto
    displayName: auto
    inputTokenLimit: 922000
    supportedGenerationMethods: [generateContent, streamGenerateContent, countTokens]
GET /v1beta/models/{id}:
  name: models/gpt-4o
  displayName: gpt-4o
  inputTokenLimit: 128000
  supportedGenerationMethods: [generateContent, streamGenerateContent, countTokens]
POST /v1/embeddings:
  object: list
  data:
  - object: embedding
    index: 0
    embedding: [5.0, 0.5, -0.25]
  model: text-embedding-3-small
  usage: {prompt_tokens: 7, total_tokens: 7}
POST /v1/rerank: &rerank
  id: r-1
  model: cohere/rerank-v3.5
  usage: {total_tokens: 0}
  meta:
    billed_units: {search_units: 1}
  results:
  - {index: 1, relevance_score: 0.93}
  - {index: 0, relevance_score: 0.04}
POST /v2/rerank: *rerank
POST /rerank: *rerank
POST /v1/moderations:
  id: modr-1
  model: omni-moderation-latest
  results:
  - flagged: false
    categories: {violence: false}
POST /v1/audio/transcriptions: &audio-transcriptions
  text: Hello there.
  usage: {type: duration, seconds: 3}
POST /v1/audio/translations: *audio-transcriptions
POST /v1/audio/speech:
  (the bytes of an MP3 file)
POST /v1/images/generations: &images-generations
  created: 1
  data:
  - {b64_json: iVBORw0KGgo…}
  usage:
    input_tokens: 50
    input_tokens_details: {text_tokens: 10, image_tokens: 40}
    output_tokens: 200
    total_tokens: 250
POST /v1/images/edits: *images-generations
GET /v1/models:
  object: list
  data:
  - {id: shop, object: model, created: 0, owned_by: agentpier, context_length: 128000}
  - {id: auto, object: model, created: 0, owned_by: openai, context_length: 922000}
GET /v1/models/{id}:
  {id: gpt-4o, object: model, created: 0, owned_by: openai, context_length: 128000}
GET /resolve:
  provider: openai
  model: gpt-4o
  requested: shop
  profile: shop
  route: profile
  runner: agent
  runner_source: env-openai
  reason: 'the profile `shop`: `gpt-4o` is a model of openai, and OPENAI_API_KEY is set'
  fallbacks: []
POST /mcp/{profile}:
  jsonrpc: '2.0'
  id: 1
  result:
    tools:
    - name: refund
      description: Give money back.
      inputSchema:
        additionalProperties: false
        properties:
          order: {type: integer}
          amount: {type: number}
        required: [order, amount]
        type: object
GET /mcp/{profile}: |
  data: {"jsonrpc":"2.0","method":"notifications/tools/list_changed","params":{}}
GET /runs:
  data:
  - {id: run_0123456789abcdef, trace_id: 6cf58ff425375a4e18904268c28484f9, started: 1798887177.1, outcome: success,
    key: admin, model: gpt-image-1, route: family, runner_source: env-openai, provider: openai, served_model: gpt-image-1,
    duration_ms: 2.129, first_token_ms: 2.101, iterations: 1, input_tokens: 50, output_tokens: 200,
    cost_usd: 0.00845, finish_reason: stop, operation: image_edit}
  next_cursor: 1798887177143284run_1a2d607fbb7b6f0543a4cced
GET /runs/{id}:
  id: run_0123456789abcdef
  trace_id: dd76154c79bd36c8ad8bcd1e77152c9e
  started: 1798887177.1
  outcome: success
  key: admin
  model: gpt-4o
  route: family
  runner_source: env-openai
  provider: openai
  served_model: gpt-4o
  duration_ms: 0.329
  first_token_ms: 0.308
  iterations: 1
  input_tokens: 10
  output_tokens: 5
  cost_usd: 7.5e-05
  finish_reason: stop
  events:
  - {type: agent.conversation.start, model: gpt-4o, route: family, reason: '`gpt-4o` is a model of openai,
      and OPENAI_API_KEY is set', time: 1798887177.1, run_id: run_0123456789abcdef, trace_id: dd76154c79bd36c8ad8bcd1e77152c9e,
    span_id: 44c5f055678a92a2, runner_source: env-openai}
GET /runs/{id}/answer:
  text: Paris.
  reasoning: ''
  tool_calls: []
POST /runs/{id}/cancel:
  {id: run_0123456789abcdef, cancelled: true}
GET /usage:
  group_by: key,month
  data:
  - {key: admin, month: 2027-01, runs: 25, errors: 0, input_tokens: 253, output_tokens: 462, cost_usd: 0.01859542,
    unpriced_runs: 4, estimated_runs: 1}
GET /usage/balance:
  {key: team, budget_usd: 50.0, budget_period: month, spent_usd: 0.0, reserved_usd: 0.0, remaining_usd: 50.0,
    resets_at: 1801440000, rpm: 600, tpm: null, max_concurrent: null}
GET /events: |
  id: 2
  event: agent.message.start
  data: {"type":"agent.message.start","time":1798887177.0,"run_id":"run_0123456789abcdef","trace_id":"dc318caf8c2609c1a377c31cd38ad1f7","span_id":"419ec2c05ad12436","runner_source":"env-openai"}
POST /events/ticket:
  {ticket: dMVD1Sf_…, expires_in: 60}
GET /approvals:
  data:
  - id: apr_0123456789abcdef
    run_id: run_0123456789abcdef
    key: admin
    profile: shop
    tool_call_id: call_2
    tool_name: refund
    tool: shop.refund
    arguments: {order: 7, amount: 25}
    parameters:
      additionalProperties: false
      properties:
        order: {type: integer}
        amount: {type: number}
      required: [order, amount]
      type: object
    created_at: 1798887177.2
    expires_at: 1798887297.2
  next_cursor: null
  total: 1
GET /approvals/{id}:
  id: apr_0123456789abcdef
  run_id: run_0123456789abcdef
  key: admin
  profile: shop
  tool_call_id: call_2
  tool_name: refund
  tool: shop.refund
  arguments: {order: 7, amount: 25}
  parameters:
    additionalProperties: false
    properties:
      order: {type: integer}
      amount: {type: number}
    required: [order, amount]
    type: object
  created_at: 1798887177.2
  expires_at: 1798887297.2
POST /approvals/{id}:
  {id: apr_0123456789abcdef, decision: approve}
GET /approvals/{id}/file:
  {problem: This call does not write a file of the workspace.}
GET /whoami:
  key: admin
  is_admin: true
  is_open: false
  models: ['*']
  can_approve: true
  approves: ['*']
  can_scrape: true
  expires_at: null
  builds: 1
POST /keys:
  key: sk-ap3f9c…
  name: ann
  id: ann
  source: api
  status: active
  models: [gpt-*]
  rpm: null
  tpm: null
  max_concurrent: null
  max_detached: null
  budget_usd: 50.0
  budget_period: month
  can_approve: false
  approves: []
  can_scrape: false
  expires_at: null
  user_header: null
  created_at: 1798887177.2
  changed_at: 1798887177.2
  old_key_expires_at: null
GET /keys:
  data:
  - name: ann
    id: ann
    source: api
    status: active
    models: [gpt-*]
    rpm: null
    tpm: null
    max_concurrent: null
    max_detached: null
    budget_usd: 50.0
    budget_period: month
    can_approve: false
    approves: []
    can_scrape: false
    expires_at: null
    user_header: null
    created_at: 1798887177.2
    changed_at: 1798887177.2
    old_key_expires_at: null
    spent_usd: 0.0
    reserved_usd: 0.0
    remaining_usd: 50.0
    resets_at: 1801440000
  next_cursor: null
  total: 1
GET /keys/{name}:
  name: ann
  id: ann
  source: api
  status: active
  models: [gpt-*]
  rpm: null
  tpm: null
  max_concurrent: null
  max_detached: null
  budget_usd: 50.0
  budget_period: month
  can_approve: false
  approves: []
  can_scrape: false
  expires_at: null
  user_header: null
  created_at: 1798887177.2
  changed_at: 1798887177.2
  old_key_expires_at: null
  spent_usd: 0.0
  reserved_usd: 0.0
  remaining_usd: 50.0
  resets_at: 1801440000
PATCH /keys/{name}:
  name: ann
  id: ann
  source: api
  status: active
  models: [gpt-*]
  rpm: 60
  tpm: null
  max_concurrent: null
  max_detached: null
  budget_usd: 50.0
  budget_period: month
  can_approve: false
  approves: []
  can_scrape: false
  expires_at: null
  user_header: null
  created_at: 1798887177.2
  changed_at: 1798887177.3
  old_key_expires_at: null
POST /keys/{name}/rotate:
  key: sk-ap3f9c…
  name: ann
  id: ann
  source: api
  status: active
  models: [gpt-*]
  rpm: 60
  tpm: null
  max_concurrent: null
  max_detached: null
  budget_usd: 50.0
  budget_period: month
  can_approve: false
  approves: []
  can_scrape: false
  expires_at: null
  user_header: null
  created_at: 1798887177.2
  changed_at: 1798887177.3
  old_key_expires_at: 1798890777.3
GET /key-changes:
  data:
  - by: admin
    actor: null
    address: 127.0.0.1
    time: 1798887177.3
    action: rotated
    name: ann
    id: ann
    before: {}
    after: {}
  - by: admin
    actor: null
    address: 127.0.0.1
    time: 1798887177.3
    action: updated
    name: ann
    id: ann
    before: {}
    after: {rpm: 60}
  - by: admin
    actor: null
    address: 127.0.0.1
    time: 1798887177.2
    action: created
    name: ann
    id: ann
    before: {}
    after:
      models: [gpt-*]
      budget_usd: 50.0
  next_cursor: null
POST /admin-key:
  {saved_in: /srv/agentpier/.env}
POST /sign-ins:
  {server: tracker, key: admin, user: null, url: 'http://127.0.0.1:8000/oauth/start/a94e…', expires_at: 1798888977.3}
GET /sign-ins:
  data:
  - server: tracker
    key: admin
    user: null
    state: active
    scopes: [read]
    signed_in_at: 1798887177.4
  next_cursor: null
  servers:
  - {name: tracker, scope: key}
GET /sign-ins/{server}:
  server: tracker
  key: admin
  user: null
  state: active
  scopes: [read]
  signed_in_at: 1798887177.4
GET /healthz:
  {status: ok}
GET /readyz:
  {status: ready}
GET /metrics: |
  # HELP agentpier_state_up Whether the store can be read and written.
  # TYPE agentpier_state_up gauge
  agentpier_state_up 1.0
GET /runtime: &runtime
  status: ready
  active_model: sonnet
  default:
    provider: openai
    model: gpt-6.2-sol
    requested: auto
    route: default
    runner: agent
    runner_source: env-openai
    reason: OPENAI_API_KEY is set
    fallbacks: []
    tools: []
  builds: 1
  directory: /srv/agentpier
  config: /srv/agentpier/agentpier.yaml
  runs_in_flight: 1
  store: {kind: sqlite}
  providers:
  - name: openai
    wire: openai
    endpoints:
    - {id: openai#0, status: ready, in_flight: 0}
  - name: cohere
    wire: openai
    endpoints:
    - {id: cohere#0, status: ready, in_flight: 0}
  mcp_servers:
  - {name: tracker, status: signed_out, transport: http, tools: 0, scope: key, instances: 1, error: The
      MCP server `tracker` needs a sign-in for the key `admin`.}
  profiles:
  - provider: openai
    model: gpt-4o
    requested: shop
    profile: shop
    route: profile
    runner: agent
    runner_source: env-openai
    reason: 'the profile `shop`: `gpt-4o` is a model of openai, and OPENAI_API_KEY is set'
    fallbacks: []
    tools:
    - {name: refund, tool: shop.refund, description: Give money back., denied: false, needs_approval: true}
GET /runtime/health:
  status: ready
  problems: []
  answering: [cohere, openai]
  replicas: 1
POST /runtime/rebuild: *runtime
PUT /runtime/model: *runtime
GET /webhooks:
  data:
  - name: chat
    events: [key.budget.reached]
    generated_secret: whsec_nYXS…
    pending: 0
POST /markdown:
  blocks:
  - tag: p
    children:
    - 'It is '
    - tag: strong
      children: [Paris]
    - .
    line: 0
DELETE /v1/responses/{id}:
  {id: resp_0123456789abcdef, object: response, deleted: true}
DELETE /keys/{name}:
  {name: ann, id: ann, status: revoked}
DELETE /sign-ins/{server}:
  {server: tracker, key: admin, user: null, deleted: true, revoked_at_provider: true}
GET /v1/responses: {type: response.output_text.delta, sequence_number: 4, output_index: 0, delta: Paris.}
GET /dashboard/stream:
  status: 200
  headers: {content-type: text/event-stream}
GET /oauth/start/{secret}: |
  <h1>Sign in to tracker</h1>
  …
GET /oauth/callback/{server}: |
  <h1>Signed in</h1>
  …
GET /oauth/client.json:
  client_id: https://ai.example/oauth/client.json
  client_name: Agentpier
  redirect_uris: ["https://ai.example/oauth/callback/cimd"]
  grant_types: [authorization_code, refresh_token]
  response_types: [code]
  token_endpoint_auth_method: none
