"""Writes the request for an upstream that speaks Anthropic Messages."""

import re
from hashlib import sha256

from agentpier.core.errors import Unsupported
from agentpier.core.memo import remembered, translated
from agentpier.core.messages import Json, fields_of
from agentpier.core.models import ModelInfo
from agentpier.core.request import ForcedTool, Request, Tool
from agentpier.formats.anthropic import thinking
from agentpier.formats.anthropic.caching import place_markers
from agentpier.formats.anthropic.names import BILLING, FORMAT, INSIDE
from agentpier.formats.anthropic.strict import StrictLimits, strict_schema
from agentpier.formats.anthropic.turns import Turns
from agentpier.formats.codec import encode, present
from agentpier.formats.effort import nearest_effort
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
# There is no JSON mode without a schema.
_ANY_JSON = "Answer with one JSON object and nothing else: no prose and no code fence."
_THIS_JSON = "Answer with JSON that follows this schema, with no prose and no code fence:"
_OPAQUE_ID = re.compile(r"(?=.*[A-Za-z])[\w-]{1,256}", re.ASCII)


def encode_request(request: Request, model: ModelInfo, dropped: set[str]) -> Json:
    body = {}
    if request.native:
        fields = forwarded(request.native, FORMAT, dropped)
        body = {name: value for name, value in fields.items() if value != INSIDE}
    if request.verbatim:
        body |= fields_of(request.verbatim, FORMAT)
    body["model"] = model.name
    turns = translated(request.memo, request.messages, Turns, model)
    system, body["messages"] = turns.system.copy(), turns.messages()
    if BILLING in body:
        _place_stamp(body.pop(BILLING), system, model, dropped)
    enforced = None
    if request.response_format:
        enforced = _add_format(body, system, request, model, dropped)
    if system:
        body["system"] = system
    if request.stream:
        body["stream"] = True
    _add_params(body, request.params, model, dropped)
    if request.tools:
        _add_tools(body, request, model, dropped, enforced)
    has_own_fields = request.native or request.verbatim or request.options
    if has_own_fields or turns.has_thinking or "reasoning_effort" in request.params:
        _add_thinking(body, request, model, dropped, turns.has_thinking)
    if "output_config" in body and model.facts:
        _fit_effort(body, request, model, dropped)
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


def _place_stamp(stamp: str, system: list[Json], model: ModelInfo, dropped: set[str]) -> None:
    if "claude" in model.name:
        system.insert(0, {"type": "text", "text": stamp})
    else:
        dropped.add(BILLING)


def _add_params(body: Json, params: Json, model: ModelInfo, dropped: set[str]) -> None:
    if params.get("n", 1) > 1:
        raise Unsupported("This provider gives one choice at a time: leave out `n`.", param="n")
    for name in params:
        if name in _SAME_NAME:
            body[name] = params[name]
        elif name not in _TRANSLATED:
            dropped.add(name)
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
        _add_user(body, params["user"])


def _add_user(body: Json, user: str) -> None:
    """The id may hold no address, name or phone number. A Messages client has been told so."""
    own = body.get("metadata", {}).get("user_id")
    is_safe = "@" not in own if own else _OPAQUE_ID.fullmatch(user)
    id = (own or user) if is_safe else sha256(user.encode()).hexdigest()
    body["metadata"] = body.get("metadata", {}) | {"user_id": id}


def _add_tools(
    body: Json, request: Request, model: ModelInfo, dropped: set[str], answer_schema: Json | None
) -> None:
    can_enforce = model.supports("response_schema") is not False
    entries, is_lax = remembered(request.memo, _tools, request.tools, can_enforce, answer_schema)
    if is_lax:
        dropped.add("strict")
    # They are copied because the cache markers on them can differ from turn to turn.
    body["tools"] = list(map(dict, entries)) if request.memo is not None else entries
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


def _tools(
    tools: list[Tool], can_enforce: bool, answer_schema: Json | None
) -> tuple[list[Json], bool]:
    """The entries, and whether a strict tool could not stay so."""
    entries, is_lax, allowance = [], False, StrictLimits()
    if answer_schema:
        allowance.take(answer_schema, is_tool=False)
    for tool in tools:
        entry = dict(fields_of(tool.native, FORMAT)) if tool.native else {}
        if not (tool.wire and entry):
            entry["name"] = tool.name
            if tool.description is not None:
                entry["description"] = tool.description
            schema = entry["input_schema"] = tool.parameters or {"type": "object", "properties": {}}
            if tool.strict and not (can_enforce and allowance.take(schema, is_tool=True)):
                entry.pop("strict", None)
                is_lax = True
            elif tool.strict and "strict" not in entry:  # A Messages client's goes as it is.
                entry |= {"input_schema": strict_schema(schema), "strict": True}
        elif tool.search and tool.search.max_uses:
            entry["max_uses"] = tool.search.max_uses
        if tool.cache:
            entry["cache_control"] = tool.cache
        entries.append(entry)
    return entries, is_lax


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


def _fit_effort(body: Json, request: Request, model: ModelInfo, dropped: set[str]) -> None:
    if not (asked := body["output_config"].get("effort")):
        return
    effort = None
    if model.supports("output_config") or model.supports("adaptive_thinking"):
        effort = nearest_effort("low" if asked in ("none", "minimal") else asked, model)
    if effort != asked:
        is_own = "output_config" in fields_of(request.verbatim, FORMAT)
        dropped.add("output_config.effort" if is_own else "reasoning_effort")
        _set_output(body, effort=effort)


def _add_format(
    body: Json, system: list[Json], request: Request, model: ModelInfo, dropped: set[str]
) -> Json | None:
    """Returns the schema if Anthropic will enforce it. Any other is asked for in the prompt."""
    assert request.response_format
    if (schema := request.response_format.schema) is None:
        system.append({"type": "text", "text": _ANY_JSON})
        return None
    is_own = "format" in body.get("output_config", ())
    if not is_own and model.supports("response_schema") is False:
        raise Unsupported(
            f"`{model.name}` cannot follow a JSON schema. Use `json_object`, or a tool.",
            param="response_format",
        )
    if (strict := remembered(request.memo, _enforceable, schema)) is None:
        dropped.add("response_format.strict")
        system.append({"type": "text", "text": f"{_THIS_JSON}\n{encode(schema).decode()}"})
        _set_output(body, format=None)
        return None
    if not is_own:
        _set_output(body, format={"type": "json_schema", "schema": strict})
    return schema


def _enforceable(schema: Json) -> Json | None:
    return strict_schema(schema) if StrictLimits().take(schema, is_tool=False) else None


def _set_output(body: Json, **fields: object) -> None:
    """The client's own `output_config` is not changed in place. None removes a field."""
    if config := present(**body.pop("output_config", {}) | fields):
        body["output_config"] = config
