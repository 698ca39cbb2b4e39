"""The built-in providers, as data, in the order in which the ladder tries them."""

from collections.abc import Callable

from msgspec import Struct, field

from agentpier.config.section import check_url
from agentpier.formats.chat.quirks import Quirks
from agentpier.providers.ollama_host import ollama_url

TIERS = ("opus", "sonnet", "haiku")

_LOGITS = frozenset({"logprobs", "top_logprobs", "logit_bias"})
_PENALTIES = frozenset({"presence_penalty", "frequency_penalty"})
_NO_AUDIO_OR_VIDEO = {"supports_audio_input": False, "supports_video_input": False}
_ANY_ORDER = {"supports_any_turn_order": True}


class Vendor(Struct, frozen=True, kw_only=True):
    wire: str = "openai"
    base_url: str = ""
    base_url_variable: str | None = None
    read_url: Callable[[str], str] = check_url
    """Turns the value of that variable into an address."""
    key_variables: tuple[str, ...] = ()
    catalogue: str | None = None
    """The name under which the catalogue lists this vendor's models."""
    tiers: tuple[str, ...] = ()
    """The models behind `opus`, `sonnet` and `haiku`."""
    family: str | None = None
    """A regular expression for the model names that are this vendor's."""
    resells: bool = False
    """Its model names are other vendors', often as `vendor/model`."""
    has_responses: bool = False
    facts: dict[str, bool] = {}
    """What holds for each of its models in the catalogue, unless the entry says otherwise."""
    quirks: Quirks = field(default_factory=Quirks)


VENDORS = {
    "anthropic": Vendor(
        wire="anthropic",
        base_url="https://api.anthropic.com",
        base_url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY",),
        catalogue="anthropic",
        tiers=("claude-opus-5-5", "claude-sonnet-5-5", "claude-haiku-5-5"),
        family=r"claude",
    ),
    "openai": Vendor(
        base_url="https://api.openai.com/v1",
        base_url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        catalogue="openai",
        tiers=("gpt-6.3-astra", "gpt-6.2-sol", "gpt-6-luna"),
        family=r"(ft:)?(gpt-|chatgpt|o[134]($|[-:])|text-embedding)"
        r"|whisper-1$|tts-1|dall-e-|(omni|text)-moderation|(ft:)?(davinci|babbage)-002",
        has_responses=True,
        facts=_NO_AUDIO_OR_VIDEO | _ANY_ORDER,
        quirks=Quirks(
            refuses=frozenset({"top_k"}),
            supports_developer_role=True,
            call_ids="short",
        ),
    ),
    "google": Vendor(
        wire="google",
        base_url="https://generativelanguage.googleapis.com",
        key_variables=("GOOGLE_GENERATIVE_AI_API_KEY", "GOOGLE_API_KEY", "GEMINI_API_KEY"),
        catalogue="gemini",
        tiers=("gemini-3.1-pro-preview", "gemini-3.8-flash", "gemini-3.5-flash-lite"),
        family=r"gemini",
    ),
    "groq": Vendor(
        base_url="https://api.groq.com/openai/v1",
        key_variables=("GROQ_API_KEY",),
        catalogue="groq",
        tiers=("openai/gpt-oss-120b", "openai/gpt-oss-120b", "openai/gpt-oss-20b"),
        facts=_NO_AUDIO_OR_VIDEO | _ANY_ORDER | {"supports_pdf_input": False},
        quirks=Quirks(
            refuses=_LOGITS | _PENALTIES | {"top_k", "verbosity"},
            own_fields=frozenset(
                {
                    "citation_options",
                    "compound_custom",
                    "disable_tool_validation",
                    "documents",
                    "exclude_domains",
                    "include_domains",
                    "include_reasoning",
                    "reasoning_format",
                    "search_settings",
                }
            ),
            service_tiers=("auto", "on_demand", "flex", "performance"),
            supports_n=False,
            supports_message_names=False,
        ),
    ),
    "mistral": Vendor(
        base_url="https://api.mistral.ai/v1",
        key_variables=("MISTRAL_API_KEY",),
        catalogue="mistral",
        tiers=("mistral-large-latest", "mistral-large-latest", "mistral-small-latest"),
        family=r"(open-)?(mistral|mixtral|ministral|codestral|magistral|pixtral|devstral|voxtral)",
        facts=_NO_AUDIO_OR_VIDEO | {"supports_pdf_input": True},
        quirks=Quirks(
            refuses=_LOGITS | {"top_k", "user", "verbosity"},
            own_fields=frozenset(
                {
                    "guardrails",
                    "metadata",
                    "output_dimension",
                    "output_dtype",
                    "prediction",
                    "prompt_cache_key",
                    "prompt_mode",
                    "random_seed",
                    "safe_prompt",
                }
            ),
            renames={"seed": "random_seed", "dimensions": "output_dimension"},
            supports_stream_options=False,
            supports_message_names=False,
            reasoning_replay="thinking_chunk",
            documents="document_url",
            call_ids="nine_characters",
            marks_prefix=True,
            completions_path="/fim/completions",
            embedding_batch=256,
        ),
    ),
    "xai": Vendor(
        base_url="https://api.x.ai/v1",
        key_variables=("XAI_API_KEY",),
        catalogue="xai",
        tiers=("grok-4.7", "grok-4.7", "grok-4.3"),
        family=r"grok",
        has_responses=True,
        facts=_NO_AUDIO_OR_VIDEO | _ANY_ORDER,
        # Its reasoning models, which are nearly all of them, refuse penalties and `stop`.
        quirks=Quirks(
            refuses=_PENALTIES | {"top_k", "stop", "verbosity"},
        ),
    ),
    "deepseek": Vendor(
        base_url="https://api.deepseek.com/v1",
        key_variables=("DEEPSEEK_API_KEY",),
        catalogue="deepseek",
        tiers=("deepseek-v4-pro", "deepseek-flash", "deepseek-flash"),
        family=r"deepseek",
        facts=_NO_AUDIO_OR_VIDEO | _ANY_ORDER | {"supports_pdf_input": False},
        quirks=Quirks(
            refuses=frozenset({"top_k", "logit_bias", "verbosity"}),
            supports_n=False,
            supports_json_schema=False,
            reasoning_replay="reasoning_content",
            # It thinks by default, and then refuses a tool loop whose reasoning is missing.
            requires_reasoning_with_tools=True,
            reasoning_off={"thinking": {"type": "disabled"}},
            thinks_with_forced_tool=False,
            completions_path="../beta/completions",
        ),
    ),
    "openrouter": Vendor(
        base_url="https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        catalogue="openrouter",
        tiers=("openai/gpt-6.2-astra", "openai/gpt-6.2-sol", "google/gemini-4-hydrogen"),
        resells=True,
        facts=_ANY_ORDER | {"supports_pdf_input": True},
        quirks=Quirks(supports_n=False, supports_cache_control=True, reasoning_replay="reasoning"),
    ),
    "ollama": Vendor(
        wire="ollama",
        base_url="http://127.0.0.1:11434",
        base_url_variable="OLLAMA_HOST",
        read_url=ollama_url,
        tiers=("qwen3:30b-a3b", "qwen3:14b", "qwen3:4b"),
    ),
}

GATEWAY = Vendor(
    resells=True, quirks=Quirks(reasoning_replay="reasoning_content", repeats_reasoning=True)
)
"""Whatever answers at `AP_GATEWAY_BASE_URL`."""

COMPATIBLE = Vendor(quirks=Quirks(reasoning_replay="reasoning_content", repeats_reasoning=True))
"""A provider that only the config names, such as vLLM or llama.cpp."""
