"""The gate that applies a profile's `deny` rules."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from agentpier.config.profile import DenyRule
from agentpier.tools.checks import MAX_SECONDS, Deadline, bounded
from agentpier.tools.files.places import Place
from agentpier.tools.gates import GatedCall, Verdict
from agentpier.tools.tool_list import ServerTool

if TYPE_CHECKING:
    from regex import Pattern

_ANY_PATH = ("path", "file_path")
"""A rule for one of these also covers the paths of tools that name theirs otherwise."""


@dataclass(frozen=True)
class DenyGate:
    rules: Callable[[], Sequence[DenyRule]]
    """Asked at each call, so that a new rule stops even the runs that began before it."""
    name = "safety"

    async def check(self, call: GatedCall, item: ServerTool, *, is_small: bool) -> Verdict | None:
        if not (rules := self._rules_for(item)):
            return None
        if any(rule.matches is None for rule in rules):
            return Verdict.deny("This tool is not allowed.")

        def is_denied(deadline: Deadline) -> bool:
            places = item.locate(call.arguments, call.context) if item.locate else {}
            return any(_applies(rule, call, places, deadline) for rule in rules)

        key = call.context.caller.name
        try:
            if await bounded(key, is_denied, is_small=is_small and not item.locate):
                return Verdict.deny("This tool is not allowed with these arguments.")
        except TimeoutError:
            reason = "Checking these arguments against the rules takes too long."
            return Verdict(False, reason, settled_by="timeout")
        return None

    def path_test(self, item: ServerTool) -> Callable[[Place], bool] | None:
        """Whether a tool would be refused a path, for one that comes upon more as it goes."""
        rules = [rule for rule in self._rules_for(item) if rule.argument in (None, *_ANY_PATH)]
        return partial(_covers_any, rules) if rules else None

    def _rules_for(self, item: ServerTool) -> list[DenyRule]:
        return [rule for rule in self.rules() if item.is_under((rule,))]


@lru_cache(maxsize=1024)
def expression_of(pattern: str) -> "Pattern[str]":
    import regex  # Slow to import, so a runtime's build does it, and only if it has tools.

    return regex.compile(pattern)


def _applies(
    rule: DenyRule, call: GatedCall, places: Mapping[str, Place], deadline: Deadline
) -> bool:
    expression = expression_of(rule.matches)
    value = call.arguments.get(rule.argument) if rule.argument else call.arguments
    return any(deadline.search(expression, text) for text in _texts(value)) or any(
        _covers(expression, place, deadline)
        for name, place in places.items()
        if rule.argument in (None, name, *_ANY_PATH)
    )


def _covers_any(rules: Sequence[DenyRule], place: Place) -> bool:
    deadline = Deadline(MAX_SECONDS)
    return any(_covers(expression_of(rule.matches or ""), place, deadline) for rule in rules)


def _covers(expression: "Pattern[str]", place: Place, deadline: Deadline) -> bool:
    # A rule that the workspace's own path matches, such as `^/`, would refuse every file.
    root = f"{place.root}/"
    starts = ("",) if deadline.search(expression, root) else ("", root)
    return any(deadline.search(expression, s + path) for path in place.paths() for s in starts)


def _texts(value: Any) -> Iterator[str]:
    """Every scalar within a value; a list also as one line, the way that a command reads."""
    if isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
        if isinstance(value, list):
            yield " ".join(item for item in value if isinstance(item, str))
    elif value is not None:
        yield str(value).lower() if isinstance(value, bool) else str(value)
