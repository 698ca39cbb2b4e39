"""Reads what a Responses client sends."""

from collections.abc import Mapping, Sequence

from agentpier.core.errors import InvalidRequest, Unsupported
from agentpier.core.messages import Json, Message, Native, Opaque, Text
from agentpier.core.request import JsonFormat, Request, Tool
from agentpier.formats.codec import encode_line, present, required, set_fields, too_large, validate
from agentpier.formats.responses import ENCRYPTED_REASONING, FORMAT, built_ins, compaction
from agentpier.formats.responses import client_schema as schema
from agentpier.formats.responses.client_answer import CompactionEncoder, ResponsesEncoder
from agentpier.formats.responses.client_tools import AddedTools, choose, read_tools
from agentpier.formats.responses.input import InputReader
from agentpier.formats.responses.remote import is_remote
from agentpier.formats.tools.names import identity_of

_FIELDS = frozenset(schema.ResponsesRequest.__struct_fields__)
_LOGPROBS = "message.output_text.logprobs"
_MAX_ECHO_BYTES = 8 * 1024 * 1024
_MAX_NAMES = 100
_ECHOED = ("max_tool_calls", "safety_identifier", "prompt_cache_key")
_NOT_SERVED = {
    "conversation": "Use `previous_response_id`, or send the history in `input`.",
    "prompt": "Send `instructions`, or give a profile a `system_prompt`.",
}


def decode(
    body: Json, headers: Mapping[str, str], earlier: Sequence[Json] = ()
) -> tuple[Request, ResponsesEncoder]:
    """`earlier` are the items behind `previous_response_id`. References are resolved by now."""
    for name, advice in _NOT_SERVED.items():
        if body.get(name):
            raise Unsupported(f"`{name}` is not served. {advice}", param=name)
    asked = validate(body, schema.ResponsesRequest)
    if asked.background and asked.store is False:
        message = "A `background` response must be stored, to be read later. Leave out `store`."
        raise InvalidRequest(message, param="store")
    own: set[str] = set()
    conversation = _conversation(asked, earlier, own, may_be_empty=body.get("generate") is False)
    tools = list(read_tools(asked.tools, "tools", own)) if asked.tools else []
    added = _added(tools, conversation.tools) if conversation.tools else []
    offered, tool_choice = choose(tools + added, asked.tool_choice)
    request = Request(
        model=asked.model or "auto",
        messages=conversation.messages,
        stream=bool(asked.stream),
        tools=offered,
        tool_choice=tool_choice,
        response_format=_response_format(asked.text.format if asked.text else None),
        params=_params(asked),
        native=_remaining(asked, body, own),
        verbatim=_served(asked, added, conversation.tool_items),
        # Whoever asks for encrypted reasoning sends it back.
        keeps_format=FORMAT if ENCRYPTED_REASONING in (asked.include or ()) else None,
        returns_server_calls=conversation.has_server_calls,
    )
    settings = encode_line(_echo(asked, body))
    if len(settings) > _MAX_ECHO_BYTES:
        raise too_large(
            f"`instructions`, `tools`, `text` and `metadata`, which a response repeats, are over "
            f"their limit of {_MAX_ECHO_BYTES >> 20} MB together. Send long text in `input`."
        )
    items = asked.input
    if isinstance(items, list) and items and items[-1].get("type") == compaction.TRIGGER:
        return compaction.asking_for_summary(request), CompactionEncoder(settings, {})
    request.reads_server_calls = True
    if request.messages:
        _give_the_turn(request.messages)
    return request, ResponsesEncoder(settings, built_ins.offered_in(offered))


def _conversation(
    asked: schema.ResponsesRequest, earlier: Sequence[Json], own: set[str], may_be_empty: bool
) -> InputReader:
    messages = [Message("system", [Text(asked.instructions)])] if asked.instructions else []
    conversation = InputReader(messages, own)
    if earlier:
        conversation.read(earlier, "previous_response_id")
    if isinstance(asked.input, str):
        messages.append(Message("user", [Text(asked.input)]))
    elif asked.input:
        conversation.read(asked.input, "input")
    if not messages and not may_be_empty:
        raise InvalidRequest("`input` must be a text or a list of items.", param="input")
    return conversation


def _give_the_turn(messages: list[Message]) -> None:
    """A last message from the assistant asks for a new turn here, as after a handoff.

    Other APIs would go on writing that message, or refuse it.
    """
    last = messages[-1]
    if last.role == "assistant" and not last.calls and type(last.content[-1]) is not Opaque:
        messages.append(Message("user", [Text("Continue.")]))


