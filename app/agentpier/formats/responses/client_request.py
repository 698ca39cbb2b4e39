"""Reads what a Responses client sends."""

from collections.abc import Mapping, Sequence

from agentpier.core.errors import InvalidRequest, Unsupported
from agentpier.core.messages import Json, Message, Native, Text
from agentpier.core.request import ForcedTool, JsonFormat, Request, Tool, ToolChoice
from agentpier.formats.codec import encode_line, present, required, too_large, validate
from agentpier.formats.responses import FORMAT
from agentpier.formats.responses import client_schema as schema
from agentpier.formats.responses.client_answer import ResponsesEncoder
from agentpier.formats.responses.input import add_items

_FIELDS = frozenset(schema.ResponsesRequest.__struct_fields__)
_MAX_ECHO_BYTES = 8 * 1024 * 1024
_NOT_SERVED = {
    "background": "Leave it out, and stream the answer if it takes long.",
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
    tools = [_tool(tool, f"tools[{n}]") for n, tool in enumerate(asked.tools or ())]
    offered, tool_choice = _choose(tools, asked.tool_choice)
    summary = asked.reasoning and asked.reasoning.summary
    request = Request(
        model=asked.model or "auto",
        messages=_messages(asked, earlier),
        stream=bool(asked.stream),
        tools=offered,
        tool_choice=tool_choice,
        response_format=_response_format(asked.text.format if asked.text else None),
        params=_params(asked),
        native=_remaining(asked, body),
        # Other APIs show what reasoning they can without being asked.
        verbatim=Native(FORMAT, {"reasoning": {"summary": summary}}) if summary else None,
    )
    settings = encode_line(_echo(asked, body, tools))
    if len(settings) > _MAX_ECHO_BYTES:
        raise too_large(
            f"`instructions`, `tools`, `text` and `metadata`, which a response repeats, are over "
            f"their limit of {_MAX_ECHO_BYTES >> 20} MB together. Send long text in `input`."
        )
    return request, ResponsesEncoder(settings)


def _messages(asked: schema.ResponsesRequest, earlier: Sequence[Json]) -> list[Message]:
    messages = [Message("system", [Text(asked.instructions)])] if asked.instructions else []
    if earlier:
        add_items(messages, validate(earlier, list[schema.InputItem], "previous_response_id"))
    if isinstance(asked.input, str):
        messages.append(Message("user", [Text(asked.input)]))
    elif asked.input:
        add_items(messages, asked.input)
    if not messages:
        raise InvalidRequest("`input` must be a text or a list of items.", param="input")
    if messages[-1].role == "assistant" and not messages[-1].calls:
        # Here it asks for a new turn, as after a handoff. Other APIs would go on writing that
        # message, or refuse it.
        messages.append(Message("user", [Text("Continue.")]))
    return messages


def _tool(tool: schema.ResponsesTool, at: str) -> Tool:
    if tool.type != "function":
        raise Unsupported(
            f"Tools of type `{tool.type}` are not served: a request can bring only `function` "
            "tools. To have the gateway run a tool or an MCP server, add it to a profile.",
            param=f"{at}.type",
        )
    name = required(tool.name, f"{at}.name")
    return Tool(name, tool.description, tool.parameters, tool.strict, tool.cache_control)


def _choose(
    tools: list[Tool], choice: ToolChoice | schema.ChosenTools | None
) -> tuple[list[Tool], ToolChoice | None]:
    if not isinstance(choice, schema.ChosenTools):
        return tools, choice
    if choice.type == "function":
        return tools, ForcedTool(required(choice.name, "tool_choice.name"))
    if choice.type != "allowed_tools":
        raise Unsupported(
            f"A `tool_choice` of type `{choice.type}` is not served. Name a `function`.",
            param="tool_choice.type",
        )
    allowed = {_tool(tool, f"tool_choice.tools[{n}]").name for n, tool in enumerate(choice.tools)}
    return [tool for tool in tools if tool.name in allowed], choice.mode


def _response_format(format: schema.TextFormat | None) -> JsonFormat | None:
    if format is None or format.type == "text":
        return None
    if format.type == "json_object":
        return JsonFormat()
    shape = required(format.schema, "text.format.schema")
    return JsonFormat(shape, format.name, format.description, format.strict)


def _params(asked: schema.ResponsesRequest) -> Json:
    wants_logprobs = asked.top_logprobs or "message.output_text.logprobs" in (asked.include or ())
    return present(
        temperature=asked.temperature,
        top_p=asked.top_p,
        max_tokens=asked.max_output_tokens,
        logprobs=True if wants_logprobs else None,
        top_logprobs=asked.top_logprobs or None,
        reasoning_effort=asked.reasoning and asked.reasoning.effort,
        verbosity=asked.text and asked.text.verbosity,
        parallel_tool_calls=asked.parallel_tool_calls,
        user=asked.user,
    )


def _remaining(asked: schema.ResponsesRequest, body: Json) -> Native | None:
    fields = {name: body[name] for name in body.keys() - _FIELDS - _NOT_SERVED.keys()}
    if asked.truncation == "auto":
        fields["truncation"] = "auto"
    if asked.reasoning:
        fields["reasoning"] = (
            present(**body["reasoning"] | {"effort": None, "summary": None}) or None
        )
    return Native(FORMAT, kept) if fields and (kept := present(**fields)) else None


def _echo(asked: schema.ResponsesRequest, body: Json, tools: list[Tool]) -> Json:
    """The request's settings, which a response repeats with their defaults."""
    reasoning = asked.reasoning or schema.ReasoningOptions()
    text = present(**body["text"]) if asked.text else {}
    return {
        "instructions": asked.instructions,
        "previous_response_id": asked.previous_response_id,
        "store": asked.store is not False,
        "background": False,
        "tools": [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": bool(tool.strict),
            }
            for tool in tools
        ],
        "tool_choice": body.get("tool_choice") or "auto",
        "parallel_tool_calls": asked.parallel_tool_calls is not False,
        "text": {"format": {"type": "text"}} | text,
        "reasoning": {"effort": reasoning.effort, "summary": reasoning.summary},
        "max_output_tokens": asked.max_output_tokens,
        "temperature": asked.temperature,
        "top_p": asked.top_p,
        "truncation": asked.truncation or "disabled",
        "metadata": asked.metadata or {},
    }
