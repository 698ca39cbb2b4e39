"""What each vendor accepts of tools, as data."""

import re
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace


class SchemaRules(Struct, frozen=True, kw_only=True, cache_hash=True):
    plain_root: bool = True
    """The top may not be a choice between schemas."""
    root_properties: bool = False
    """A tool's arguments must list their properties, even if there are none."""
    inner_properties: bool = False
    """Each nested object must list its properties too.

    This is off for other vendors, because llama.cpp would then allow no key at all.
    """
    array_items: bool = False
    plain_keys: bool = False
    """A property's name is at most 64 letters, digits, dots, dashes and underscores."""
    python_patterns: bool = False
    """Patterns are compiled by Python, which lacks some of JavaScript's syntax."""


class ToolRules(Struct, frozen=True, kw_only=True):
    wire: str
    format: str
    """The format whose extra fields on a tool the wire passes on."""
    schemas: SchemaRules
    name: re.Pattern[str] = re.compile(r"[A-Za-z0-9_-]{1,64}")
    max_tools: int | None = None
    takes_namespaces: bool = False
    takes_text: bool = False
    takes_hosted: bool = True
    """Hosted tools that are written in the wire's own format."""
    mixes_hosted: bool = True
    """Hosted tools may stand beside functions, or a JSON answer."""
    search: Literal["anthropic", "openai", "google"] | None = None
    """Whose web search stands in for another provider's."""
    forces_by_name: bool = True
    marks_failures: bool = False
    """A result can say that its call failed."""
    takes_strict: bool = True
    closed_strict: bool = False
    """A strict schema must close each object and require all of its properties."""


_LETTER_FIRST = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_COMPATIBLE = SchemaRules(root_properties=True, array_items=True)
_WIRES = {
    "openai": ToolRules(wire="openai", format="chat", schemas=_COMPATIBLE),
    "litellm": ToolRules(wire="openai", format="chat", schemas=_COMPATIBLE, name=_LETTER_FIRST),
    "openai-responses": ToolRules(
        wire="openai-responses", format="responses", schemas=_COMPATIBLE, takes_hosted=False
    ),
    "anthropic": ToolRules(
        wire="anthropic",
        format="anthropic",
        schemas=SchemaRules(plain_keys=True),
        name=re.compile(r"[A-Za-z0-9_-]{1,128}"),
        marks_failures=True,
    ),
    "claude-code": ToolRules(
        wire="claude-code",
        format="anthropic",
        schemas=SchemaRules(plain_keys=True),
        marks_failures=True,
    ),
    "google": ToolRules(
        wire="google",
        format="gemini",
        schemas=SchemaRules(plain_root=False, array_items=True),
        name=re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,63}"),
        max_tools=512,
        search="google",
        marks_failures=True,
        takes_strict=False,
    ),
    "ollama": ToolRules(wire="ollama", format="ollama", schemas=SchemaRules(), takes_strict=False),
}
_MAX_TOOLS = {"groq": 128, "deepseek": 128, "mistral": 128, "xai": 200}
_MAX_OPENAI_CHAT_TOOLS = 128

_OPENAI = re.compile(r"(.*/)?(ft:)?(gpt-(?!oss)|chatgpt|codex|o[1-9]($|[-:]))")
_BEFORE_GPT_5 = re.compile(r"(.*/)?(ft:)?(gpt-[34]|chatgpt-4|o[1-9])")
_OPENAI_WITHOUT_SEARCH = re.compile(r"(.*/)?(ft:|gpt-3|gpt-4($|-)|gpt-4\.1-nano|o1|o3-mini)")
_BEFORE_GEMINI_3 = re.compile(r"gemini-[12]\b")


@lru_cache(maxsize=1024)
def rules_for(vendor: str | None, wire: str, model: str) -> ToolRules:
    """`vendor` is the catalogue's name for it. A model brings its maker's rules to any reseller."""
    rules, model = _WIRES[wire], model.lower()
    if vendor in _MAX_TOOLS:
        rules = replace(rules, max_tools=_MAX_TOOLS[vendor])
    if wire == "google":
        return replace(rules, mixes_hosted=not _BEFORE_GEMINI_3.search(model))
    if wire == "anthropic":
        return replace(rules, search="anthropic") if "claude" in model else rules
    if wire in ("ollama", "claude-code"):
        return rules
    if "claude" in model:
        return replace(rules, schemas=replace(rules.schemas, plain_keys=True))
    if "gemini" in model:
        return replace(rules, name=_LETTER_FIRST, max_tools=_WIRES["google"].max_tools)
    if _OPENAI.match(model) or vendor == "azure" or (vendor == "openai" and wire != "openai"):
        return _for_openai(rules, model)
    if wire == "openai" and vendor in (None, "openai"):
        # This may be a local server. LM Studio refuses a named choice, and llama.cpp ignores it.
        return replace(rules, forces_by_name=False)
    return rules


def _for_openai(rules: ToolRules, model: str) -> ToolRules:
    schemas = replace(rules.schemas, inner_properties=True, python_patterns=True)
    rules = replace(rules, schemas=schemas, closed_strict=True)
    if rules.wire == "openai":
        return replace(rules, max_tools=_MAX_OPENAI_CHAT_TOOLS)
    return replace(
        rules,
        takes_namespaces=True,
        takes_text=not _BEFORE_GPT_5.match(model),
        takes_hosted=True,
        search=None if _OPENAI_WITHOUT_SEARCH.match(model) else "openai",
    )
