"""Fits a request to the model that gets it next, whichever wire it then goes out on."""

import math

from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.errors import Unsupported
from agentpier.core.memo import translated
from agentpier.core.messages import Image, Message, ToolCall
from agentpier.core.models import ModelInfo
from agentpier.core.request import Request
from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.codec import too_large
from agentpier.formats.history import repair, without_result_images
from agentpier.formats.limits import MAX_VALUES, TooMuchJson, check_values

_TAKE_ARGUMENTS_AS_TEXT = ("openai", "openai-responses")


def fit(request: Request, model: ModelInfo, provider: str, wire: str, dropped: set[str]) -> Request:
    """A copy of `request` that `model` can take. What had to change is added to `dropped`."""
    params = request.params
    # Anthropic's clients must name a limit, and name the same one for every model.
    if params.get("max_tokens", 0) > (most := model.facts.get("max_output_tokens") or math.inf):
        params = params | {"max_tokens": most}
        dropped.add("max_tokens")
    history = translated(request.memo, request.messages, _History, model, provider, wire)
    # litellm changes the body that it is given, so no part of that can be sent twice.
    memo = None if wire == "litellm" else request.memo
    return replace(request, messages=history.messages.copy(), params=params, memo=memo)


class _History(Struct):
    model: ModelInfo
    provider: str
    wire: str
    messages: list[Message] = []
    call_ids: set[str] = set()

    def extend(self, messages: list[Message]) -> None:
        messages = repair(messages, self.provider, self.call_ids)
        sees = self.model.supports("vision")
        if self.call_ids and not sees:
            messages = without_result_images(messages)
        if self.call_ids and self.wire not in _TAKE_ARGUMENTS_AS_TEXT:
            _check_arguments(messages)
        if sees is False and any(type(b) is Image for m in messages for b in m.content):
            raise Unsupported(
                f"`{self.model.name}` cannot view images. Choose a model that can; if this one "
                "does, say `supports_vision: true` under `capabilities:`.",
                param="messages",
            )
        self.messages += messages


def _check_arguments(messages: list[Message]) -> None:
    """Arguments came as strings, so the limit on the body's values has not seen inside them."""
    texts = [b.arguments for m in messages for b in m.content if type(b) is ToolCall]
    try:
        if sum(map(len, texts)) > LARGE_BYTES:
            check_values(map(str.encode, texts), MAX_VALUES)
    except TooMuchJson as excess:
        message = f"The arguments of the tool calls hold {excess}, which is the limit."
        raise too_large(message, param="messages") from None
