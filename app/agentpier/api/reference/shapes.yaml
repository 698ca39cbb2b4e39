# The shapes of answers. A field is written as `name: type -- what it means`.
#
# A name that ends in `?` may be absent. A type is one of JSON's, a capitalised shape, a list
# such as `Key[]` or `(A | B)[]`, or any other word, which stands for itself; `|` separates
# choices. A shape with a `...` has more fields than are listed, and says there which.

# Errors

Error:
  error: ErrorDetail -- What went wrong.
ErrorDetail:
  message: string -- The cause, and what to do about it.
  type: string -- OpenAI's kind of error.
  code: string | null -- A stable name for the cause, such as `model_not_found`.
  param: string | null -- The field or parameter at fault.
AnthropicError:
  type: error
  error: AnthropicErrorDetail -- What went wrong.
AnthropicErrorDetail:
  type: string -- Anthropic's kind of error.
  message: string -- The cause, and what to do about it.
  code: string | null -- A stable name for the cause.
GoogleError:
  error: GoogleErrorDetail -- What went wrong.
GoogleErrorDetail:
  code: integer -- The HTTP status.
  message: string -- The cause, and what to do about it.
  status: string -- Google's kind of error.
  details: object[] -- An `ErrorInfo`, whose `reason` is a stable name for the cause, and perhaps a `RetryInfo`.

# Chat and completions

ChatCompletion: &completion
  id: string -- The run's id under another prefix.
  object: chat.completion
  created: integer -- Unix seconds.
  model: string -- As the request named it.
  choices: ChatChoice[] -- The answers.
  usage?: ChatUsage | null -- Summed over all turns of the run.
  ...: Further fields of a provider with the same format pass through.
ChatChoice:
  index: integer -- Its place among the choices.
  message: ChatAnswer -- What the model said.
  finish_reason: stop | length | tool_calls | content_filter -- Why it ended.
  logprobs?: object | null -- The provider's, if they were asked for.
ChatAnswer:
  role?: assistant
  content?: string | null -- The text.
  refusal?: string | null -- Why the model declined.
  reasoning_content?: string -- The model's reasoning.
  reasoning_details?: object[] -- Signed reasoning, to send back with the next turn.
  tool_calls?: object[] -- Calls of the client's own tools, each with `id`, `type` and `function`.
  ...: Further fields of a provider with the same format pass through.
ChatUsage:
  prompt_tokens: integer -- With the cached ones.
  completion_tokens: integer -- With those of reasoning.
  total_tokens: integer -- The two together.
  prompt_tokens_details?: object -- Has `cached_tokens`.
  completion_tokens_details?: object -- Has `reasoning_tokens`.
ChatCompletionChunk:
  <<: *completion
  object: chat.completion.chunk
  choices: ChatDelta[] -- Empty in the chunk that has the usage. After the last chunk comes `[DONE]`.
ChatDelta:
  index: integer -- Its place among the choices.
  delta: ChatAnswer -- What to add to the answer.
  finish_reason?: string | null -- Why it ended, in its last chunk.
  logprobs?: object | null -- The provider's, if they were asked for.
TextCompletion:
  <<: *completion
  id: string -- The provider's id for it.
  object: text_completion
  choices: TextChoice[] -- The continuations.
  usage?: ChatUsage | null -- The tokens used.
TextChoice:
  index: integer -- Its place among the choices.
  text: string -- What follows the prompt.
  finish_reason?: string | null -- Why it ended.
  ...: &passed The provider's further fields pass through.

# Anthropic's messages

Message:
  id: string -- The run's id under another prefix.
  type: message
  role: assistant
  model: string -- As the request named it.
  content: MessageBlock[] -- What the model said, in order.
  stop_reason: string | null -- Such as `end_turn`, `max_tokens`, `tool_use` or `refusal`.
  stop_sequence: string | null -- The one that ended it.
  usage: MessageUsage -- Summed over all turns of the run.
  ...: &anthropic Further fields of Anthropic's pass through.
