"""What is wrong, as `/runtime/health` says it, and how replicas' findings become one list."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, structs

Level = Literal["warning", "error"]

_NAMED_MODELS = 10


class Problem(Struct, kw_only=True, omit_defaults=True):
    kind: Literal["provider", "model", "mcp_server", "store", "setup", "replica"]
    name: str = ""
    level: Level
    code: str
    message: str
    since: float = 0.0
    """When it was first seen."""
    last: float | None = None
    """When a call last failed, if none has been made for a while. It may be over."""
    models: list[str] = []
    """The provider's models that fail, unless all do."""
    profiles: list[str] = []
    """Those that depend on it, `auto` among them."""
    replicas: list[str] = []
    """Those that have the problem, if there are several."""

    @property
    def subject(self) -> tuple[str, str, str]:
        return self.kind, self.name, self.code


class HealthReport(Struct):
    status: Literal["ready"] | Level
    problems: list[Problem]
    """The errors first, and within a level the oldest."""
    answering: list[str]
    """The providers that have answered a check or a call."""
    replicas: int = 1


def report_of(problems: Iterable[Problem], answering: Iterable[str], replicas: int) -> HealthReport:
    merged: dict[tuple[str, str, str], Problem] = {}
    for problem in sorted(problems, key=lambda p: (p.level, p.last is not None, -(p.last or 0))):
        known = merged.get(problem.subject)
        merged[problem.subject] = _joined(known, problem) if known else problem
    found = sorted(merged.values(), key=lambda problem: (problem.level, problem.since))
    return HealthReport(found[0].level if found else "ready", found, sorted({*answering}), replicas)


def _joined(worse: Problem, other: Problem) -> Problem:
    models = sorted({*worse.models, *other.models}) if worse.models and other.models else []
    return structs.replace(
        worse,
        since=min(worse.since, other.since),
        models=models[:_NAMED_MODELS],
        profiles=sorted({*worse.profiles, *other.profiles}),
        replicas=sorted({*worse.replicas, *other.replicas}),
    )
