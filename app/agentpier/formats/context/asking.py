"""Reads how a client wants its history shortened, in OpenAI's shape or in Anthropic's."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct

from agentpier.core.messages import Json, Native
from agentpier.formats.anthropic.names import FORMAT as ANTHROPIC
from agentpier.formats.codec import validate
from agentpier.formats.responses import FORMAT as RESPONSES

_FIELDS = ("context_management", "truncation")
_Count = Annotated[int, Meta(ge=0, le=10**12)]


class Amount(Struct, frozen=True):
    type: str
    value: _Count = 0


class ClearResults(Struct):
    """The defaults are Anthropic's."""

    type: str
    trigger: Amount | None = None
    keep: Amount = Amount("tool_uses", 3)
    clear_at_least: Amount | None = None
    exclude_tools: list[str] | None = None
    clear_tool_inputs: bool | list[str] | None = None

    @property
    def threshold(self) -> float:
        if self.trigger is None:
            return 100_000
        return self.trigger.value if self.trigger.type == "input_tokens" else math.inf


class ClearReasoning(Struct):
    type: str
    keep: Amount | Literal["all"] = Amount("thinking_turns", 1)


class AskedSummary(Struct):
    threshold: float
    instructions: str | None = None
    pauses: bool = False


class ContextEdits(Struct):
    format: str | None = None
    """The API whose shape all of this has, if there is one."""
    truncates: bool = False
    summary: AskedSummary | None = None
    clear_results: ClearResults | None = None
    clear_reasoning: ClearReasoning | None = None
    unknown: list[str] = []
    """The names under which edits of other types are reported."""

    @property
    def threshold(self) -> float:
        """The fewest tokens at which something is to happen."""
        return min((e.threshold for e in (self.summary, self.clear_results) if e), default=math.inf)


class _Entry(Struct):
    type: str
    compact_threshold: _Count | None = None
    trigger: Amount | None = None
    instructions: str | None = None
    pause_after_compaction: bool | None = None


class _Edits(Struct):
    edits: list[Json] = []


def is_asked(fields: Json) -> bool:
    return fields.get("context_management") is not None or fields.get("truncation") == "auto"


def without_fields(native: Native | None) -> Native | None:
    kept = {k: v for k, v in native.fields.items() if k not in _FIELDS} if native else {}
    return Native(native.format, kept) if native and kept else None


def read(fields: Json) -> ContextEdits:
    asked = ContextEdits(RESPONSES, truncates=fields.get("truncation") == "auto")
    at, given = "context_management", fields.get("context_management")
    if isinstance(given, dict):
        asked.format = None if asked.truncates else ANTHROPIC
        at, given = f"{at}.edits", validate(given, _Edits, at).edits
    for index, raw in enumerate(validate(given, list[Json] | None, at) or ()):  # type: ignore[arg-type]
        _add(asked, raw, f"{at}[{index}]")
    return asked


def _add(asked: ContextEdits, raw: Json, at: str) -> None:
    """Anthropic's types end in a date, which changes more often than their meaning."""
    kind = validate(raw.get("type"), str, f"{at}.type")
    if kind == "compaction":
        asked.summary = AskedSummary(validate(raw, _Entry, at).compact_threshold or math.inf)
    elif kind.startswith("compact_"):
        entry = validate(raw, _Entry, at)
        threshold = entry.trigger.value if entry.trigger else 150_000
        pauses = bool(entry.pause_after_compaction)
        asked.summary = AskedSummary(threshold, entry.instructions, pauses)
    elif kind.startswith("clear_tool_uses"):
        asked.clear_results = validate(raw, ClearResults, at)
    elif kind.startswith("clear_thinking"):
        asked.clear_reasoning = validate(raw, ClearReasoning, at)
    elif len(asked.unknown) < 8:
        asked.unknown.append(f"context_management.{kind[:64]}")
