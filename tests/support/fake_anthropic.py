"""Anthropic's Messages API, with the rules that it enforces on each generation of models."""

import hashlib
import json
import re

from aiohttp import web

from tests.support.tool_rules import check_anthropic
from tests.support.upstream import KEY, Failure, FakeUpstream, Refused, require, sse, words

COUNT_FIELDS = {
    "model", "messages", "system", "tools", "tool_choice", "thinking", "output_config",
    "cache_control", "speed", "context_management",
}  # fmt: skip
FIELDS = COUNT_FIELDS | {
    "max_tokens", "stream", "temperature", "top_p", "top_k", "stop_sequences", "metadata",
    "service_tier", "container", "inference_geo", "diagnostics",
}  # fmt: skip
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
THINKING = ("thinking", "redacted_thinking")
CACHE_LOOKBACK = 20


class FakeAnthropic(FakeUpstream):
    """The model's name picks the rules: `claude-haiku-4-5` is old, `claude-sonnet-5-5` new."""

    def __init__(self, key=KEY, **options):
        super().__init__(key, **options)
        self.models = ["claude-listed"]
        self.extra_fields = set()
        """Further top-level fields to accept, as if the API had grown."""
        self.cache_reads = []
        """For each accepted call, how many tools and blocks of its prompt came from the cache."""
        self._cached = set()

    @property
    def base_url(self):
        return self.url

    def routes(self):
        return [
            web.post("/v1/messages", self.answer),
            web.post("/v1/messages/count_tokens", self.count_tokens),
            web.get("/v1/models", self.list_models),
        ]

    def envelope(self, status, message):
        kind = ERROR_TYPES.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    async def list_models(self, request):
        if self.key and request.headers.get("x-api-key") != self.key:
            return self._fail(Failure(401, "invalid x-api-key"))
        listed = self.models[: int(request.query.get("limit", 20))]
        return web.json_response({"data": [{"type": "model", "id": name} for name in listed]})

    async def count_tokens(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        try:
            self._check_prompt(request, body, COUNT_FIELDS)
        except Refused as refusal:
            return self._fail(Failure(refusal.status, str(refusal)))
        return web.json_response({"input_tokens": 1000 + len(_prompt(body))})

    def check(self, request, body):
        self._check_prompt(request, body, FIELDS | self.extra_fields)
        require(type(body.get("max_tokens")) is int, "max_tokens: Field required")
        limit = 64000 if _version(body) and _version(body) < (4, 6) else 128000
        require(body["max_tokens"] <= limit, f"max_tokens: {body['max_tokens']} > {limit}")
        budget = body.get("thinking", {}).get("budget_tokens", -1)
        require(budget < body["max_tokens"], "`max_tokens` must be greater than the budget")
        require("@" not in body.get("metadata", {}).get("user_id", ""), "user_id is an address")
        _check_sampling(body)
        self._use_cache(_prompt(body))

    def _check_prompt(self, request, body, fields):
        sent = request.headers.get("x-api-key")
        require(not self.key or sent == self.key, f"invalid x-api-key: {sent}", 401)
        require(request.headers.get("anthropic-version"), "anthropic-version: header is required")
        require(body.keys() <= fields, f"{body.keys() - fields}: Extra inputs are not permitted")
        require(body.get("messages"), "messages: at least one message is required")
        for stop in body.get("stop_sequences", ()):
            require(stop.strip(), "stop_sequences: each must contain non-whitespace")
        if format := body.get("output_config", {}).get("format"):
            _check_strict(format["schema"])
        _check_tools(body)
        _check_blocks(body)
        _check_turns(body)
        _check_thinking(body)

    def _use_cache(self, prompt):
        digest, prefixes = hashlib.sha256(), []
        for block in prompt:
            digest.update(_canonical(block).encode())
            prefixes.append(digest.hexdigest())
        marks = [n for n, block in enumerate(prompt) if "cache_control" in block]
        reach = [n for mark in marks for n in range(max(mark - CACHE_LOOKBACK, 0), mark + 1)]
        self.cache_reads.append(
            max((n + 1 for n in reach if prefixes[n] in self._cached), default=0)
        )
        self._cached.update(prefixes[mark] for mark in marks)

    def whole(self, reply, body):
        content = []
        if reply.reasoning:
            signature = _sign(reply.reasoning, body, len(body["messages"]))
            content.append(
                {"type": "thinking", "thinking": reply.reasoning, "signature": signature}
            )
        if reply.text:
            content.append({"type": "text", "text": reply.text})
        for call in reply.calls:
            id = call.id or f"toolu_{self.number():024}"
            content.append({"type": "tool_use", "id": id, "name": call.name, "input": _input(call)})
        stops = {"length": "max_tokens", "content_filter": "refusal"}
        return {
            "id": "msg_upstream",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": stops.get(reply.finish, "tool_use" if reply.calls else "end_turn"),
            "stop_sequence": None,
            "usage": {
                "input_tokens": reply.input_tokens - reply.cached_tokens,
                "cache_read_input_tokens": reply.cached_tokens,
                "cache_creation_input_tokens": 0,
                "output_tokens": reply.output_tokens,
            },
        }

    def frames(self, reply, body):
        message = self.whole(reply, body)
        usage = message["usage"] | {"output_tokens": 1}
        opening = message | {"content": [], "stop_reason": None, "usage": usage}
        yield event("message_start", message=opening)
        calls = iter(reply.calls)
        for index, block in enumerate(message["content"]):
            if block["type"] == "text":
                start = {"text": ""}
                deltas = [{"type": "text_delta", "text": word} for word in words(reply.text)]
            elif block["type"] == "thinking":
                start = {"thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": w} for w in words(reply.reasoning)]
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            else:
                start, text = {"input": {}}, next(calls).text
                pieces = ["", *(words(text) if text != "{}" else ())]
                deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces]
            yield event("content_block_start", index=index, content_block=block | start)
            for delta in deltas:
                yield event("content_block_delta", index=index, delta=delta)
            yield event("content_block_stop", index=index)
        yield event("ping")
        ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield event("message_delta", delta=ending, usage={"output_tokens": reply.output_tokens})
        yield event("message_stop")


