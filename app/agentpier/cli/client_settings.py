"""The settings that point each client at the gateway, in that client's own syntax."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from agentpier.cli.options import KEY_VARIABLE
from agentpier.core.errors import ConfigError
from agentpier.formats.codec import present

_SHELL = "Run this in the shell that will start the client, not in the gateway's"
_USUAL_OUTPUT_TOKENS = 32_000
_GEMINI_WINDOW = 1_048_576
_GEMINI_ALIASES = ("pro", "flash", "flash-lite", "none")
_GEMINI_SCOPES = ("core", "codebase_investigator", "cli_help")
# These are comments, so that running the whole output turns on nothing that has no model.
_OPEN_WEBUI_FEATURES = """\
# export AUDIO_STT_ENGINE=openai AUDIO_STT_MODEL=whisper-1
# export AUDIO_TTS_ENGINE=openai AUDIO_TTS_MODEL=tts-1 AUDIO_TTS_VOICE=alloy
# export ENABLE_IMAGE_GENERATION=true IMAGE_GENERATION_MODEL=gpt-image-2.6-flare
# export IMAGE_SIZE=1024x1024
# export ENABLE_IMAGE_EDIT=true IMAGE_EDIT_MODEL=gpt-image-2.6-flare
# export ENABLE_RAG_HYBRID_SEARCH=true
# export RAG_RERANKING_ENGINE=external RAG_RERANKING_MODEL=rerank-v3.5"""


@dataclass(frozen=True)
class GatewaySettings:
    url: str
    """The gateway's address, without `/v1`."""
    model: str
    needs_key: bool
    is_profile: bool = False
    window: int | None = None
    most_output: int | None = None
    sees_images: bool = False

    @property
    def output_tokens(self) -> int:
        """Clients keep this much of the window free, so a small window needs a small figure."""
        quarter = self.window and self.window // 4
        return min(filter(None, (_USUAL_OUTPUT_TOKENS, self.most_output, quarter)))


class Paste(NamedTuple):
    where: str
    text: str


def _codex(to: GatewaySettings) -> list[Paste]:
    top = toml_lines(model=to.model, model_provider="agentpier", model_context_window=to.window)
    provider = toml_lines(
        name="Agentpier",
        base_url=f"{to.url}/v1",
        wire_api="responses",
        env_key=KEY_VARIABLE if to.needs_key else None,
    )
    text = f"{top}\n\n[model_providers.agentpier]\n{provider}"
    return [Paste("Put this in ~/.codex/config.toml, the first lines above any [table]", text)]


def _claude_code(to: GatewaySettings) -> list[Paste]:
    # Subagents and small chores ask for a tier, which would otherwise mean one of Anthropic's.
    tiers = {f"ANTHROPIC_DEFAULT_{tier}_MODEL": to.model for tier in ("OPUS", "SONNET", "HAIKU")}
    is_short = to.output_tokens < _USUAL_OUTPUT_TOKENS
    text = _exports(
        "ANTHROPIC_AUTH_TOKEN",
        ANTHROPIC_BASE_URL=to.url,
        ANTHROPIC_MODEL=to.model,
        **tiers,
        CLAUDE_CODE_MAX_CONTEXT_TOKENS=to.window,
        CLAUDE_CODE_MAX_OUTPUT_TOKENS=to.output_tokens if is_short else None,
    )
    return [Paste(_SHELL, text)]


def _gemini(to: GatewaySettings) -> list[Paste]:
    if to.model in _GEMINI_ALIASES or "$" in to.model:
        raise _replaced_name("Gemini CLI", to.model)
    # To Gemini CLI, `auto` means its own choice among Google's models. We read it in any case.
    model = "Auto" if to.model == "auto" else to.model
    # It takes every model's window to be Gemini's, and compacts at a share of that.
    threshold = to.window and round(min(to.window / _GEMINI_WINDOW, 1) / 2, 6)
    # Without these, its summaries and its subagents would ask for Google's models by name.
    overrides = [
        {"match": {"overrideScope": scope}, "modelConfig": {"model": model}}
        for scope in _GEMINI_SCOPES
    ]
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": present(name=model, compressionThreshold=threshold),
        "modelConfigs": {"customOverrides": overrides},
    }
    exports = _exports("GEMINI_API_KEY", GOOGLE_GEMINI_BASE_URL=to.url, GEMINI_MODEL=model)
    return [
        Paste(_SHELL, exports),
        Paste("Merge this into ~/.gemini/settings.json", json.dumps(settings, indent=2)),
    ]


