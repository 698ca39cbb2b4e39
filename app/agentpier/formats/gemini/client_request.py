"""Reads what a Gemini client sends.

What only Gemini takes goes among the request's native fields, under a dotted name where it is
nested, so that any other provider's answer can say exactly what was left out.
"""

from agentpier.core.errors import InvalidRequest, Unsupported
from agentpier.core.messages import Json, Native
from agentpier.core.request import (
    EmbeddingRequest,
    ForcedTool,
    JsonFormat,
    Request,
    Tool,
    ToolChoice,
    WebSearch,
)
from agentpier.formats.codec import present, set_fields
from agentpier.formats.gemini import FORMAT
from agentpier.formats.gemini import client_schema as schema
from agentpier.formats.gemini.client_answer import GeminiEncoder, StreamForm
from agentpier.formats.gemini.client_contents import ContentsReader
from agentpier.formats.gemini.client_json_schema import json_schema
from agentpier.formats.gemini.client_schema import camel, listed, read, spelled
from agentpier.formats.options import names_remote

WIRE = "google"

# These name an address, a credential, or a model that the caller's key was not checked for.
_NEVER_FORWARDED = frozenset({
    "tools.mcpServers", "tools.retrieval", "tools.exaAiSearch", "tools.parallelAiSearch",
    "generationConfig.routingConfig", "generationConfig.modelSelectionConfig",
    "generationConfig.httpOptions",
})  # fmt: skip
_SEARCHES = ("googleSearch", "googleSearchRetrieval")
_MODES: dict[str, ToolChoice] = {"AUTO": "auto", "NONE": "none", "ANY": "required"}
_EFFORTS = (("high", 16384), ("medium", 4096), ("low", 1))
"""Each with the smallest budget of thinking tokens that stands for it."""
_CALLING = "toolConfig.functionCallingConfig"


def decode(
    body: Json, model: str, dropped: set[str], form: StreamForm | None = None
) -> tuple[Request, GeminiEncoder]:
    asked, unknown = read(body, schema.GenerateContentRequest, "")
    config, own_config = read(asked.generation_config, schema.GenerationConfig, "generationConfig")
    thinking, _ = read(
        config.thinking_config, schema.ThinkingConfig, "generationConfig.thinkingConfig"
    )
    conversation = _conversation(asked)
    own = _top_level(body, unknown, dropped) if unknown else {}
    own |= _under("generationConfig", own_config | _other_output(config))
    own |= _under("parts", dict.fromkeys(conversation.own_fields, True))
    tools, choice = _choose(_tools(asked, own, dropped), asked.tool_config, own)
    dropped |= own.keys() & _NEVER_FORWARDED
    own, format = set_fields(own, _NEVER_FORWARDED), _format(config)
    verbatim = present(
        thinkingConfig=spelled(config.thinking_config, "") or None,
        responseSchema=config.response_schema if format else None,
    )
    request = Request(
        model=model,
        messages=conversation.messages(),
        stream=form is not None,
        tools=tools,
        tool_choice=choice,
        response_format=format,
        params=_params(config, thinking),
        native=Native(FORMAT, own) if own else None,
        verbatim=Native(FORMAT, verbatim) if verbatim else None,
        keeps_format=FORMAT,
    )
    return request, GeminiEncoder(shows_thoughts=thinking.include_thoughts, form=form or "events")


def decode_count(body: Json, model: str) -> Request:
    asked, _ = read(body, schema.CountTokensRequest, "")
    return decode(asked.generate_content_request or body, model, set())[0]


def decode_embedding(body: Json, model: str, is_batch: bool) -> EmbeddingRequest:
    """Its native `requests` hold the other fields of each text, such as `taskType`."""
    items = read(body, schema.BatchEmbedContentsRequest, "")[0].requests if is_batch else [body]
    texts, sizes, rests = [], set(), []
    for index, raw in enumerate(items):
        at = f"requests[{index}]" if is_batch else ""
        item, rest = read(raw, schema.EmbedContentRequest, at)
        texts.append(_text_of(item.content, f"{at}.content".lstrip(".")))
        sizes.add(item.output_dimensionality)
        rests.append(rest)
    if len(sizes) > 1:
        message = "`outputDimensionality` must be the same throughout a batch."
        raise InvalidRequest(message, param="requests")
    native = Native(FORMAT, {"requests": rests}) if any(rests) else None
    return EmbeddingRequest(model=model, inputs=texts, dimensions=sizes.pop(), native=native)


def _text_of(content: Json, at: str) -> str:
    parts = listed(read(content, schema.Content, at)[0].parts)
    if not parts or any(type(part.get("text")) is not str for part in parts):
        raise Unsupported(f"`{at}` must hold text, and only text, to be embedded.", param=at)
    return "\n".join(part["text"] for part in parts)