MessageBlock:
  type: string -- Such as `text`, `thinking` or `tool_use`.
  text?: string -- Of `text`.
  thinking?: string -- Of `thinking`.
  signature?: string -- Of `thinking`. Send it back unchanged.
  id?: string -- Of `tool_use`. The result names it.
  name?: string -- Of `tool_use`, the client's tool.
  input?: object -- Of `tool_use`, its arguments.
  ...: *anthropic
MessageUsage:
  input_tokens?: integer -- Without the cached ones.
  output_tokens: integer -- With those of thinking.
  cache_read_input_tokens?: integer -- Read from the provider's cache.
  cache_creation_input_tokens?: integer -- Written to it.
  ...: *anthropic
MessageEvent:
  type: string -- One of `message_start`, `content_block_start`, `content_block_delta`, `content_block_stop`, `message_delta`, `message_stop`, `ping` or `error`.
  message?: Message -- At the start, still empty.
  index?: integer -- The block that the event is about.
  content_block?: MessageBlock -- A block that begins.
  delta?: object -- What to add to the block, or to the message.
  usage?: MessageUsage -- At the end.
  error?: AnthropicErrorDetail -- Why the stream ends early.
MessageTokens:
  input_tokens: integer -- Exact where the provider can count, and else an estimate.

# Responses

Response:
  id: string -- For `previous_response_id` and the routes under `/v1/responses/{id}`.
  object: response
  created_at: integer -- Unix seconds.
  completed_at: integer | null -- Unix seconds.
  status: queued | in_progress | completed | incomplete | failed | cancelled -- How far it has come.
  model: string -- As the request named it.
  output: ResponseItem[] -- What the model said and did, in order.
  error: object | null -- The `code` and `message` of one that failed.
  incomplete_details: object | null -- The `reason` of one that was cut short.
  usage: ResponseUsage | null -- Summed over all turns of the run.
  background: boolean -- It goes on without its client.
  store: boolean -- It can be read and continued later.
  previous_response_id: string | null -- The response that it continues.
  ...: It also repeats the request's settings, such as `instructions`, `tools` and `metadata`.
ResponseItem:
  type: string -- Such as `message`, `reasoning`, `function_call`, `mcp_call` or `compaction`.
  id?: string -- For `item_reference`.
  status?: string -- Such as `in_progress` or `completed`.
  role?: string -- Of a message.
  content?: object[] -- Of a message, its parts, each with a `type` and mostly a `text`.
  call_id?: string -- Of a call. Its result names it.
  name?: string -- Of a call, the tool.
  arguments?: string -- Of a call, as JSON.
  encrypted_content?: string | null -- Of reasoning or a compaction. Send it back unchanged.
  ...: Each type has the further fields that OpenAI gives it.
ResponseUsage:
  input_tokens: integer -- With the cached ones.
  input_tokens_details: object -- Has `cached_tokens` and `cache_write_tokens`.
  output_tokens: integer -- With those of reasoning.
  output_tokens_details: object -- Has `reasoning_tokens`.
  total_tokens: integer -- Input and output together.
ResponseEvent:
  type: string -- Such as `response.output_text.delta`. The last is `response.completed`, `response.incomplete` or `response.failed`.
  sequence_number: integer -- For `starting_after`.
  response?: Response -- At the start and at the end.
  output_index?: integer -- The item that the event is about.
  item?: ResponseItem -- An item that begins or is done.
  delta?: string -- What to add to the item.
  ...: Each type has the further fields that OpenAI gives it.
ResponseCreate:
  type: response.create
  stream_id?: string -- The response's events repeat it.
  previous_response_id?: string -- It can also name a response that was not stored, if that is the latest of its `stream_id`.
  generate?: boolean -- If false, no model is called, and the response is an empty one to continue from.
  ...: The fields of `POST /v1/responses`.
