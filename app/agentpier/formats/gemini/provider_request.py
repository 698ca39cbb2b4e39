"""Writes the body of a `generateContent` request."""

import re
from typing import Any

from agentpier.core.memo import remembered
from agentpier.core.messages import Json, fields_of
from agentpier.core.models import ModelInfo
from agentpier.core.request import ForcedTool, Request, Tool, ToolChoice
from agentpier.formats.codec import present
from agentpier.formats.gemini import FORMAT
from agentpier.formats.gemini.client_schema import camel
from agentpier.formats.gemini.contents import encode_contents
from agentpier.formats.options import forwarded, with_defaults

_NAMES = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "max_tokens": "maxOutputTokens",
    "stop": "stopSequences",
    "seed": "seed",
    "n": "candidateCount",
    "logprobs": "responseLogprobs",
    "top_logprobs": "logprobs",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
}
_ALWAYS_TAKEN = ("max_tokens", "stop", "n")
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_TOP_LEVEL = frozenset({
    "cachedContent", "generationConfig", "labels", "safetySettings", "serviceTier", "store",
    "systemInstruction", "toolConfig", "tools",
})  # fmt: skip
_PLACES = {
    "": (),
    "generationConfig": ("generationConfig",),
    "toolConfig": ("toolConfig",),
    "toolConfig.functionCallingConfig": ("toolConfig", "functionCallingConfig"),
}

# Gemini 2.5 thinks within a budget of tokens; later models take a level.
_TAKES_BUDGET = re.compile(r"gemini-2\b")
_BUDGETS = {
    "none": 0, "minimal": 1024, "low": 1024, "medium": 8192, "high": 24576, "xhigh": 24576,
    "max": 24576,
}  # fmt: skip
_SMALLEST_BUDGET = 128


def encode_request(request: Request, model: ModelInfo, dropped: set[str]) -> Json:
    body = encode_contents(request.messages, request.memo)
    config = _tuning(request.params, model, dropped) if request.params else {}
    if format := request.response_format:
        config |= present(responseMimeType="application/json", responseJsonSchema=format.schema)
    if request.verbatim and (asked := fields_of(request.verbatim, FORMAT)):
        _respell(config, asked, request.params.get("reasoning_effort"), model)
    if config:
        body["generationConfig"] = config
    if request.tools:
        body["tools"] = remembered(request.memo, _tools, request.tools).copy()
        if request.tool_choice and "functionDeclarations" in body["tools"][0]:
            body["toolConfig"] = {"functionCallingConfig": _calling(request.tool_choice)}
    if request.native:
        _add_own(body, forwarded(request.native, FORMAT, dropped))
    return _with_options(body, request.options) if request.options else body


def _add_own(body: Json, fields: Json) -> None:
    """A Gemini client's other fields. Those of parts and functions have come with their owners."""
    for name, value in fields.items():
        parents, _, last = name.rpartition(".")
        if parents in _PLACES:
            place = body
            for parent in _PLACES[parents]:
                place = place.setdefault(parent, {})
            place.setdefault(camel(last), value)


def _respell(config: Json, asked: Json, effort: str | None, model: ModelInfo) -> None:
    """Use a Gemini client's own words, unless they were meant for another generation of model."""
    if "responseSchema" in asked and "responseJsonSchema" in config:
        del config["responseJsonSchema"]
        config["responseSchema"] = asked["responseSchema"]
    if (own := asked.get("thinkingConfig")) and model.supports("reasoning") is not False:
        if own.keys().isdisjoint(("thinkingBudget", "thinkingLevel")):
            config["thinkingConfig"] = config.get("thinkingConfig", {}) | own
        elif effort in ("low", "medium", "high") and not (
            "thinkingLevel" in own and _TAKES_BUDGET.search(model.name)
        ):
            config["thinkingConfig"] = own


def _tuning(params: Json, model: ModelInfo, dropped: set[str]) -> Json:
    config = {}
    for name, value in params.items():
        if name in _ALWAYS_TAKEN or (name in _NAMES and _takes(model, name, value)):
            config[_NAMES[name]] = value
        elif name == "reasoning_effort" and _takes(model, name, value):
            config["thinkingConfig"] = _thinking(value, model, dropped)
        elif not (name == "parallel_tool_calls" and value):  # Gemini always may call in parallel.
            dropped.add(name)
    return config


def _takes(model: ModelInfo, name: str, value: Any) -> bool:
    match name:
        case "reasoning_effort":
            return model.supports("reasoning") is not False and value in _BUDGETS
        case "presence_penalty" | "frequency_penalty":
            return not model.supports("reasoning")  # "Penalty is not enabled", from 2.5 on.
        case "temperature" | "top_p" | "top_k":
            return model.supports("sampling_params") is not False
        case "logprobs" | "top_logprobs":
            return model.supports("logprobs") is not False
    return name != "seed" or -(2**31) <= value < 2**31


def _thinking(effort: str, model: ModelInfo, dropped: set[str]) -> Json:
    """The nearest effort that the model has. Where it cannot stop thinking, that is reported."""
    if _TAKES_BUDGET.search(model.name):
        if effort == "none" and model.supports("none_reasoning_effort") is not False:
            return {"thinkingBudget": 0}
        amount: Json = {"thinkingBudget": max(_BUDGETS[effort], _SMALLEST_BUDGET)}
    elif effort in ("none", "minimal"):
        amount = {
            "thinkingLevel": "minimal" if model.supports("minimal_reasoning_effort") else "low"
        }
    elif effort in ("xhigh", "max"):
        amount = {"thinkingLevel": "xhigh" if model.supports("xhigh_reasoning_effort") else "high"}
    else:
        amount = {"thinkingLevel": effort}
    if effort == "none":
        dropped.add("reasoning_effort")
        return amount
    return amount | {"includeThoughts": True}


def _tools(tools: list[Tool]) -> list[Json]:
    hosted = [fields_of(tool.native, FORMAT) for tool in tools if tool.wire]
    functions = [_declaration(tool) for tool in tools if not tool.wire]
    return [{"functionDeclarations": functions}, *hosted] if functions else hosted


def _declaration(tool: Tool) -> Json:
    # `parameters` takes only a subset of OpenAPI; this field takes JSON Schema as it is.
    own = fields_of(tool.native, FORMAT)
    schema = None if "parameters" in own else tool.parameters or None
    return own | present(name=tool.name, description=tool.description, parametersJsonSchema=schema)


def _calling(choice: ToolChoice) -> Json:
    if isinstance(choice, ForcedTool):
        return {"mode": "ANY", "allowedFunctionNames": [choice.name]}
    return {"mode": _MODES[choice]}


def _with_options(body: Json, options: Json) -> Json:
    """Google's SDKs take one flat config, in either case, so a profile may be written that way."""
    options = camel_case(options)
    defaults = {name: value for name, value in options.items() if name in _TOP_LEVEL}
    config = {name: value for name, value in options.items() if name not in _TOP_LEVEL}
    if isinstance(nested := defaults.get("generationConfig"), dict):
        config |= camel_case(nested)
    if "thinkingConfig" in body.get("generationConfig", ()):
        config.pop("thinkingConfig", None)  # A budget beside a level is refused.
    if config:
        defaults["generationConfig"] = config
    if "tools" in body and isinstance(built_in := defaults.get("tools"), list):
        body["tools"] += built_in
    return with_defaults(body, defaults)


def camel_case(options: Json) -> Json:
    """Google reads `top_k` as `topK`, and refuses a body that holds both."""
    return {camel(name): value for name, value in options.items()}
