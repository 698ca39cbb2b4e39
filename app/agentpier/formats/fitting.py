"""Fits a request to the model that gets it next, whichever wire it then goes out on."""

import math

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.memo import translated
from agentpier.core.messages import INSTRUCTION_ROLES, Json, Message, Text, ToolCall
from agentpier.core.models import ModelInfo
from agentpier.core.request import Request
from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.anthropic.names import FORMAT as ANTHROPIC
from agentpier.formats.codec import arguments_of, encode, set_fields, too_large
from agentpier.formats.effort import nearest_effort
from agentpier.formats.history import repair
from agentpier.formats.json_prompt import with_described_schema, with_json_prompt
from agentpier.formats.limits import MAX_VALUES, TooMuchJson, check_values
from agentpier.formats.readable import ContentFitter
from agentpier.formats.turn_order import add_in_order

_OPENAI_WIRES = ("openai", "openai-responses")
_FOLLOWS = {"system": (None,), "user": (None, "system", "assistant"), "assistant": ("user",)}
"""The roles that each may come after in a history that needs no fitting."""


class _AnyObject(Struct):
    """Decoding into this checks a JSON object without building it."""


_check_object = msgspec.json.Decoder(_AnyObject).decode


def fit(request: Request, model: ModelInfo, provider: str, wire: str, dropped: set[str]) -> Request:
    """A copy of `request` that `model` can take. What had to change is added to `dropped`."""
    params = request.params
    # Anthropic's clients must name a limit, and name the same one for every model.
    limit = params.get("max_tokens", 1)
    if limit > (most := model.facts.get("max_output_tokens") or math.inf):
        params = params | {"max_tokens": most}
        dropped.add("max_tokens")
    elif not limit and wire != ANTHROPIC:  # Others refuse a limit of 0, or take it for none.
        params = params | {"max_tokens": 1}
        dropped.add("max_tokens")
    if "reasoning_effort" in params and wire in _OPENAI_WIRES:
        effort = nearest_effort(params["reasoning_effort"], model)
        if effort != params["reasoning_effort"]:
            params = set_fields(params | {"reasoning_effort": effort})
            dropped.add("reasoning_effort")
    if "stop" in params and wire != "openai-responses":  # There we apply them ourselves.
        params = within_stop_limit(params, model, dropped)
    if format := request.response_format:
        if wire not in _OPENAI_WIRES:
            request = with_described_schema(request, format)
        elif request.keeps_format:
            request = with_json_prompt(request, format, model, dropped)
    messages = request.messages
    is_strict = model.facts.get("supports_any_turn_order") is False
    if not _is_bare_text(messages) or (is_strict and not _alternates(messages)):
        history = translated(request.memo, messages, _History, model, provider, wire)
        if history.dropped:
            _require_question(request, ContentFitter(model, wire, dropped))
            dropped |= history.dropped
        messages = history.messages.copy()
    # litellm changes the body that it is given, so no part of that can be sent twice.
    memo = None if wire == "litellm" else request.memo
    return replace(request, messages=messages, params=params, memo=memo)


def within_stop_limit(fields: Json, model: ModelInfo, dropped: set[str]) -> Json:
    """`fields` with only as many stop sequences as the model takes. The first ones are kept."""
    stop, most = fields.get("stop"), model.facts.get("max_stop_sequences")
    if not (most and isinstance(stop, list) and len(stop) > most):
        return fields
    dropped.add("stop")
    return fields | {"stop": stop[:most]}


class _History(Struct):
    model: ModelInfo
    provider: str
    wire: str
    messages: list[Message] = []
    call_ids: set[str] = set()
    dropped: set[str] = set()

    def extend(self, messages: list[Message]) -> None:
        messages = repair(messages, self.provider, self.call_ids)
        messages = ContentFitter(self.model, self.wire, self.dropped).readable(messages)
        if self.call_ids and self.wire not in _OPENAI_WIRES:
            _check_arguments(messages)
        if self.call_ids and self.wire in (*_OPENAI_WIRES, "litellm"):
            _mend_arguments(messages)
        if self.model.supports("any_turn_order") is False:
            add_in_order(self.messages, messages, moves_media=self.wire != "openai-responses")
        else:
            self.messages += messages


def _is_bare_text(messages: list[Message]) -> bool:
    """Whether they hold only text, which needs no repair and which any model can read."""
    for message in reversed(messages):  # A tool loop's last message settles it at once.
        if message.name or message.native or message.origin or message.role == "tool":
            return False
        for block in message.content:
            if type(block) is not Text or block.cache or block.native:
                return False
    return True


def _alternates(messages: list[Message]) -> bool:
    """Whether each is one text in a place where every chat template takes it."""
    previous: str | None = None
    for message in messages:
        block = message.content[0] if len(message.content) == 1 else None
        if not (type(block) is Text and block.text and previous in _FOLLOWS.get(message.role, ())):
            return False
        previous = message.role
    return previous != "system"


def _require_question(request: Request, fitter: ContentFitter) -> None:
    """Refuse media that cannot be read only where the user has just sent it, and can try again."""
    if request.tools and request.keeps_format == ANTHROPIC:
        return  # Claude Code joins a refused message to the next, so the refusals would never end.
    turns = (m for m in reversed(request.messages) if m.role not in INSTRUCTION_ROLES)
    last, before = next(turns, None), next(turns, None)
    # Chat's tool results hold only text, so agents send a tool's image as the user's.
    if last and last.role == "user" and not (before and before.role == "tool"):
        fitter.require_media(last)


def _mend_arguments(messages: list[Message]) -> None:
    """Servers such as llama.cpp parse past calls, and fail on one that the model wrote badly."""
    for index, message in enumerate(messages):
        for position, block in enumerate(message.content):
            if type(block) is ToolCall and not block.is_text:
                try:
                    _check_object(block.arguments)
                except (msgspec.DecodeError, UnicodeError, RecursionError):
                    if messages[index] is message:  # It may be the run's own record of the turn.
                        messages[index] = replace(message, content=message.content.copy())
                    mended = encode(arguments_of(block)).decode()
                    messages[index].content[position] = replace(block, arguments=mended)


def _check_arguments(messages: list[Message]) -> None:
    """Arguments came as strings, so the limit on the body's values has not seen inside them."""
    texts = [b.arguments for m in messages for b in m.content if type(b) is ToolCall]
    try:
        if sum(map(len, texts)) > LARGE_BYTES:
            check_values(map(str.encode, texts), MAX_VALUES)
    except TooMuchJson as excess:
        message = f"The arguments of the tool calls hold {excess}, which is the limit."
        raise too_large(message, param="messages") from None