SocketError:
  type: error
  status: integer -- The status that a POST would have had.
  error: object -- As in an HTTP error.
  ...: The request's `stream_id`, if it had one.
Compaction:
  id: string -- The run's id under another prefix.
  object: response.compaction
  created_at: integer -- Unix seconds.
  output: ResponseItem[] -- The `input` to go on with. It has the user's messages and a summary.
  usage: ResponseUsage -- What the summary took.
InputTokens:
  object: response.input_tokens
  input_tokens: integer -- Exact where the provider can count, and else an estimate.
InputItems:
  object: list
  data: ResponseItem[] -- A page of the input.
  first_id: string | null -- Of this page's first item.
  last_id: string | null -- Pass it as `after`.
  has_more: boolean -- Another page follows.
DeletedResponse:
  id: string -- The response's.
  object: response
  deleted: boolean -- Always true.

# Gemini

GeneratedContent:
  candidates: Candidate[] -- The answers. On a stream, what to add to them.
  modelVersion: string -- As the request named it.
  responseId: string -- The run's id.
  usageMetadata?: GeminiUsage -- Summed over all turns. On a stream, in the last piece.
Candidate:
  index: integer -- Its place among the candidates.
  content: object -- A `role`, and `parts` with `text`, `thought` or `functionCall`.
  finishReason?: string -- Such as `STOP`, `MAX_TOKENS` or `SAFETY`.
  ...: Further fields of Google's pass through.
GeminiUsage:
  promptTokenCount: integer -- With the cached ones.
  cachedContentTokenCount?: integer -- Read from the provider's cache.
  candidatesTokenCount?: integer -- Without those of thinking.
  thoughtsTokenCount?: integer -- Those of thinking.
  totalTokenCount?: integer -- All together.
GeminiTokens:
  totalTokens: integer -- Exact where the provider can count, and else an estimate.
ContentEmbedding:
  embedding: GeminiVector -- The content's vector.
  usageMetadata?: GeminiUsage -- The tokens used.
ContentEmbeddings:
  embeddings: GeminiVector[] -- One for each request, in order.
  usageMetadata?: GeminiUsage -- The tokens used.
GeminiVector:
  values: number[] -- The vector.
GeminiModels:
  models: GeminiModel[] -- All that the key may use, on one page.
GeminiModel:
  name: string -- The id, after `models/`.
  displayName: string -- The id.
  description?: string -- A profile's.
  inputTokenLimit?: integer -- The longest prompt, if that is known.
  supportedGenerationMethods: string[] -- The actions that it is for.

# Vectors and media

Embeddings:
  object: list
  data: Embedding[] -- One for each input.
  model: string -- As the request named it.
  usage: object -- Has `prompt_tokens` and `total_tokens`.
Embedding:
  object: embedding
  index: integer -- The input's place.
  embedding: number[] | string -- The vector. With `encoding_format` of `base64`, its 32-bit floats.
Ranking:
  id?: string -- The provider's id for it.
  model?: string -- As the request named it.
  results: RankedDocument[] -- The most relevant first.
  usage?: object -- Has `total_tokens`.
  meta?: object -- Cohere's `billed_units`.
  ...: *passed
RankedDocument:
  index: integer -- Its place in the request's `documents`.
  relevance_score: number -- Higher is more relevant.
  document?: object -- With `return_documents`.
Moderation:
  id: string -- The provider's id for it.
  model: string -- The model that judged.
  results: Verdict[] -- One for each input.
  ...: *passed
Verdict:
  flagged?: boolean -- Some category applies.
  categories: object -- Whether each applies.
  category_scores?: object -- How likely each is.
  ...: *passed
Transcript:
  text: string -- What was said.
  usage?: object -- The seconds or tokens that it took.
  ...: With `verbose_json`, the provider adds `language`, `duration`, `segments` and others.
Images:
  created: integer -- Unix seconds.
  data: Image[] -- The images.
  usage?: object -- The tokens used, if the model counts them.
  ...: *passed
