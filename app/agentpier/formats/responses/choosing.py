"""Chooses between OpenAI's two APIs. Chat completions are used wherever they lose nothing."""

import re

from msgspec import Struct

from agentpier.core.memo import translated
from agentpier.core.messages import File, Message, fields_of
from agentpier.core.models import ModelInfo
from agentpier.core.request import PARAMS, Request
from agentpier.formats.chat.quirks import OPENAI_FIELDS
from agentpier.formats.effort import nearest_effort
from agentpier.formats.responses import FORMAT

SAME_AS_IN_CHAT = OPENAI_FIELDS - {"store"}

_NO_REASON = SAME_AS_IN_CHAT | PARAMS | {"reasoning", "input.reasoning"}
"""These fields are no reason to choose Responses: chat has them too, or neither API has."""
_GPT_VERSION = re.compile(r"(?:ft:)?gpt-([12]?\d)(?:\.(\d+))?", re.IGNORECASE)
_OPENAIS = re.compile(r"(?:ft:)?(?:gpt-\d|o\d|codex|computer-use)", re.IGNORECASE)


def needs_responses(model: ModelInfo, request: Request) -> bool:
    """Whether chat completions would refuse this request, or could not give what it asks for."""
    if model.has_only_responses:
        return True
    if translated(request.memo, request.messages, _FileAddresses).found:
        return True  # Chat completions take only a file's content.
    if (request.native or request.verbatim or request.tools) and _is_beyond_chat(model, request):
        return True
    if not model.facts.get("supports_reasoning"):
        return False
    asked = fields_of(request.verbatim, FORMAT), fields_of(request.native, FORMAT), request.options
    if any("reasoning" in fields for fields in asked):
        return True  # Summaries, for one, exist only on Responses.
    effort = nearest_effort(request.params.get("reasoning_effort"), model)
    if effort == "max":
        return True
    if not request.tools or not (named := _GPT_VERSION.match(model.name)):
        return False
    # From GPT-5.4, chat completions refuse tools with reasoning; from 5.6 that includes the
    # reasoning that a model does unasked.
    version = (int(named[1]), int(named[2] or 0))
    if effort:
        return version >= (5, 4) and effort != "none"
    return version >= (5, 6) and model.facts.get("default_reasoning_effort") != "none"


def is_openais(model: ModelInfo) -> bool:
    """Whether it is one of the models that only OpenAI and Azure serve, with all of this API."""
    return bool(_OPENAIS.match(model.name))


def is_address(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def _is_beyond_chat(model: ModelInfo, request: Request) -> bool:
    """Whether it has a field, a tool or an item that only Responses can carry."""
    if not is_openais(model):
        return False
    if fields_of(request.native, FORMAT).keys() - _NO_REASON:
        return True
    return "added_tools" in fields_of(request.verbatim, FORMAT) or any(
        tool.namespace or tool.text_input or fields_of(tool.native, FORMAT)
        for tool in request.tools
    )


class _FileAddresses(Struct):
    found: bool = False

    def extend(self, messages: list[Message]) -> None:
        for message in messages:
            for block in message.content:
                if type(block) is File and is_address(block.url or ""):
                    self.found = True