def _conversation(asked: schema.GenerateContentRequest) -> ContentsReader:
    conversation = ContentsReader()
    if system := asked.system_instruction:
        content = {"parts": {"text": system}} if type(system) is str else system
        conversation.add(content, "systemInstruction", "system")
    for index, raw in enumerate(listed(asked.contents)):
        conversation.add(raw, f"contents[{index}]")
    if conversation.is_empty:
        raise InvalidRequest("`contents` must hold at least one part.", param="contents")
    return conversation


def _top_level(body: Json, unknown: Json, dropped: set[str]) -> Json:
    """The unknown fields at the top of the body.

    They keep the client's spelling, because that is how the names that no upstream may get are
    recognised.
    """
    own = {name: value for name, value in body.items() if camel(name) in unknown}
    # A dotted name could pass for a nested field, such as the limit that a budget has set.
    dropped.update(name for name in own if "." in name)
    if "serviceTier" in unknown:  # Budgets look for it in this form.
        own.pop("serviceTier", None)
        own["service_tier"] = str(unknown["serviceTier"]).lower().removeprefix("service_tier_")
    return set_fields(own, dropped)


def _under(parent: str, fields: Json) -> Json:
    return {f"{parent}.{name}": value for name, value in fields.items()}


def _params(config: schema.GenerationConfig, thinking: schema.ThinkingConfig) -> Json:
    return present(
        temperature=config.temperature,
        top_p=config.top_p,
        top_k=None if config.top_k is None else int(config.top_k),
        max_tokens=config.max_output_tokens,
        stop=config.stop_sequences or None,
        seed=config.seed,
        n=config.candidate_count if config.candidate_count > 1 else None,
        logprobs=config.response_logprobs or None,
        top_logprobs=config.logprobs,
        presence_penalty=config.presence_penalty,
        frequency_penalty=config.frequency_penalty,
        reasoning_effort=_effort(thinking),
    )


def _effort(thinking: schema.ThinkingConfig) -> str | None:
    budget, level = thinking.thinking_budget, thinking.thinking_level.lower()
    if level not in ("", "thinking_level_unspecified"):
        return level
    if budget is not None and budget >= 0:
        return next((effort for effort, least in _EFFORTS if budget >= least), "none")
    return "medium" if budget else None  # A budget of -1 leaves the amount to the model.


def _format(config: schema.GenerationConfig) -> JsonFormat | None:
    if config.response_mime_type != "application/json":
        return None
    if config.response_schema is not None:
        return JsonFormat(json_schema(config.response_schema))
    return JsonFormat(config.response_json_schema)


def _other_output(config: schema.GenerationConfig) -> Json:
    """A kind of output that only Gemini has, such as `text/x.enum`."""
    if (kind := config.response_mime_type) == "application/json":
        return {}
    return present(
        responseMimeType=None if kind == "text/plain" else kind,
        responseSchema=config.response_schema,
        responseJsonSchema=config.response_json_schema,
    )


def _tools(asked: schema.GenerateContentRequest, own: Json, dropped: set[str]) -> list[Tool]:
    tools = []
    for index, raw in enumerate(listed(asked.tools)):
        at = f"tools[{index}]"
        for kind, value in spelled(raw, at).items():
            if kind == "functionDeclarations":
                for number, declared in enumerate(listed(value)):
                    tools.append(_function(declared, f"{at}.{kind}[{number}]", own))
            elif f"tools.{kind}" in _NEVER_FORWARDED or names_remote(value):
                dropped.add(f"tools.{kind}")
            else:
                search = WebSearch() if kind in _SEARCHES else None
                if search:  # Another provider's search takes none of Google's settings.
                    own |= _under(kind, dict.fromkeys(spelled(value, f"{at}.{kind}"), True))
                native = Native(FORMAT, {kind: value})
                tools.append(Tool(kind, native=native, wire=WIRE, search=search))
    return tools


def _function(raw: object, at: str, own: Json) -> Tool:
    function, rest = read(raw, schema.FunctionDeclaration, at)
    parameters = function.parameters_json_schema
    if rest:
        own |= _under("functionDeclarations", dict.fromkeys(rest, True))
    if parameters is None and function.parameters:
        parameters, rest["parameters"] = json_schema(function.parameters), function.parameters
    native = Native(FORMAT, rest) if rest else None
    return Tool(function.name, function.description, parameters, native=native)


def _choose(tools: list[Tool], raw: Json, own: Json) -> tuple[list[Tool], ToolChoice | None]:
    """The tools that the model may call, and whether it must."""
    if not raw:
        return tools, None
    config, rest = read(raw, schema.ToolConfig, "toolConfig")
    calling, more = read(config.function_calling_config, schema.FunctionCallingConfig, _CALLING)
    mode, allowed = calling.mode.upper(), set(calling.allowed_function_names)
    if mode not in (*_MODES, "MODE_UNSPECIFIED"):
        more["mode"] = mode
    own |= _under("toolConfig", rest) | _under(_CALLING, more)
    if mode == "ANY" and len(allowed) == 1:
        return tools, ForcedTool(allowed.pop())
    if allowed and mode != "NONE":
        tools = [tool for tool in tools if tool.wire or tool.name in allowed]
    return tools, _MODES.get(mode) if config.function_calling_config else None
