"""Daily sums, kept beside the runs so that a month's usage never means reading a month's runs."""

import datetime
import math
from collections.abc import Iterable
from operator import add

from agentpier.core.run import RunSummary
from agentpier.state.interface import Grouping, UsageQuery, UsageRow

DAY = 86_400
MAX_NAMES_A_DAY = 10_000
OTHER = "(other)"

Cell = tuple[str, int, str, str]
"""A dimension, a day since the epoch, a key, and the dimension's value ("" for none)."""
Sums = list[float]
"""Runs, errors, input tokens, output tokens, USD, priced runs and unpriced runs."""

_DIMENSIONS = ("model", "served_model", "user")
_EPOCH = datetime.date(1970, 1, 1)
_LAST_DAY = (datetime.date.max - _EPOCH).days


class Tally:
    """Sums runs into cells. Callers choose these names, so a day takes only so many of each."""

    def __init__(self) -> None:
        self._today = 0
        self._names: dict[tuple[str, str], set[str]] = {}

    def cells(self, summaries: Iterable[RunSummary]) -> dict[Cell, Sums]:
        groups: dict[tuple[int, str, str, str, str], list[RunSummary]] = {}
        for run in summaries:
            group = (int(run.started // DAY), run.key, run.model, run.served_model or "")
            groups.setdefault((*group, run.user or ""), []).append(run)
        cells: dict[Cell, Sums] = {}
        for (day, key, *names), runs in groups.items():
            if day > self._today:
                self._today, self._names = day, {}
            sums = _sum(runs)
            for dimension, name in zip(_DIMENSIONS, names, strict=True):
                cell = (dimension, day, key, self._bounded(dimension, key, name))
                cells[cell] = plus(cells.get(cell), sums)
        return cells

    def _bounded(self, dimension: str, key: str, name: str) -> str:
        seen = self._names.setdefault((dimension, key), set())
        if len(seen) < MAX_NAMES_A_DAY:
            seen.add(name)
        return name if name in seen or not name else OTHER


def plus(sums: Sums | None, more: Sums) -> Sums:
    return more if sums is None else list(map(add, sums, more))


def dimension_for(grouping: Grouping) -> str:
    """Every dimension counts every run once, so any one gives the sums by key or by day."""
    return grouping if grouping in _DIMENSIONS else "model"


def days(query: UsageQuery) -> tuple[int, int]:
    """The first and the last day that a query touches."""
    last = _LAST_DAY if query.until is None else math.ceil(query.until / DAY) - 1
    return int((query.since or 0) // DAY), last


def add_cells(groups: dict[str | int, Sums], cells: dict[Cell, Sums], query: UsageQuery) -> None:
    """Add each cell that a query covers to its group."""
    first, last = days(query)
    for (dimension, day, key, name), sums in cells.items():
        is_covered = first <= day <= last and query.key in (None, key)
        if is_covered and dimension == dimension_for(query.group_by):
            group = day if query.group_by == "day" else key if query.group_by == "key" else name
            groups[group] = plus(groups.get(group), sums)


def rows(grouping: Grouping, groups: Iterable[tuple[str | int, Sums]]) -> list[UsageRow]:
    found = []
    for group, (runs, errors, read, written, cost, priced, unpriced) in groups:
        name = str(_EPOCH + datetime.timedelta(group)) if isinstance(group, int) else group
        counts = (int(runs), int(errors), int(read), int(written))
        cost_usd = round(float(cost), 9) if priced else None
        found.append(UsageRow(name or None, *counts, cost_usd, int(unpriced)))
    if grouping == "day":
        return sorted(found, key=lambda row: row.group or "")
    return sorted(found, key=lambda row: (-(row.cost_usd or 0), -row.runs, row.group or ""))


def _sum(runs: list[RunSummary]) -> Sums:
    errors = read = written = priced = unpriced = 0
    cost = 0.0
    for run in runs:
        errors += run.outcome == "error"
        read += run.input_tokens or 0
        written += run.output_tokens or 0
        if run.cost_usd is not None:
            cost += run.cost_usd
            priced += 1
        elif run.input_tokens is not None:
            unpriced += 1
    # One upstream's wild figure must not make a batch that can never be stored.
    figures = [max(min(figure, 1e15), 0) for figure in (read, written, cost)]
    return [len(runs), errors, *figures, priced, unpriced]
