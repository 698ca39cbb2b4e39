"""Turns the way that a LiteLLM deployment is reached into one of our providers."""

import re
from collections.abc import Callable, Container
from functools import cache
from urllib.parse import urlsplit

from agentpier.cli.importing.draft import ConfigDraft, SourceSection, free_name
from agentpier.core.messages import Json
from agentpier.formats.codec import encode, set_fields
from agentpier.providers import catalogue
from agentpier.providers.vendors import VENDORS
from agentpier.routing.families import pattern_family

_VENDORS = {name: name for name in VENDORS if name != "google"}
_VENDORS |= {"gemini": "google", "ollama_chat": "ollama"}
"""Our name for each vendor, by LiteLLM's name for it."""
_COMPATIBLE = (
    "openai", "custom_openai", "openai_like", "hosted_vllm", "litellm_proxy", "llamafile",
    "lm_studio",
)  # fmt: skip
_ROUTE_ENDINGS = {
    "openai": r"/(chat/completions|embeddings)",
    "anthropic": r"/v1(/messages)?",
    "google": r"/v1(beta)?",
    "ollama": r"/(api/(chat|generate)|v1)",
}
"""What LiteLLM allows at the end of `api_base`, and our wire adds by itself."""
_OPTIONS = re.compile(
    r"(aws|azure|vertex|watsonx|oci)_\w+|api_version|(tenant|client|project|space|model)_id"
    r"|client_secret|region_name|guardrailConfig"
)
_RESERVED = ("gateway", "mock", "custom")


def split_model(params: SourceSection) -> tuple[str, str] | None:
    """LiteLLM's provider and the model's name there, as LiteLLM would work them out."""
    model = str(params.take("model") or "").strip()
    prefix, _, rest = model.partition("/")
    if named := params.take("custom_llm_provider"):
        kind, model = str(named), model.removeprefix(f"{named}/")
    elif "/" in model and _is_provider(prefix):
        kind, model = prefix, rest
    elif listed := (catalogue.entry(model) or {}).get("litellm_provider"):
        kind = re.sub(r"^(vertex_ai|bedrock)[-_].*", r"\1", listed)
    else:
        family = pattern_family(model)
        kind = family if family in ("openai", "anthropic") else "openai" * ("api_base" in params)
    return (kind, model) if model and _is_provider(kind) else None


def _is_provider(name: str) -> bool:
    return name in _VENDORS or name in _COMPATIBLE or (bool(name) and name in _litellms_own())


@cache
def _litellms_own() -> frozenset[str]:
    """The providers that litellm knows.

    Its import takes seconds, which most configs can be spared.
    """
    from agentpier.providers.litellm.library import litellm

    return frozenset(getattr(name, "value", name) for name in litellm.provider_list)


def vendor_of(kind: str) -> str | None:
    return _VENDORS.get(kind)


class Providers:
    """Deployments that are reached in the same way share a provider."""

    def __init__(self, draft: ConfigDraft, variable: Callable[[str], str | None]) -> None:
        """`variable` gives a variable as it should be written, if it is known to be set."""
        self._draft = draft
        self._variable = variable
        self._names: dict[bytes, str] = {}
        self.taken: set[str] = set()

    def add(
        self, kind: str, model: str, params: SourceSection, wanted: str | None = None
    ) -> str | None:
        """The provider's name. A wildcard gets the one in `wanted`, unless another has it."""
        entry = self._entry(kind, model, params)
        identity = encode(entry)
        wanted = None if wanted in self.taken and self._names.get(identity) != wanted else wanted
        if identity in self._names and wanted in (None, self._names[identity]):
            return self._names[identity]
        name = wanted or self._free_name(kind, entry)
        if name in VENDORS and entry.get("vendor") != name:
            if entry.get("vendor") or entry.get("wire") != VENDORS[name].wire:
                why = f"Here `{name}/` always means that vendor"
                self._draft.leave_out(params.place, why)
                return None
            del entry["wire"]
        if entry.get("vendor") == name:
            del entry["vendor"]
        if entry.get("options", {}).get("provider") == name:
            del entry["options"]["provider"]
        # A built-in provider that needs only its usual key then says so when that is missing.
        is_implied = not (entry or wanted) and name != "ollama"
        if not (is_implied or self._draft.add("providers", name, entry, params.place)):
            return None
        self.taken.add(name)
        self._names.setdefault(identity, name)
        return name

    def _entry(self, kind: str, model: str, params: SourceSection) -> Json:
        prefix = kind.upper().removesuffix("_CHAT")
        url = params.take("api_base", "base_url") or self._variable(f"{prefix}_API_BASE")
        key = params.take("api_key") or self._variable(f"{prefix}_API_KEY")
        headers = params.mapping("extra_headers", "headers")
        if kind == "openai" and (organization := params.take("organization")):
            headers["OpenAI-Organization"] = organization
        vendor = _VENDORS.get(kind)
        wire = VENDORS[vendor].wire if vendor else "openai"
        if url and (vendor or kind in _COMPATIBLE):
            url = re.sub(rf"({_ROUTE_ENDINGS[wire]})?/*$", "", str(url).strip(), count=1)
        if vendor and url == VENDORS[vendor].base_url:
            url = None
        entry: Json
        if url and kind in _COMPATIBLE and not (vendor and catalogue.listed("openai", model)):
            entry = {"wire": "openai"}
            key = key or ("${OPENAI_API_KEY}" if vendor else None)
        elif vendor:
            entry = {"vendor": vendor}
            usual = VENDORS[vendor].key_variables
            if usual and key in (None, f"${{{usual[0]}}}"):
                key = None
                if not any(name in self._draft.environment for name in usual):
                    self._draft.unset.add(usual[0])
        else:
            options = {name: params.take(name) for name in params if _OPTIONS.fullmatch(name)}
            entry = {"wire": "litellm", "options": {"provider": kind, **options}}
        retries = params.take("num_retries", "max_retries")
        retries = min(retries, 10) if type(retries) is int and retries != 2 else None
        own = {"base_url": url, "api_key": key, "headers": headers or None, "retries": retries}
        return entry | set_fields(own)

    def _free_name(self, kind: str, entry: Json) -> str:
        """A vendor's own name means its own address, unless that is a local Ollama's."""
        vendor, url = entry.get("vendor"), entry.get("base_url")
        if vendor and vendor not in self.taken and (not url or vendor == "ollama"):
            return str(vendor)
        wanted = _name_in(url) if url and entry.get("wire") != "litellm" else vendor or kind
        taken: Container[str] = {*self.taken, *VENDORS, *_RESERVED}
        return free_name(wanted.lower(), taken)


def _name_in(url: str) -> str:
    if variable := re.match(r"\$\{(\w+?)(_API)?(_BASE)?(_URL)?\}", url, re.IGNORECASE):
        return variable[1]
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        return ""
    labels = host.split(".")
    return labels[-2] if len(labels) > 1 and not labels[-1].isdecimal() else host
