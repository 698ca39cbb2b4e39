"""Keeps a broken file from costing more than what depends on it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from agentpier.core.errors import ConfigError

T = TypeVar("T")


class LastGood:
    """What one build made of each file, for the next build to fall back on."""

    def __init__(self, previous: "LastGood | None" = None) -> None:
        self.problems: list[str] = []
        self.broken: dict[Hashable, str] = {}
        """What is wrong with each thing that failed in this build."""
        self.earlier: dict[Hashable, Any] = previous.kept if previous else {}
        self.kept: dict[Hashable, Any] = {}

    def load(self, key: Hashable, make: Callable[[], T], cost: str) -> T | None:
        """What `make` gives, or else what it last gave. `cost` says what having neither means."""
        try:
            self.kept[key] = make()
        except ConfigError as error:
            if key in self.earlier:
                self.kept[key], cost = self.earlier[key], "Its last good version is in use."
            self.broken[key] = error.message
            self.report(f"{error.message.rstrip('.')}. {cost}")
        return self.kept.get(key)

    def report(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)