Image:
  b64_json?: string -- The file, in base64.
  url?: string -- Where the provider keeps it for a while.
  revised_prompt?: string -- The prompt as the model rewrote it.
ProviderEvent:
  type: string -- Such as `transcript.text.delta`, `speech.audio.delta` or `image_generation.completed`.
  ...: *passed

# Models

Models:
  object: list
  data: Model[] -- All that the key may use, on one page.
Model:
  id: string -- What a request's `model` may be.
  object: model
  created: integer -- Always 0.
  owned_by: string -- The provider, or `agentpier` for a profile.
  context_length?: integer -- The longest prompt in tokens, if that is known.
  description?: string -- A profile's.
AnthropicModels:
  data: AnthropicModel[] -- All that the key may use.
  has_more: boolean -- Always false.
  first_id: string | null -- Of the first model.
  last_id: string | null -- Of the last one.
AnthropicModel:
  type: model
  id: string -- What a request's `model` may be.
  display_name: string -- The same.
  created_at: string -- Always the start of 1970.
  max_input_tokens: integer | null -- The longest prompt, if that is known.
Target: &target
  provider: string -- The provider's name.
  model: string -- The model, as that provider calls it.
Deployment:
  <<: *target
  weight: number -- Its share of the runs, against the others' weights.
Resolution: &resolution
  <<: *target
  requested: string -- The name that was asked about.
  profile?: string -- The profile that it names.
  route: string -- The rule that matched the name.
  runner: string -- What runs the loop.
  runner_source: string -- Where the choice of provider came from.
  reason: string -- The same in words.
  deployments?: Deployment[] -- The models that share its runs.
  fallbacks: Target[] -- Those that are tried when it fails, in order.

# MCP

McpRequest:
  jsonrpc: &version 2.0 -- JSON-RPC's version.
  id?: string | integer -- A notification has none.
  method: string -- Such as `initialize`, `server/discover`, `tools/list` or `tools/call`.
  params?: object -- For `tools/call`, the tool's `name` and `arguments`.
McpAnswer:
  jsonrpc: *version
  id: string | integer | null -- The request's.
  result?: McpResult -- If it succeeded.
  error?: McpError -- If it did not.
McpResult:
  tools?: object[] -- Of `tools/list`, each with its `name`, `description` and `inputSchema`.
  content?: object[] -- Of `tools/call`, what the tool returned.
  isError?: boolean -- Of `tools/call`. The tool failed, or the call was denied.
  capabilities?: object -- Of `initialize` and `server/discover`. It offers tools only.
  ...: Each method has the further fields that MCP gives it.
McpError:
  code: integer -- JSON-RPC's.
  message: string -- The cause, and what to do about it.
  data?: object -- Mostly has the gateway's own `code`.
McpNotification:
  jsonrpc: *version
  method: string -- Such as `notifications/progress` or `notifications/tools/list_changed`.
  params?: object -- As MCP defines them.

# Runs and usage

Runs:
  data: Run[] -- The latest start first.
  next_cursor: &cursor string | null -- Pass it as `cursor` for the next page.
Run: &run
  id: string -- As in `x-agentpier-run-id`.
  trace_id: string -- Its OpenTelemetry trace.
  started: number -- Unix seconds.
  outcome: running | success | error | cancelled | interrupted -- How it ended, if it has.
  key: string -- The id of the key that made it.
  model: string -- As the caller named it.
  route: string -- The rule that matched the name.
  runner_source: string -- Where the choice of provider came from.
  provider?: string -- The one that answered last.
  served_model?: string -- The model that answered last.
  user?: string -- The end user.
  conversation_id?: string -- As the client gave it.
  operation?: string -- What it was for, unless that was `chat`.
  detached?: boolean -- It goes on without its client.
  duration_ms?: number -- With tools and waits for approval.
  first_token_ms?: number -- Until the model first answered.
  iterations?: integer -- Its turns.
  input_tokens?: integer -- Over all turns.
  output_tokens?: integer -- Over all turns.
  cost_usd?: number -- Absent if no call had a price.
  partial?: boolean -- Its tokens and cost include an estimate.
  unpriced?: boolean -- Some call had no known price, and is missing from the cost.
  finish_reason?: string -- Why the model stopped.
  error_code?: string -- Why it failed.
  compactions?: integer -- How often its prompt was compacted.
