"""Learns from a refusal what a server that nobody has described cannot take.

Nothing is remembered between requests. An error may quote what one caller sent, which must not
change what another's model gets.
"""

import re

from msgspec.structs import replace

from agentpier.core.errors import AgentpierError
from agentpier.core.models import ModelInfo
from agentpier.formats.chat.quirks import OPENAI_FIELDS

_TEXT_ONLY = r"not a multimodal model|content.{0,30}must be a string"
_ODD_PART = (
    r"unsupported content\[\]\.type|unknown part type|unknown variant `(?!image_url)"
    r"|either '?text'? or '?image_url|content.{0,20}type.{0,60}(supported values|not one of)"
)
# As llama.cpp, vLLM, LM Studio, DeepSeek, Groq, OpenRouter and OpenAI word it.
_LACKS = {
    "supports_any_turn_order": r"system message must be at the beginning|roles must alternate",
    "supports_vision": r"image input is not supported|support (image input|images|vision)"
    rf"|at most 0 image|unknown variant `image_url`|image_url is only supported|{_TEXT_ONLY}",
    "supports_audio_input": rf"audio input is not support|at most 0 audio|{_TEXT_ONLY}|{_ODD_PART}",
    "supports_video_input": rf"at most 0 video|{_TEXT_ONLY}|{_ODD_PART}",
    "supports_pdf_input": rf"{_TEXT_ONLY}|{_ODD_PART}",
    "supports_other_parts": rf"{_TEXT_ONLY}|{_ODD_PART}",
}
_UNKNOWN_FIELD = re.compile(
    r"extra.(input|forbid)|unsupported(?! value)|unknown|unrecognized|not permitted"
)
_DISPENSABLE = OPENAI_FIELDS | {"reasoning", "reasoning_content", "stream_options"}
_MOST_READ = 4000


def learn_from_refusal(model: ModelInfo, refusal: AgentpierError) -> ModelInfo | None:
    """The model as `refusal` shows it to be, or None if that says nothing new."""
    if refusal.status not in (400, 404, 422):
        return None
    said = refusal.message[:_MOST_READ].lower()
    learned: dict[str, object] = {
        fact: False
        for fact, wording in _LACKS.items()
        if model.facts.get(fact) is not False and re.search(wording, said)
    }
    if _UNKNOWN_FIELD.search(said):
        known = frozenset(model.facts.get("refused_fields", ()))
        if named := _DISPENSABLE.intersection(re.findall(r"\w+", said)) - known:
            learned["refused_fields"] = known | named
    return replace(model, facts={**model.facts, **learned}) if learned else None
