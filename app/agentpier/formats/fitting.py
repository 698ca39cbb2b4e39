"""Fits a request to the model that gets it next, whichever wire it then goes out on."""

import math

from msgspec.structs import replace

from agentpier.core.errors import Unsupported
from agentpier.core.messages import Image
from agentpier.core.models import ModelInfo
from agentpier.core.request import Request
from agentpier.formats.history import repair, without_result_images


def fit(request: Request, model: ModelInfo, provider: str, wire: str, dropped: set[str]) -> Request:
    """A copy of `request` that `model` can take. What had to change is added to `dropped`."""
    params = request.params
    # Anthropic's clients must name a limit, and name the same one for every model.
    if params.get("max_tokens", 0) > (most := model.facts.get("max_output_tokens") or math.inf):
        params = params | {"max_tokens": most}
        dropped.add("max_tokens")
    for tool in request.tools:
        if tool.wire not in (None, wire):
            message = f"The tool `{tool.name}` exists only on the {tool.wire} wire."
            raise Unsupported(message, param="tools")
    messages = repair(request.messages, provider)
    if (sees := model.supports("vision")) is not True:
        messages = without_result_images(messages)
    if sees is False and any(type(b) is Image for m in messages for b in m.content):
        raise Unsupported(
            f"`{model.name}` cannot view images. Choose a model that can; if this one does, "
            "say `supports_vision: true` under `capabilities:`.",
            param="messages",
        )
    return replace(request, messages=messages, params=params)
