"""Thinking, which each generation of Claude sets differently, and the sampling that it limits."""

from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo
from agentpier.formats.anthropic.names import THINKING_BLOCKS

BUDGETS = {"low": 2048, "medium": 8192, "high": 16384, "xhigh": 32768, "max": 49152}
"""Thinking tokens for each effort, on models that take a budget."""

_MIN_BUDGET = 1024
_MIN_TOP_P = 0.95


def is_accepted(thinking: Json, model: ModelInfo) -> bool:
    """Whether the model takes a client's setting, which may have been meant for another."""
    if (can_think := model.supports("reasoning")) is None:
        return True
    is_adaptive = bool(model.supports("adaptive_thinking"))
    match thinking["type"]:
        case "enabled":
            return can_think and (not is_adaptive or bool(model.supports("legacy_thinking")))
        case "adaptive":
            return is_adaptive
        case "disabled":
            return not model.facts.get("thinking_always_on")
        case other:
            return model.supports(f"{other}_thinking") is not False and is_adaptive


def fields_for(effort: str, model: ModelInfo) -> Json | None:
    """The request fields for a `reasoning_effort`, or None if the model has no such setting."""
    if effort == "none":
        if not model.facts.get("thinking_always_on"):
            return {"thinking": {"type": "disabled"}}
        can_skip = model.supports("between_tools_thinking")
        return {"thinking": {"type": "between_tools"}} if can_skip else None
    effort = "low" if effort == "minimal" else effort
    if effort not in BUDGETS or model.supports("reasoning") is False:
        return None
    if not model.supports("adaptive_thinking"):
        return {"thinking": {"type": "enabled", "budget_tokens": BUDGETS[effort]}}
    # Unless asked for a summary, new models return a signature and no text.
    thinking = {"type": "adaptive", "display": "summarized"}
    return {"thinking": thinking, "output_config": {"effort": effort}}


def fit_thinking(
    body: Json, model: ModelInfo, dropped: set[str], setting: str, has_blocks: bool
) -> None:
    """Decide for the whole tool turn: on and led by a thinking block, or off and without any."""
    if _kind(body) == "enabled":
        limit = body["max_tokens"]
        budget = body["thinking"].get("budget_tokens", limit)
        if budget >= limit:
            budget = max(limit * 3 // 4, _MIN_BUDGET)
        is_forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
        if budget >= limit or is_forced or _began_without_thinking(body):
            del body["thinking"]
            dropped.add(setting)
        else:
            body["thinking"] = body["thinking"] | {"budget_tokens": budget}
    if not _thinks(body, model) and model.supports("reasoning") is not None:
        _drop_thinking_edits(body)
        if has_blocks and _strip(body, _start_of_tool_turn(body)):
            dropped.add("thinking_blocks")


def forget_thinking(body: Json, dropped: set[str]) -> bool:
    """Remove the past thinking that the provider refused. False if that changes nothing."""
    binding = body.get("thinking", {}).get("block_binding") or {}
    if binding.get("prefix_mismatch_behavior") == "error":
        return False
    lost = {"thinking_blocks"} if _strip(body, 0) else set()
    if _kind(body) == "enabled" and _began_without_thinking(body):
        del body["thinking"]
        _drop_thinking_edits(body)
        lost.add("thinking")
    dropped |= lost
    return bool(lost)


def refused_sampling(given: set[str], body: Json, model: ModelInfo) -> set[str]:
    if model.supports("sampling_params") is False:
        return given
    # OpenAI's range goes to 2. Anthropic's ends at 1, which is also its default.
    refused = {"temperature"} if body.get("temperature", 0) > 1 else set()
    if _thinks(body, model):
        refused.add("top_k")
        if body.get("temperature") != 1:
            refused.add("temperature")
        if body.get("top_p", 1) < _MIN_TOP_P:
            refused.add("top_p")
    if "temperature" in given - refused:
        refused.add("top_p")
    return refused & given


def _kind(body: Json) -> str | None:
    return body["thinking"].get("type") if "thinking" in body else None


def _thinks(body: Json, model: ModelInfo) -> bool:
    if kind := _kind(body):
        return kind != "disabled"
    return bool(model.facts.get("thinking_always_on") or model.facts.get("thinking_on_by_default"))


def _drop_thinking_edits(body: Json) -> None:
    """Claude Code always asks for this edit, which is refused once thinking is off."""
    match body.get("context_management"):
        case {"edits": list(edits)}:
            kept = [edit for edit in edits if not _clears_thinking(edit)]
            body["context_management"] = body["context_management"] | {"edits": kept}


def _clears_thinking(edit: object) -> bool:
    return isinstance(edit, dict) and str(edit.get("type")).startswith("clear_thinking")


def _start_of_tool_turn(body: Json) -> int:
    """The position after the last turn in which the user did anything but return results."""
    start = len(body["messages"])
    for turn in reversed(body["messages"]):
        if turn["role"] == "user" and turn["content"][0]["type"] != "tool_result":
            break
        start -= 1
    return start


def _began_without_thinking(body: Json) -> bool:
    for turn in body["messages"][_start_of_tool_turn(body) :]:
        if turn["role"] == "assistant":
            return turn["content"][0]["type"] not in THINKING_BLOCKS
    return False


def _strip(body: Json, start: int) -> bool:
    """Remove the thinking of the turns from `start` on. False if there was none."""
    turns, changed = body["messages"][:start], False
    for turn in body["messages"][start:]:
        kept = [block for block in turn["content"] if block["type"] not in THINKING_BLOCKS]
        changed |= len(kept) < len(turn["content"])
        if kept or turn["role"] == "system":
            turns.append(turn | {"content": kept})
    body["messages"] = turns
    return changed