def _added(listed: list[Tool], declared: list[Tool]) -> list[Tool]:
    """The tools that only the conversation declares, each as it was declared last."""
    known = set(map(identity_of, listed))
    return [tool for key, tool in {identity_of(t): t for t in declared}.items() if key not in known]


def _response_format(format: schema.TextFormat | None) -> JsonFormat | None:
    if format is None or format.type == "text":
        return None
    if format.type == "json_object":
        return JsonFormat()
    shape = required(format.schema, "text.format.schema")
    return JsonFormat(shape, format.name, format.description, format.strict)


def _params(asked: schema.ResponsesRequest) -> Json:
    wants_logprobs = asked.top_logprobs or _LOGPROBS in (asked.include or ())
    return present(
        temperature=asked.temperature,
        top_p=asked.top_p,
        presence_penalty=asked.presence_penalty or None,
        frequency_penalty=asked.frequency_penalty or None,
        max_tokens=asked.max_output_tokens,
        logprobs=True if wants_logprobs else None,
        top_logprobs=asked.top_logprobs or None,
        reasoning_effort=asked.reasoning and asked.reasoning.effort,
        verbosity=asked.text and asked.text.verbosity,
        parallel_tool_calls=asked.parallel_tool_calls,
        user=asked.user,
    )


def _remaining(asked: schema.ResponsesRequest, body: Json, own: set[str]) -> Native | None:
    """What only a Responses upstream gets, and any other reports as dropped.

    A name with a dot is there only for that report: the thing itself is in a message or a tool.
    """
    fields = {name: body[name] for name in body.keys() - _FIELDS - _NOT_SERVED.keys()}
    if own:
        fields |= dict.fromkeys(sorted(own)[:_MAX_NAMES], True)
    if asked.truncation == "auto":
        fields["truncation"] = "auto"
    if asked.reasoning:
        fields["reasoning"] = set_fields(body["reasoning"], ("effort", "summary")) or None
    if asked.text:
        fields["text"] = set_fields(body["text"], ("format", "verbosity")) or None
    if asked.include:
        more = [name for name in asked.include if name not in (_LOGPROBS, ENCRYPTED_REASONING)]
        fields["include"] = more or None
    return Native(FORMAT, kept) if fields and (kept := set_fields(fields)) else None


def _served(
    asked: schema.ResponsesRequest, added: list[Tool], tool_items: list[tuple[int, Json]]
) -> Native | None:
    """The settings that the gateway itself obeys, and so never reports as dropped."""
    summary = asked.reasoning and asked.reasoning.summary
    fields = present(
        reasoning={"summary": summary} if summary else None,
        store=False if asked.store is False else None,
        metadata=asked.metadata or None,
        stream_options=asked.stream_options if asked.stream else None,
        added_tools=AddedTools([identity_of(tool) for tool in added], tool_items)
        if added
        else None,
    )
    return Native(FORMAT, fields) if fields else None


def _echo(asked: schema.ResponsesRequest, body: Json) -> Json:
    """The request's settings, which a response repeats with their defaults."""
    reasoning = asked.reasoning or schema.ReasoningOptions()
    text: Json = {"format": {"type": "text"}} | (set_fields(body["text"]) if asked.text else {})
    if text["format"]["type"] == "json_schema":
        text["format"] = {"name": "response", "description": "", "strict": False} | text["format"]
    choice = body.get("tool_choice") or "auto"
    if isinstance(choice, dict) and choice["type"] == "allowed_tools":
        choice = {"mode": "auto"} | choice
    return {
        "instructions": asked.instructions,
        "previous_response_id": asked.previous_response_id,
        "store": asked.store is not False,
        "background": bool(asked.background),
        "tools": [_echo_tool(tool) for tool in asked.tools or () if not is_remote(tool)],
        "tool_choice": choice,
        "parallel_tool_calls": asked.parallel_tool_calls is not False,
        "text": text,
        "reasoning": {"effort": reasoning.effort, "summary": reasoning.summary},
        "max_output_tokens": asked.max_output_tokens,
        "temperature": 1.0 if asked.temperature is None else asked.temperature,
        "top_p": 1.0 if asked.top_p is None else asked.top_p,
        "presence_penalty": asked.presence_penalty or 0.0,
        "frequency_penalty": asked.frequency_penalty or 0.0,
        "top_logprobs": asked.top_logprobs or 0,
        "truncation": asked.truncation or "disabled",
        "metadata": asked.metadata or {},
        **{name: body.get(name) for name in _ECHOED},
    }


def _echo_tool(tool: Json) -> Json:
    if tool["type"] != "function":
        return tool
    return {"description": None, "parameters": None, **tool, "strict": bool(tool.get("strict"))}
