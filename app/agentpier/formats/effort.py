"""Which of the reasoning efforts a model has, and the nearest to one that it lacks."""

import re
from collections.abc import Sequence

from agentpier.core.models import ModelInfo

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

_USUAL = ("low", "medium", "high")
# The catalogue is silent about these, whoever serves them. The first match counts.
_BY_NAME = {
    re.compile(r"gpt-oss"): _USUAL,
    re.compile(r"grok-3-mini"): ("low", "high"),
    re.compile(r"grok-4\.3\b"): ("none", *_USUAL),
    re.compile(r"grok-(4\.[6-9]\b|[5-9]|.*multi-agent)"): (*_USUAL, "xhigh"),
    re.compile(r"grok-(4\.20|4-|4$|code|build-0)"): (),
    re.compile(r"grok"): _USUAL,
}
# A model of these has an unusual effort only if the catalogue says so.
_FULLY_LISTED = ("openai", "anthropic")


def nearest_effort(effort: str | None, model: ModelInfo) -> str | None:
    """The effort to send, or None if the model takes none. Of two as near, it is the cheaper."""
    if effort is None or model.supports("reasoning") is False:
        return None
    if effort not in EFFORTS:
        return effort  # It is a vendor's own word, which the vendor can judge.
    levels = [level for level in _levels(model) if level in EFFORTS]
    if effort != "none" and "none" in levels:
        levels.remove("none")  # Whoever asks for a little thought still asks for some.
    wanted = EFFORTS.index(effort)
    ranks = sorted(map(EFFORTS.index, levels))
    return EFFORTS[min(ranks, key=lambda rank: abs(rank - wanted))] if ranks else None


def _levels(model: ModelInfo) -> Sequence[str]:
    facts, name = model.facts, model.name.lower()
    listed: Sequence[str] | None = facts.get("reasoning_effort_levels")
    if listed is not None:
        return listed
    maker = facts.get("litellm_provider")
    assumed: Sequence[str] = EFFORTS
    if maker == "groq" or (maker == "anthropic" and not facts.get("thinking_always_on")):
        assumed = ("none", *_USUAL)
    elif maker in _FULLY_LISTED:
        assumed = _USUAL
    assumed = next((found for known, found in _BY_NAME.items() if known.search(name)), assumed)
    return [e for e in EFFORTS if facts.get(f"supports_{e}_reasoning_effort", e in assumed)]