RunWithEvents:
  <<: *run
  events: Event[] -- Its steps, in order, without chunks.
  messages?: object[] -- What the client sent, if history keeps content.
  transcript?: object[] -- The turns that the run added, if history keeps content.
RunAnswer:
  text: string -- What the model has said so far.
  reasoning: string -- Its reasoning.
  tool_calls: object[] -- The calls that are left for the client to make.
CancelledRun:
  id: string -- The run's.
  cancelled: boolean -- Always true. A run that has ended gets a 409.
Usage:
  group_by: string -- As it was asked.
  data: UsageRow[] -- Days or months in order, and within each the costliest first.
UsageRow:
  group?: string | null -- With a single grouping, its value.
  key?: string | null -- The key's id.
  user?: string | null -- The end user.
  model?: string | null -- As the caller named it.
  served_model?: string | null -- The model that answered last.
  day?: string -- In UTC, as `2027-01-31`.
  month?: string -- In UTC, as `2027-01`.
  runs: integer -- How many started.
  errors: integer -- How many failed.
  input_tokens: integer -- Their sum.
  output_tokens: integer -- Their sum.
  cost_usd: number | null -- Null if no call had a price.
  unpriced_runs: integer -- The runs with a call that is missing from the cost.
  estimated_runs: integer -- The runs whose tokens and cost include an estimate.
Balance:
  key: string -- The key's id.
  budget_usd: &budget number | null -- The most that it may spend in a period.
  budget_period: &period day | week | month | total -- In UTC.
  spent_usd: number -- In this period.
  reserved_usd: &reserved number -- Set aside for calls that are under way.
  remaining_usd: &remaining number | null -- Null with no budget.
  resets_at: &resets number | null -- When the next period starts, in Unix seconds.
  rpm: &rpm integer | null -- Requests a minute.
  tpm: &tpm integer | null -- Tokens a minute.
  max_concurrent: &concurrent integer | null -- Runs at once.
Ticket:
  ticket: string -- For `GET /events?ticket=`.
  expires_in: integer -- Seconds.

# Approvals

Approvals:
  data: Approval[] -- The oldest first.
  next_cursor: *cursor
  total: integer -- How many wait in all.
Approval:
  id: string -- For `POST /approvals/{id}`.
  run_id: string -- The run that waits.
  key: string -- The id of that run's key.
  profile?: string -- That run's profile.
  detached?: boolean -- The run goes on without its client, and this outlasts a restart.
  kind?: question | sign_in -- Absent for a call. A question is a running tool's.
  tool_call_id: string -- The model's id for the call.
  tool_name: string -- The tool, as the model knows it.
  tool: string -- The tool, as rules name it.
  arguments: object -- The call's, or a question's defaults.
  parameters?: object -- The JSON Schema that edited arguments must meet.
  message?: string -- What a question or a sign-in says.
  url?: string -- The page that it asks to have opened.
  created_at: number -- Unix seconds.
  expires_at: number -- When it is denied for lack of an answer.
ReplacedFile:
  text?: string | null -- What the file holds now, or null if it is new.
  problem?: string -- Why that cannot be shown.
Decided:
  id: string -- The approval's.
  decision: approve | deny -- As it was sent.

# Keys

