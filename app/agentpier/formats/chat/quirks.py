"""The ways in which "OpenAI-compatible" servers differ. A vendor is one of these records."""

from typing import Literal

from msgspec import Struct

from agentpier.core.messages import Json

FORMAT = "chat"
MESSAGE_EXTRAS = "chat.message"
"""Tags the fields of an answer that only a chat client understands, such as `annotations`."""
SIGNED_REASONING = ("reasoning_details", "thinking_blocks", "reasoning_items")
"""Where OpenRouter (the first) and litellm put reasoning that must come back unchanged."""


class Quirks(Struct, frozen=True, kw_only=True):
    refuses: frozenset[str] = frozenset()
    """Parameters that the vendor rejects."""
    renames: dict[str, str] = {}
    supports_n: bool = True
    supports_developer_role: bool = False
    supports_stream_options: bool = True
    supports_cache_control: bool = True
    supports_json_schema: bool = True
    supports_message_names: bool = True
    reasoning_replay: Literal["reasoning_content", "reasoning", "thinking_chunk"] | None = None
    """Where a past turn's reasoning goes, if the vendor takes it back."""
    requires_reasoning_with_tools: bool = False
    reasoning_off: Json | None = None
    """The fields that stand for `reasoning_effort: none`, where the vendor has no such effort."""
    documents: Literal["file", "document_url"] = "file"
    call_ids: Literal["any", "short", "nine_characters"] = "any"
    requires_answer_after_tools: bool = False
