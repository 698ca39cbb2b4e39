"""Reads what a Messages client sends."""

import re
from collections.abc import Mapping
from hashlib import sha256

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import (
    Block,
    Json,
    Message,
    Native,
    Opaque,
    Text,
    ToolResult,
    fields_of,
)
from agentpier.core.request import ForcedTool, JsonFormat, Request, ToolChoice
from agentpier.formats.anthropic import client_schema as schema
from agentpier.formats.anthropic.blocks import note_own_fields, read_content, unknown
from agentpier.formats.anthropic.client_answer import MessagesEncoder
from agentpier.formats.anthropic.client_tools import read_tools
from agentpier.formats.anthropic.names import BETA, BILLING, FORMAT, INSIDE
from agentpier.formats.anthropic.thinking import BUDGETS
from agentpier.formats.codec import present, validate
from agentpier.formats.context.summary_items import since_last

_KNOWN = frozenset({*schema.MessagesRequest.__struct_fields__, BETA, BILLING})
_VERBATIM = ("thinking", "output_config", "metadata")
_CLAUDE_CODE_DEVICE = re.compile(
    r'(?:"device_id": ?"|^user_)([\w-]{1,64}?)(?:"|_account_[\w-]{0,64}?_session_)'
)
"""Finds the device in Claude Code's user id.

That id also names the conversation: in JSON, or in older versions between underscores.
"""
_MAX_USER_CHARS = 64
_MAX_REPORTED = 32
_BETAS = re.compile(r"[\w.,\- ]+", re.ASCII)


def decode(body: Json, headers: Mapping[str, str]) -> tuple[Request, MessagesEncoder]:
    asked = validate(body, schema.MessagesRequest)
    format = (asked.output_config and asked.output_config.format) or asked.output_format
    own: set[str] = set()
    request = Request(
        model=asked.model or "auto",
        messages=_messages(body, own),
        stream=bool(asked.stream),
        tools=read_tools(asked.tools, body["tools"], own) if asked.tools else [],
        tool_choice=_tool_choice(asked.tool_choice) if asked.tool_choice else None,
        response_format=JsonFormat(format.schema) if format else None,
        params=_params(asked),
        native=_with_betas(unknown(body, _KNOWN), headers.get(BETA)),
        keeps_format=FORMAT,
        verbatim=Native(FORMAT, {name: body[name] for name in _VERBATIM if body.get(name)}),
    )
    if asked.thinking and (extras := unknown(body["thinking"], {"type", "budget_tokens"})):
        own.update(f"thinking.{name}" for name in extras.fields)
    if own:
        names = {name[:64]: INSIDE for name in sorted(own)[:_MAX_REPORTED]}
        request.native = Native(FORMAT, fields_of(request.native, FORMAT) | names)
    first = request.messages[0].content[0] if body.get("system") else None
    if type(first) is Text and first.text.startswith(BILLING):
        _set_billing_aside(request, first)
    return request, MessagesEncoder()


def _set_billing_aside(request: Request, first: Text) -> None:
    """Claude Code's stamp changes with each request, so no prefix cache could hit behind it."""
    stamp, _, first.text = first.text.partition("\n")
    request.native = Native(FORMAT, fields_of(request.native, FORMAT) | {BILLING: stamp})
    if not first.text:
        system = request.messages[0].content
        del system[0]
        if not system:
            del request.messages[0]


def _with_betas(native: Native | None, betas: str | None) -> Native | None:
    if not betas:
        return native
    if not _BETAS.fullmatch(betas):
        raise InvalidRequest(f"The `{BETA}` header must be a comma-separated list of names.")
    return Native(FORMAT, (native.fields if native else {}) | {BETA: betas})


def _messages(body: Json, own: set[str]) -> list[Message]:
    """`own` gains the names of the fields that only this format has."""
    messages = []
    may_have_summary = False
    if system := body.get("system"):
        messages.append(Message("system", read_content(system, "system", "system")))
        note_own_fields(messages[0].content, own)
    for index, raw in enumerate(body["messages"]):
        role, at = raw["role"], f"messages[{index}].content"
        if raw.get("content") is None and role != "system":
            raise InvalidRequest(f"`{at}` is required.", param=at)
        content = read_content(raw.get("content"), role, at)
        note_own_fields(content, own)
        if content and type(content[0]) is Opaque:
            may_have_summary = True
        native = unknown(raw, {"role", "content"}) if len(raw) > 2 or not content else None
        results: list[Block] = []
        others: list[Block] = []
        for block in content:
            (results if type(block) is ToolResult else others).append(block)
        if results:
            messages.append(Message("tool", results, native=native))
        if others or not results:
            messages.append(Message(role, others, native=native))
    return since_last(messages, only_ours=True) if may_have_summary else messages


def _params(asked: schema.MessagesRequest) -> Json:
    is_serial = asked.tool_choice and asked.tool_choice.disable_parallel_tool_use
    return present(
        max_tokens=asked.max_tokens,
        temperature=asked.temperature,
        top_p=asked.top_p,
        top_k=asked.top_k,
        stop=asked.stop_sequences or None,
        reasoning_effort=_effort(asked),
        parallel_tool_calls=False if is_serial else None,
        user=_user(asked.metadata),
    )


def _user(metadata: schema.Metadata | None) -> str | None:
    """An id may be longer than other providers allow."""
    id = metadata.user_id if metadata else None
    if id and "session_" in id and (device := _CLAUDE_CODE_DEVICE.search(id)):
        return device[1]
    return sha256(id.encode()).hexdigest() if id and len(id) > _MAX_USER_CHARS else id


def _effort(asked: schema.MessagesRequest) -> str | None:
    """The nearest of the levels that every reasoning model has."""
    thinking = asked.thinking
    if thinking and thinking.type in ("disabled", "between_tools"):
        return "none"
    if asked.output_config and (effort := asked.output_config.effort):
        return "high" if effort in ("xhigh", "max") else effort
    if thinking and thinking.type == "enabled":
        return next((e for e in ("high", "medium") if thinking.budget_tokens >= BUDGETS[e]), "low")
    return "medium" if thinking else None


def _tool_choice(choice: schema.ToolChoice) -> ToolChoice:
    if choice.type != "tool":
        return "required" if choice.type == "any" else choice.type
    if choice.name is None:
        raise InvalidRequest("`tool_choice.name` is required.", param="tool_choice.name")
    return ForcedTool(choice.name)
