"""Writes the request for an upstream that speaks Anthropic Messages."""

from agentpier.core.errors import Unsupported
from agentpier.core.memo import Memo, remembered, translated
from agentpier.core.messages import Json, fields_of
from agentpier.core.models import ModelInfo
from agentpier.core.request import ForcedTool, Request, Tool
from agentpier.formats.anthropic import thinking
from agentpier.formats.anthropic.caching import place_markers
from agentpier.formats.anthropic.names import FORMAT
from agentpier.formats.anthropic.strict import strict_schema
from agentpier.formats.anthropic.turns import Turns
from agentpier.formats.codec import present
from agentpier.formats.options import forwarded, with_defaults

_SAME_NAME = ("temperature", "top_p", "top_k")
_TRANSLATED = frozenset({
    *_SAME_NAME, "max_tokens", "stop", "n", "reasoning_effort", "parallel_tool_calls", "user",
})  # fmt: skip
_GENERATION_ONLY = frozenset({
    *_SAME_NAME, "max_tokens", "stop_sequences", "stream", "metadata", "service_tier",
    "container", "inference_geo", "diagnostics",
})  # fmt: skip
_UNKNOWN_MODEL_LIMIT = 8192
_MAX_STRICT_TOOLS = 20
# There is no JSON mode without a schema.
_ANY_JSON = "Answer with one JSON object and nothing else: no prose and no code fence."


def encode_request(request: Request, model: ModelInfo, dropped: set[str]) -> Json:
    body = forwarded(request.native, FORMAT, dropped) if request.native else {}
    if request.verbatim:
        body |= fields_of(request.verbatim, FORMAT)
    body["model"] = model.name
    turns = translated(request.memo, request.messages, Turns, model)
    system, body["messages"] = turns.system.copy(), turns.messages()
    if request.response_format and request.response_format.schema is None:
        system.append({"type": "text", "text": _ANY_JSON})
    if system:
        body["system"] = system
    if request.stream:
        body["stream"] = True
    _add_params(body, request.params, model, dropped)
    if request.tools:
        _add_tools(body, request, model, dropped)
    _add_thinking(body, request, model, dropped, turns.has_thinking)
    if "output_config" in body and model.facts:
        _fit_effort(body, model, dropped)
    if request.response_format and request.response_format.schema is not None:
        _add_format(body, request.response_format.schema, model, request.memo)
    if (request.tools or turns.marked) and model.supports("prompt_caching") is not False:
        is_automatic = "cache_control" in body or "cache_control" in request.options
        place_markers(body, turns.marked, dropped, is_automatic=is_automatic)
    if request.options:
        # Two kinds of thinking cannot be merged field by field.
        with_defaults(body, {k: v for k, v in request.options.items() if k != "thinking"})
    if given := body.keys() & _SAME_NAME:
        for name in thinking.refused_sampling(given, body, model):
            del body[name]
            dropped.add(name)
    return body


def encode_count(request: Request, model: ModelInfo, dropped: set[str]) -> Json:
    body = encode_request(request, model, dropped)
    return {name: value for name, value in body.items() if name not in _GENERATION_ONLY}


def _add_params(body: Json, params: Json, model: ModelInfo, dropped: set[str]) -> None:
    if params.get("n", 1) > 1:
        raise Unsupported("This provider gives one choice at a time: leave out `n`.", param="n")
    dropped |= params.keys() - _TRANSLATED
    for name in _SAME_NAME:
        if name in params:
            body[name] = params[name]
    limit = model.facts.get("max_output_tokens")
    body["max_tokens"] = params.get("max_tokens", limit or _UNKNOWN_MODEL_LIMIT)
    if limit and body["max_tokens"] > limit:
        body["max_tokens"] = limit
        dropped.add("max_tokens")
    if asked := params.get("stop"):
        # A sequence of nothing but whitespace is refused.
        body["stop_sequences"] = [stop for stop in asked if stop.strip()]
        if body["stop_sequences"] != asked:
            dropped.add("stop")
    if "user" in params:
        body.setdefault("metadata", {"user_id": params["user"]})