Rights:
  key: string -- The key's id.
  is_admin: boolean -- It may do everything.
  is_open: boolean -- The server has no keys, so every request is the admin's.
  models: &models string[] -- Patterns of the models and profiles that it may use.
  can_approve: &approve boolean -- It may decide the waiting calls of its own runs.
  approves: &approves string[] -- The profiles whose waiting calls it may decide for anyone.
  can_scrape: &scrape boolean -- It may read `/metrics`.
  expires_at: number | null -- Unix seconds.
  builds: integer -- It grows whenever this process loads a new setup.
KeySettings: &settings
  models?: *models
  rpm?: *rpm
  tpm?: *tpm
  max_concurrent?: *concurrent
  max_detached?: integer | null -- Unfinished detached runs at once.
  budget_usd?: *budget
  budget_period?: *period
  can_approve?: *approve
  approves?: *approves
  can_scrape?: *scrape
  expires_at?: number | string | null -- Unix seconds. A request may also give ISO 8601.
  user_header?: string | null -- The header that names the end user.
NewKey:
  name: string -- Up to 64 ASCII letters, digits and `_.@+-`.
  <<: *settings
Key: &key
  name: string -- What it is called in these routes.
  id: string -- What its runs and spend are kept under. That is its name, unless an earlier key had it.
  source: api | config -- A key of the config cannot be changed here.
  status: active | expired | displaced -- A stored key is displaced by the config's of the same name.
  <<: *settings
  created_at?: number -- Of a stored key, in Unix seconds.
  changed_at?: number -- Of a stored key, in Unix seconds.
  old_key_expires_at?: number | null -- When the secret from before a rotation stops working.
  spent_usd?: number -- In this period. It and the next three come with one key, or with `spend`.
  reserved_usd?: *reserved
  remaining_usd?: *remaining
  resets_at?: *resets
KeyWithSecret:
  key: string -- The secret. No other answer has it.
  <<: *key
Keys:
  data: Key[] -- By name.
  next_cursor: *cursor
  total: integer -- How many names match.
RevokedKey:
  name: string -- It is free again.
  id: string -- No later key gets it.
  status: revoked
KeyChanges:
  data: KeyChange[] -- The latest first.
  next_cursor: *cursor
KeyChange:
  time: number -- Unix seconds.
  action: created | updated | rotated | revoked -- What was done.
  name: string -- Of the key that was changed.
  id: string -- Of that key.
  by: string -- The key that made the change.
  actor: string | null -- Who held that key, by their own word.
  address: string | null -- Where the request came from.
  before: KeySettings -- The fields that differ, as they were.
  after: KeySettings -- The same, as they are.
SavedKey:
  saved_in: string -- The file that now holds it as `AP_API_KEY`.

# Sign-ins

SignInLink:
  <<: &whose
    server: string -- The MCP server's name.
    key: string | null -- The key that it serves, or null if it serves all.
    user: string | null -- The user of that key whom it serves.
  url: string -- Open it in a browser. It works once.
  expires_at: number -- Unix seconds.
SignIns:
  data: SignIn[] -- Those that the key may see.
  next_cursor: *cursor
  servers: SignInServer[] -- The MCP servers that take a sign-in.
SignIn:
  <<: *whose
  state: active | expired | unused -- It is unused once its server has left the config or moved.
  scopes: string[] -- What the provider granted.
  signed_in_at: number -- Unix seconds.
SignInServer:
  name: string -- Its name in `mcp_servers`.
  scope: shared | key | user | conversation -- Who shares one sign-in.
RevokedSignIn:
  <<: *whose
  deleted: boolean -- Always true.
  revoked_at_provider: boolean -- The provider confirmed that the tokens no longer work.

# Operations

ClientDocument:
  client_id: string -- This document's own address.
  client_name: string
  redirect_uris: string[] -- Where a provider may send people back.
  grant_types: string[]
  response_types: string[]
  token_endpoint_auth_method: none
CarriedRequest:
  path: events | v1/chat/completions -- A GET of the first, or a POST to the second.
  query?: string -- Without the question mark.
  headers?: object -- Any of `authorization`, `traceparent` and `x-agentpier-conversation-id`.
  size?: integer -- The body's length in bytes.