def event(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def _input(call):
    """A whole answer holds an object even where the limit cut the arguments off."""
    try:
        return json.loads(call.text)
    except ValueError:
        return {}


def _version(body):
    """Such as `(4, 5)`. A name that is not Claude's gets only the rules that all models share."""
    found = re.search(r"claude-[a-z]+-(\d+)(?:-(\d)\b)?", body["model"])
    return (int(found[1]), int(found[2] or 0)) if found else None


def _always_thinks(body):
    return (_version(body) or (0,)) >= (5, 1) and "haiku" not in body["model"]


def _thinks(body):
    default = "adaptive" if (_version(body) or (0,)) >= (5,) else "disabled"
    return body.get("thinking", {}).get("type", default) != "disabled"


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _prompt(body, upto=None):
    turns = [block for turn in body["messages"][:upto] for block in _blocks(turn["content"])]
    loaded = [tool for tool in body.get("tools", ()) if not tool.get("defer_loading")]
    return [*loaded, *_blocks(body.get("system", [])), *turns]


def _canonical(block):
    return json.dumps({k: v for k, v in block.items() if k != "cache_control"}, sort_keys=True)


def _sign(thinking, body, position):
    """From Claude 5.1, a signature also covers everything before its turn."""
    is_bound = (_version(body) or (0,)) >= (5, 1)
    prefix = "".join(map(_canonical, _prompt(body, position))) if is_bound else ""
    return "sig" + hashlib.sha256((prefix + thinking).encode()).hexdigest()


def _check_sampling(body):
    given = body.keys() & {"temperature", "top_p", "top_k"}
    require(0 <= body.get("temperature", 1) <= 1, "temperature: range: 0..1")
    if version := _version(body):
        require(version < (4, 7) or not given, f"{given} is deprecated for this model")
        require(not given >= {"temperature", "top_p"}, "use only one of temperature and top_p")
    if _thinks(body):
        require(body.get("temperature", 1) == 1, "temperature must be 1 when thinking is enabled")
        require(body.get("top_p", 1) >= 0.95, "top_p must be 0.95 or more when thinking is enabled")
        require("top_k" not in body, "top_k must be unset when thinking is enabled")


def _check_strict(schema):
    refused = schema.keys() & {"minimum", "maximum", "minLength", "maxLength", "maxItems", "oneOf"}
    require(not refused, f"schema: {refused} is not supported")
    if schema.get("type") == "object":
        require(schema.get("additionalProperties") is False, "additionalProperties must be false")
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for child in (*inner, *schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        _check_strict(child)


def _check_tools(body):
    tools = body.get("tools", [])
    custom = [tool for tool in tools if tool.get("type", "custom") == "custom"]
    require(len({tool["name"] for tool in custom}) == len(custom), "tool names must be unique")
    require(sum(bool(tool.get("strict")) for tool in custom) <= 20, "Too many strict tools")
    for tool in custom:
        require(re.fullmatch(r"[\w-]{1,128}", tool["name"], re.ASCII), "invalid tool name")
        require(tool.get("input_schema", {}).get("type") == "object", "input_schema.type: required")
        if tool.get("strict"):
            _check_strict(tool["input_schema"])
    check_anthropic(custom, body.get("output_config", {}).get("format", {}).get("schema"))
    if choice := body.get("tool_choice"):
        require(tools, "tool_choice may only be specified while providing tools")
        require(choice["type"] != "none" or len(choice) == 1, "tool_choice.none: extra inputs")
        if choice["type"] in ("any", "tool"):
            require(not _always_thinks(body), "this model does not support forced tool use")
            is_budgeted = body.get("thinking", {}).get("type") == "enabled"
            require(not is_budgeted, "Thinking may not be enabled when tool_choice forces tool use")


def _check_blocks(body):
    blocks = _prompt(body)
    for result in [block for block in blocks if block.get("type") == "tool_result"]:
        require(result.get("content") or not result.get("is_error"), "an error needs content")
        blocks += _blocks(result.get("content") or [])
    markers = sum("cache_control" in block for block in (*blocks, body))
    require(markers <= 4, f"A maximum of 4 blocks with cache_control. Found {markers}.")
    for block in blocks:
        if block.get("type") == "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
        elif block.get("type") in THINKING:
            require("cache_control" not in block, "cache_control: Extra inputs are not permitted")
        elif block.get("type") == "image" and block["source"]["type"] == "base64":
            media_type = block["source"]["media_type"]
            require(re.fullmatch("image/(jpeg|png|gif|webp)", media_type), "invalid media_type")


def _check_turns(body):
    turns, seen, unanswered = body["messages"], set(), set()
    roles = [None, *(turn["role"] for turn in turns), "assistant"]
    for position, turn in enumerate(turns):
        blocks = _blocks(turn["content"])
        require(blocks or "output_config" in turn, f"messages.{position}: content is empty")
        if turn["role"] == "system":
            require((_version(body) or (0,)) >= (4, 8), 'Unexpected role "system"')
            neighbours = (roles[position], roles[position + 2])
            require(neighbours == ("user", "assistant"), "a system message must follow a user turn")
        else:
            require(turn["role"] in ("user", "assistant"), f"Unexpected role {turn['role']}")
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require(sorted(results) == sorted(unanswered), "each `tool_use` needs one `tool_result`")
        first = {block["type"] for block in blocks[: len(results)]}
        require(first <= {"tool_result"}, "`tool_result` blocks must come first")
        unanswered = set()
        for call in (block for block in blocks if block["type"] == "tool_use"):
            require(re.fullmatch(r"[\w-]+", call["id"], re.ASCII), "tool_use.id: invalid pattern")
            require(call["id"] not in seen, "`tool_use` ids must be unique")
            require(isinstance(call["input"], dict), "tool_use.input: must be an object")
            seen.add(call["id"])
            unanswered.add(call["id"])
    require(not unanswered, "each `tool_use` needs one `tool_result`")
    if turns[-1]["role"] == "assistant" and (text := _blocks(turns[-1]["content"])[-1].get("text")):
        require((_version(body) or (0,)) < (4, 6), "This model does not support prefill")
        require(text == text.rstrip(), "final assistant content cannot end with whitespace")


def _check_thinking(body):
    thinking, version = body.get("thinking", {}), _version(body)
    kind = thinking.get("type")
    require(("budget_tokens" in thinking) == (kind == "enabled"), "thinking: wrong fields")
    require(thinking.get("budget_tokens", 1024) >= 1024, "budget_tokens must be at least 1024")
    effort = body.get("output_config", {}).get("effort", "low")
    require(effort in ("low", "medium", "high", "xhigh", "max"), "output_config.effort: invalid")
    if version:
        require(kind != "adaptive" or version >= (4, 6), "adaptive thinking is not supported")
        require(kind != "enabled" or version < (4, 7), "thinking.type.enabled is not supported")
        require(kind != "disabled" or not _always_thinks(body), "thinking cannot be disabled")
        takes_effort = version >= (4, 6) or "opus" in body["model"]
        require(
            takes_effort or "effort" not in body.get("output_config", {}), "effort: unsupported"
        )
        require(effort != "xhigh" or version >= (4, 7), "this model does not support xhigh")
    ongoing = []
    for position, turn in enumerate(body["messages"]):
        blocks = _blocks(turn["content"])
        if turn["role"] == "assistant":
            ongoing.append((position, [block["type"] in THINKING for block in blocks]))
        elif turn["role"] == "user" and blocks[0]["type"] != "tool_result":
            ongoing = []
        for n, block in enumerate(blocks):
            if block["type"] == "thinking":
                is_valid = block.get("signature") == _sign(block["thinking"], body, position)
                at = f"messages.{position}.content.{n}"
                require(is_valid, f"{at}: Invalid `signature` in `thinking` block")
    if ongoing and kind == "enabled":
        position, is_thinking = ongoing[0]
        require(is_thinking[0], f"messages.{position}.content.0.type: Expected `thinking` first")
    if version and not _thinks(body):
        edits = json.dumps(body.get("context_management"))
        require("clear_thinking" not in edits, "`clear_thinking` requires thinking to be enabled")
        for position, is_thinking in ongoing:
            require(not any(is_thinking), f"messages.{position}: `thinking` while it is disabled")
