"""Writes the request for `/api/chat`."""

from contextlib import suppress

import msgspec

from agentpier.core.errors import Unsupported
from agentpier.core.memo import remembered, translated
from agentpier.core.messages import (
    Image,
    Json,
    Message,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    text_of,
)
from agentpier.core.models import ModelInfo
from agentpier.core.request import Request
from agentpier.formats.codec import arguments_of, present
from agentpier.formats.history import attachments_of
from agentpier.formats.media import split_data_url
from agentpier.formats.ollama.tools import encode_format, encode_tools, offered
from agentpier.formats.options import forwarded, with_defaults

FORMAT = "ollama"

SAMPLING = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "seed": "seed",
    "stop": "stop",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
    "max_tokens": "num_predict",
}
_BESIDE_OPTIONS = ("format", "keep_alive", "think", "options")
_LEVELS = {"none": "low", "minimal": "low", "low": "low", "medium": "medium"}


def encode_request(request: Request, model: ModelInfo, dropped: set[str]) -> Json:
    params = request.params
    if params.get("n", 1) > 1:
        raise Unsupported("Ollama gives one choice at a time: leave out `n`.", param="n")
    if "" in params.get("stop", ()):  # Ollama would find it before the first token.
        params = params | {"stop": [stop for stop in params["stop"] if stop]}
    tools = remembered(request.memo, encode_tools, offered(request))
    dropped |= params.keys() & {"logit_bias", "verbosity", "user"}
    if tools and params.get("parallel_tool_calls") is False:
        dropped.add("parallel_tool_calls")
    body = forwarded(request.native, FORMAT, dropped) | present(
        model=model.name,
        messages=translated(request.memo, request.messages, _Messages).entries,
        tools=tools or None,
        format=encode_format(request, dropped),
        think=_think(params.get("reasoning_effort"), model, dropped),
        logprobs=params.get("logprobs"),
        top_logprobs=params.get("top_logprobs"),
        options={name: params[ours] for ours, name in SAMPLING.items() if ours in params},
        stream=request.stream,
        # Otherwise Ollama forgets the start of a long prompt, or of a long answer, and says 200.
        truncate=False,
        shift=False,
    )
    return with_options(body, request.options)


def with_options(body: Json, options: Json) -> Json:
    """Add a profile's options. Those such as `num_ctx` need not be nested under `options`."""
    options = _typed(options)
    beside = {name: value for name, value in options.items() if name in _BESIDE_OPTIONS}
    nested = {name: value for name, value in options.items() if name not in _BESIDE_OPTIONS}
    return with_defaults(with_defaults(body, {"options": nested}), beside)


def _typed(options: Json) -> Json:
    """`num_ctx: ${CONTEXT}` gives text, and Ollama takes a number or a switch only as such."""
    typed = dict(options)
    for name, value in options.items():
        if name == "options" and isinstance(value, dict):
            typed[name] = _typed(value)
        elif isinstance(value, str):
            with suppress(msgspec.DecodeError):
                typed[name] = msgspec.json.decode(value, type=int | float | bool)
    return typed


def _think(effort: str | None, model: ModelInfo, dropped: set[str]) -> bool | str | None:
    if effort is None:
        return None
    if model.supports("reasoning_levels"):
        return _LEVELS.get(effort, "high")
    is_wanted = effort != "none"
    # `true` is a 400 for a model that cannot think, and `false` makes one that always does
    # leave its reasoning in the answer.
    if model.supports("reasoning") is False if is_wanted else model.facts.get("always_reasons"):
        dropped.add("reasoning_effort")
        return None
    return is_wanted


class _Messages(msgspec.Struct):
    entries: list[Json] = []

    def extend(self, messages: list[Message]) -> None:
        calls: list[ToolCall] = []
        for message in messages:
            if message.role != "tool":
                calls = message.calls
                self.entries.append(_message(message))
                continue
            results = [block for block in message.content if type(block) is ToolResult]
            self.entries += map(_result, calls, results)
            if attachments := attachments_of(message):
                self.entries.append(_message(Message("user", attachments)))


def _result(call: ToolCall, result: ToolResult) -> Json:
    text = text_of(result.content)
    return {"role": "tool", "tool_call_id": call.id, "tool_name": call.name, "content": text}


def _message(message: Message) -> Json:
    texts, thoughts, images, calls = [], [], [], []
    is_answer = message.role == "assistant"
    for block in message.content:
        if isinstance(block, (Text, Refusal)):
            texts.append(block.text)
        elif type(block) is Reasoning:
            thoughts.append(block.text)
        elif type(block) is Image:
            images.append(_base64(block))
        elif type(block) is ToolCall:
            function = {"name": block.name, "arguments": arguments_of(block)}
            calls.append({"id": block.id, "function": function})
    return present(
        role="system" if message.role == "developer" else message.role,
        content=("" if is_answer else "\n").join(texts),
        thinking="".join(thoughts) or None,
        images=images or None,
        tool_calls=calls or None,
    )


def _base64(image: Image) -> str:
    inline = split_data_url(image.url)
    assert inline, "Fitting has replaced any image that is given by its address."
    return inline[1]