CarriedAnswer:
  status: integer -- 100 asks for the request's body. Any other is the answer's.
  headers: object -- The answer's headers.
Probe:
  status: string -- From `/healthz`, `ok`. From `/readyz`, the runtime's status or `draining`.
Runtime:
  status: string -- Such as `ready`, `no-providers`, or `error` when the last reload failed.
  error?: string -- Why it is not ready.
  warnings?: string[] -- What looks wrong in the setup.
  active_model?: string -- The name behind `auto`.
  default: ProfileReport | FailedProfile -- Where `auto` goes.
  builds: integer -- How many setups this process has loaded.
  directory: string -- The server's folder.
  config?: string -- Its config file.
  runs_in_flight: integer -- On this process.
  store: StoreReport -- Where state is kept.
  providers: ProviderReport[] -- Those that are set up.
  mcp_servers: McpServerReport[] -- Those of the config.
  profiles: (ProfileReport | FailedProfile)[] -- Where each goes, and its tools.
ProfileReport:
  <<: *resolution
  tools: ProfileTool[] -- Its server tools.
  error?: string -- Why its tools cannot be listed.
FailedProfile:
  requested: string -- Its name.
  error: string -- Why it cannot be used.
ProfileTool:
  name: string -- As the model knows it.
  tool: string -- As rules name it.
  description?: string -- What the model is told.
  denied: boolean -- A rule hides it from the model.
  needs_approval: boolean -- A call of it may wait for a person.
StoreReport:
  kind: sqlite | valkey -- Which store it is.
  problem?: string -- What is wrong with it now.
ProviderReport:
  name: string -- As in `provider/model`.
  wire: string -- The format that it speaks.
  endpoints: EndpointReport[] -- Its addresses and keys.
EndpointReport:
  id: string -- The provider's name and a number.
  status: string -- It is `down` while it is left out for failing.
  in_flight: integer -- Its calls that are under way.
McpServerReport:
  name: string -- Its name in `mcp_servers`.
  status: string -- Such as `ready`, `connecting`, `failed` or `signed_out`.
  transport: http | stdio -- How it is reached.
  tools: integer -- How many it offers.
  scope: shared | key | user | conversation -- Who shares one connection.
  instances: integer -- Its connections or processes.
  error?: string -- Why it is not ready.
Health:
  status: ready | warning | error -- The level of the worst problem.
  problems: Problem[] -- The errors first, and within a level the oldest.
  answering: string[] -- The providers that have answered a check or a call.
  replicas: integer -- How many were asked.
Problem:
  kind: provider | model | mcp_server | store | setup | replica -- What has the problem.
  name?: string -- Which one.
  level: warning | error -- How bad it is.
  code: string -- A stable name for the cause.
  message: string -- The cause in words.
  since?: number -- When it was first seen, in Unix seconds.
  last?: number -- When a call last failed, if none has been made for a while. It may be over.
  models?: string[] -- The provider's models that fail, unless all do.
  profiles?: string[] -- Those that depend on it, `auto` among them.
  replicas?: string[] -- Those that have the problem, if there are several.
Webhooks:
  data: Webhook[] -- Those of the config.
Webhook:
  name: string -- Its name in `webhooks`.
  events: string[] -- The notices that it takes.
  generated_secret?: string -- What signs its deliveries, if the config gives no secret.
  pending: integer -- The deliveries that wait.
  problem?: string -- Why the last one failed.
Markdown:
  blocks: (MarkdownNode | string)[] -- The paragraphs, lists, tables and so on.
MarkdownNode:
  tag: string -- The HTML element that it stands for.
  children?: (MarkdownNode | string)[] -- What it holds. A string is always plain text.
  attributes?: object -- Such as a link's `href`, or the `language` of code.
  line?: integer -- Where a block of the top level starts, counting from 0.
