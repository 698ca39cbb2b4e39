"""Writes the chat request that litellm translates, with nothing in it that litellm would obey."""

from itertools import takewhile

from msgspec.structs import replace

from agentpier.core.errors import Unsupported
from agentpier.core.messages import (
    INSTRUCTION_ROLES,
    Block,
    File,
    Image,
    Json,
    Message,
    Native,
    Opaque,
    Reasoning,
    Text,
    ToolResult,
    fields_of,
)
from agentpier.core.models import ModelInfo
from agentpier.core.request import ForcedTool, Request
from agentpier.formats.chat.provider_request import encode_request
from agentpier.formats.chat.quirks import FORMAT, Quirks
from agentpier.formats.json_prompt import with_json_prompt
from agentpier.formats.media import data_url, split_data_url
from agentpier.formats.ollama.schemas import PromptSchemas
from agentpier.formats.turn_order import FIRST_WORDS
from agentpier.providers.spec import ProviderSpec

# litellm's arguments can name an address, a credential or a canned answer, and it keeps gaining
# new ones. So of the fields that we do not model, only these get through.
_ALLOWED = frozenset({
    "audio", "modalities", "prediction", "prompt_cache_key", "prompt_cache_retention",
    "safety_identifier", "service_tier", "store", "web_search_options",
})  # fmt: skip

# What litellm does not know about its providers, or does not act on.
_TAKE_TOP_K = frozenset({
    "anthropic", "bedrock", "deepinfra", "fireworks_ai", "gemini", "hosted_vllm", "ollama_chat",
    "openrouter", "perplexity", "replicate", "together_ai", "vertex_ai",
})  # fmt: skip
_TAKE_CACHE_MARKERS = frozenset({"anthropic", "bedrock", "openrouter"})
"""Azure refuses a marker, and for Gemini litellm would make a cache, billed by the hour."""
_REFUSE_REASONING = frozenset({"azure"})
_GIVE_ONE_CHOICE = frozenset({"cohere", "cohere_chat"})
_RENAME_FILES = frozenset({"bedrock"})
_LACK_JSON_MODE = frozenset({"bedrock"})
_OPEN_WITH_THE_USER = frozenset({"bedrock"})
_FORCE_ONLY_A_SOLE_TOOL = frozenset({"cohere", "cohere_chat"})
"""With other tools on offer, litellm silently drops a `tool_choice` that names one."""
_WRITE_OUT_REFERENCES = frozenset({"gemini", "vertex_ai", "vertex_ai_beta"})
_FETCH_ADDRESSES = frozenset(
    {"anthropic", "azure", "groq", "mistral", "openai", "openrouter", "xai"}
)
"""For others litellm would download what a caller's address names, from this machine."""


def litellm_name(provider: ProviderSpec) -> str:
    vendor = provider.vendor
    return "ollama_chat" if vendor.wire == "ollama" else vendor.catalogue or provider.name


def encode_body(
    request: Request, model: ModelInfo, provider: str, quirks: Quirks, dropped: set[str]
) -> Json:
    if native := request.native:
        dropped |= native.fields.keys() - _ALLOWED
        native = Native(native.format, {k: v for k, v in native.fields.items() if k in _ALLOWED})
    if provider in _WRITE_OUT_REFERENCES:
        _check_references(request)
    if provider not in _FETCH_ADDRESSES:
        for message in request.messages:
            if message.role != "assistant":
                _refuse_addresses(message.content)
    if provider in _LACK_JSON_MODE and (format := request.response_format) and not format.schema:
        request = with_json_prompt(request, format, model, dropped)
    blocks = (block for message in request.messages for block in message.content)
    if provider in _RENAME_FILES and any(type(b) is File and b.filename for b in blocks):
        dropped.add("messages.filename")
    messages = [_plain(message) for message in request.messages]
    if provider in _OPEN_WITH_THE_USER:
        _open_with_the_user(messages)
    is_claude = "claude" in model.name
    params = dict(request.params)
    if is_claude and not all(stop.strip() for stop in params.get("stop", ())):
        params["stop"] = [stop for stop in params["stop"] if stop.strip()]  # Claude refuses these.
        dropped.add("stop")
    refuses = quirks.refuses | (set() if provider in _TAKE_TOP_K else {"top_k"})
    if is_claude and "temperature" in request.params:
        refuses |= {"top_p"}  # Claude takes one of the two.
    if is_claude and _is_in_unsigned_turn(messages):
        refuses |= {"reasoning_effort"}
    takes_reasoning = quirks.reasoning_replay and provider not in _REFUSE_REASONING
    # What a vendor refuses still holds, but spelling things its way is litellm's job.
    quirks = replace(
        quirks,
        refuses=refuses,
        renames={},
        supports_n=quirks.supports_n and provider not in _GIVE_ONE_CHOICE,
        supports_stream_options=True,
        supports_cache_control=provider in _TAKE_CACHE_MARKERS or is_claude,
        reasoning_replay="reasoning_content" if takes_reasoning else None,
        repeats_reasoning=False,
        reasoning_off=None,
        documents="file",
    )
    tools = request.tools
    if isinstance(request.tool_choice, ForcedTool) and provider in _FORCE_ONLY_A_SOLE_TOOL:
        tools = [tool for tool in tools if tool.name == request.tool_choice.name]
    request = replace(
        request, messages=messages, tools=tools, params=params, native=native, options={}
    )
    return encode_request(request, model, quirks, dropped)


def _check_references(request: Request) -> None:
    """litellm copies what each `$ref` points to, with no limit of its own."""
    schemas = PromptSchemas()
    for tool in request.tools:
        schemas.write_out(tool.parameters or {})
    if request.response_format:
        schemas.write_out(request.response_format.schema or {})


def _plain(message: Message) -> Message:
    """Without a client's extra fields, or reasoning that this provider is not known to take."""
    content = [b for b in message.content if type(b) is not Reasoning or message.origin or b.native]
    return replace(message, content=list(map(_truly_labelled, content)), native=None)


def _truly_labelled(block: Block) -> Block:
    if type(block) is Image and (inline := split_data_url(block.url)):
        return replace(block, url=data_url(*inline))
    return block


def _open_with_the_user(messages: list[Message]) -> None:
    """A chat may begin with the assistant's greeting, or hold nothing but instructions."""
    at = len(list(takewhile(lambda message: message.role in INSTRUCTION_ROLES, messages)))
    if at == len(messages) or messages[at].role == "assistant":
        messages.insert(at, Message("user", [Text(FIRST_WORDS)]))


def _is_in_unsigned_turn(messages: list[Message]) -> bool:
    """Claude refuses to think in a tool turn that did not open with its own signed reasoning."""
    turn = takewhile(lambda message: message.role != "user", reversed(messages))
    steps = [message for message in turn if message.calls]
    return bool(steps) and not any(
        type(block) is Reasoning and fields_of(block.native, FORMAT) for block in steps[-1].content
    )


def _refuse_addresses(blocks: list[Block]) -> None:
    for block in blocks:
        if type(block) is ToolResult:
            _refuse_addresses([*block.content])
        elif not _is_inline(block):
            raise Unsupported(
                "This provider takes only text, `input_audio`, and images and files as data URLs: "
                "the gateway fetches no address for a caller.",
                param="messages",
            )


def _is_inline(block: Block) -> bool:
    if type(block) is Opaque:
        return fields_of(block.native, FORMAT).get("type") == "input_audio"
    if type(block) is File and block.file_id:
        return False
    return not isinstance(block, (Image, File)) or (block.url or "").startswith("data:")
