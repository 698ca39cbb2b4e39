"""Finds a profile's patterns that reach nothing. A misspelt guard would guard nothing."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from agentpier.config.profile import Profile
from agentpier.core.request import Tool
from agentpier.tools.tool_list import matches

_NAMES_SHOWN = 10


class Rule(NamedTuple):
    key: str
    pattern: str
    argument: str | None = None


def rules_of(profile: Profile) -> Iterator[Rule]:
    yield from (Rule("tools", pattern) for pattern in profile.tools)
    yield from (Rule("deny", rule.tool, rule.argument) for rule in profile.deny)
    yield from (Rule("approve", rule.tool) for rule in profile.approve)
    yield from (Rule("rate_limits", pattern) for pattern in profile.rate_limits)


def named_toolsets(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    heads = [pattern.partition(".")[0].lower() for pattern in patterns]
    return [n for n in names if any(fnmatchcase(n.partition(".")[0].lower(), h) for h in heads)]


def idle_rules(
    profiles: Mapping[str, Profile], listings: Mapping[str, Sequence[Tool] | None]
) -> Iterator[tuple[Rule, str]]:
    """Each rule that reaches nothing, with why. None stands for a list that is not known."""

    @cache
    def problem(pattern: str, argument: str | None) -> str | None:
        named = named_toolsets(listings, [pattern])
        if not named or any(listings[name] is None for name in named):
            return None
        tools = {f"{name}.{tool.name}": tool for name in named for tool in listings[name] or ()}
        if not (reached := [tool for name, tool in tools.items() if matches(name, [pattern])]):
            return f"`{pattern}` matches no tool.{_choices('tools', pattern, tools)}"
        # We hold only a part of the schema of a harness's own tool.
        if argument is None or any(tool.wire for tool in reached):
            return None
        found = [(tool.parameters or {}).get("properties") for tool in reached]
        if not all(isinstance(properties, dict) for properties in found):
            return None
        if argument in (names := {name: None for each in found for name in each or ()}):
            return None
        return f"`{pattern}` has no argument `{argument}`.{_choices('arguments', argument, names)}"

    for name, profile in profiles.items():
        for rule in rules_of(profile):
            if found := problem(rule.pattern, rule.argument):
                yield rule, f"profiles.{name}.{rule.key}: {found}"


def _choices(noun: str, asked: str, names: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(asked, [*names], _NAMES_SHOWN, 0)
    return f" The nearest {noun} are {', '.join(nearest)}." if nearest else ""