def _add_tools(body: Json, request: Request, model: ModelInfo, dropped: set[str]) -> None:
    strict = sum([bool(tool.strict) for tool in request.tools])
    can_be_strict = strict <= _MAX_STRICT_TOOLS and model.supports("response_schema") is not False
    if strict and not can_be_strict:
        dropped.add("strict")
    # They are copied because the cache markers on them can differ from turn to turn.
    body["tools"] = list(map(dict, remembered(request.memo, _tools, request.tools, can_be_strict)))
    asked = request.tool_choice
    choice: Json
    if isinstance(asked, ForcedTool):
        choice = {"type": "tool", "name": asked.name}
    else:
        choice = {"type": "any" if asked == "required" else asked or "auto"}
    if choice["type"] in ("tool", "any") and model.supports("forced_tool_use") is False:
        raise Unsupported(
            f"`{model.name}` cannot be forced to call a tool. Set `tool_choice` to `auto` and ask "
            "for the call in the prompt, or choose another model.",
            param="tool_choice",
        )
    if request.params.get("parallel_tool_calls") is False and asked != "none":
        choice["disable_parallel_tool_use"] = True
    if asked or len(choice) > 1:
        body["tool_choice"] = choice


def _tools(tools: list[Tool], can_be_strict: bool) -> list[Json]:
    return [_tool(tool, can_be_strict) for tool in tools]


def _tool(tool: Tool, can_be_strict: bool) -> Json:
    entry = dict(fields_of(tool.native, FORMAT))
    if not entry:
        entry = present(name=tool.name, description=tool.description)
        entry["input_schema"] = {"type": "object", "properties": {}} | (tool.parameters or {})
        if tool.strict and can_be_strict:
            entry |= {"input_schema": strict_schema(entry["input_schema"]), "strict": True}
    if tool.cache:
        entry["cache_control"] = tool.cache
    return entry


def _add_thinking(
    body: Json, request: Request, model: ModelInfo, dropped: set[str], has_blocks: bool
) -> None:
    """A Messages client's own setting wins, then `reasoning_effort`, then the profile's option."""
    effort = request.params.get("reasoning_effort")
    is_native = request.verbatim is not None and request.verbatim.format == FORMAT
    if "thinking" in body:
        has_room = body["thinking"].get("budget_tokens", -1) < body["max_tokens"]
        if has_room and thinking.is_accepted(body["thinking"], model):
            return
        del body["thinking"]
        dropped.add("thinking")
    elif "effort" in body.get("output_config", ()):
        effort = None
    setting = "thinking"
    if effort:
        setting = "reasoning_effort"
        if (fields := thinking.fields_for(effort, model)) is None:
            dropped.add(setting)
        with_defaults(body, fields or {})
    elif "thinking" in request.options:
        body["thinking"] = request.options["thinking"]
    elif is_native:
        return
    if has_blocks or "thinking" in body or "context_management" in body:
        thinking.fit_thinking(body, model, dropped, setting, has_blocks)


def _fit_effort(body: Json, model: ModelInfo, dropped: set[str]) -> None:
    if model.supports("output_config") or model.supports("adaptive_thinking"):
        return
    config = dict(body.pop("output_config"))
    if config.pop("effort", None):
        dropped.add("output_config.effort")
    if config:
        body["output_config"] = config


def _add_format(body: Json, schema: Json, model: ModelInfo, memo: Memo | None) -> None:
    if "format" in body.get("output_config", ()):
        return
    if model.supports("response_schema") is False:
        raise Unsupported(
            f"`{model.name}` cannot follow a JSON schema. Use `json_object`, or a tool.",
            param="response_format",
        )
    format = {"type": "json_schema", "schema": remembered(memo, strict_schema, schema)}
    with_defaults(body, {"output_config": {"format": format}})