def _opencode(to: GatewaySettings) -> list[Paste]:
    if "{env:" in to.model or "{file:" in to.model:
        raise _replaced_name("opencode", to.model)
    limit = to.window and {"context": to.window, "output": to.output_tokens}
    # Unless it is told otherwise, it keeps images from the model.
    media = {"input": ["text", "image"], "output": ["text"]} if to.sees_images else None
    provider = {
        "name": "Agentpier",
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{to.url}/v1", "apiKey": f"{{env:{KEY_VARIABLE}}}"},
        "models": {to.model: present(limit=limit, modalities=media)},
    }
    settings = {"model": f"agentpier/{to.model}", "provider": {"agentpier": provider}}
    text = json.dumps(settings, indent=2)
    return [Paste("Merge this into ~/.config/opencode/opencode.json", text)]


def _cursor(to: GatewaySettings) -> list[Paste]:
    lines = [
        f"OpenAI API Key:           {'your key for the gateway' if to.needs_key else 'any'}",
        f"Override OpenAI Base URL: {to.url}/v1",
        f"Add Custom Model:         {to.model}",
    ]
    return [Paste("Enter these in Cursor Settings, under Models", "\n".join(lines))]


def _open_webui(to: GatewaySettings) -> list[Paste]:
    """Each of its features has an address of its own, which would otherwise be OpenAI's."""
    has_tools, base = to.is_profile and not to.model.endswith(":no-tools"), f"{to.url}/v1"
    chat = _exports(
        "OPENAI_API_KEY",
        OPENAI_API_BASE_URL=base,
        DEFAULT_MODELS=to.model,
        TASK_MODEL_EXTERNAL=f"{to.model}:no-tools" if has_tools else to.model,
        ENABLE_FORWARD_USER_INFO_HEADERS="true",
    )
    features = ("AUDIO_STT", "AUDIO_TTS", "IMAGES", "IMAGES_EDIT", "RAG")
    addresses = [
        _exports(f"{name}_OPENAI_API_KEY", **{f"{name}_OPENAI_API_BASE_URL": base})
        for name in features
    ]
    addresses.append(
        _exports("RAG_EXTERNAL_RERANKER_API_KEY", RAG_EXTERNAL_RERANKER_URL=f"{base}/rerank")
    )
    return [
        Paste(_SHELL, "\n".join([chat, *addresses])),
        Paste("Add those that you want, with models that the gateway has", _OPEN_WEBUI_FEATURES),
    ]


def _replaced_name(client: str, model: str) -> ConfigError:
    return ConfigError(
        f"{client} would replace the name `{model}`. Give the model a profile with another name."
    )


def _exports(key_name: str, **variables: str | int | None) -> str:
    values = {name: shlex.quote(str(value)) for name, value in present(**variables).items()}
    values[key_name] = f'"${{{KEY_VARIABLE}:-any}}"'
    return "\n".join(f"export {name}={value}" for name, value in values.items())


def toml_lines(**values: str | int | None) -> str:
    """JSON's strings and numbers are also TOML's, as long as no surrogate pair is escaped."""
    pairs = present(**values).items()
    return "\n".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in pairs)


class KnownClient(NamedTuple):
    settings: Callable[[GatewaySettings], list[Paste]]
    wants_window: bool = True
    """Whether it compacts by a figure that we have to give it."""
    reads_variables: bool = True
    if_loopback: str | None = None
    """A warning for when the address works only on this machine."""


CLIENTS = {
    "codex": KnownClient(_codex),
    "claude-code": KnownClient(_claude_code),
    "gemini": KnownClient(_gemini),
    "opencode": KnownClient(_opencode),
    "cursor": KnownClient(
        _cursor,
        wants_window=False,
        reads_variables=False,
        if_loopback="Cursor calls from its own servers, so give --url a public HTTPS address.",
    ),
    "open-webui": KnownClient(
        _open_webui,
        wants_window=False,
        if_loopback="In a container, Open WebUI cannot reach this address; --url gives another.",
    ),
}
