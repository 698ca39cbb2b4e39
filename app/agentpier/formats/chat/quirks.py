"""The ways in which "OpenAI-compatible" servers differ. A vendor is one of these records."""

from typing import Literal

from msgspec import Struct

from agentpier.core.messages import Json

FORMAT = "chat"
MESSAGE_EXTRAS = "chat.message"
"""Tags the fields of an answer that only a chat client understands, such as `annotations`."""
SIGNED_REASONING = ("reasoning_details", "thinking_blocks", "reasoning_items")
"""Where OpenRouter (the first) and litellm put reasoning that must come back unchanged."""
BREAKPOINT = "prompt_cache_breakpoint"
OPENAI_FIELDS = frozenset({
    "metadata", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
    "safety_identifier", "service_tier", "store",
})  # fmt: skip
"""These mean the same in chat completions and Responses, and change no answer."""


class Quirks(Struct, frozen=True, kw_only=True):
    refuses: frozenset[str] = frozenset()
    """Parameters that the vendor rejects."""
    own_fields: frozenset[str] | None = None
    """For a vendor that rejects any field it does not know: those that it has beyond ours."""
    service_tiers: tuple[str, ...] | None = None
    renames: dict[str, str] = {}
    supports_n: bool = True
    supports_developer_role: bool = False
    supports_stream_options: bool = True
    supports_cache_control: bool = False
    supports_json_schema: bool = True
    supports_message_names: bool = True
    reasoning_replay: Literal["reasoning_content", "reasoning", "thinking_chunk"] | None = None
    """Where a past turn's reasoning goes, if the vendor takes it back."""
    repeats_reasoning: bool = False
    """Whether past reasoning also goes in `reasoning`, the only place where vLLM looks."""
    requires_reasoning_with_tools: bool = False
    reasoning_off: Json | None = None
    """The fields that stand for `reasoning_effort: none`, where the vendor has no such effort."""
    thinks_with_forced_tool: bool = True
    documents: Literal["file", "document_url"] = "file"
    call_ids: Literal["any", "short", "nine_characters"] = "any"
    marks_prefix: bool = False
    """A last message from the assistant needs `prefix: true`."""
    completions_path: str = "/completions"
    """A path that begins with `..` replaces the `/v1` at the end of the base URL."""
    embedding_batch: int = 512
    """OpenAI takes 2,048 inputs, but their answer can be 140 MB of JSON."""
