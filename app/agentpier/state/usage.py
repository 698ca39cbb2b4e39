"""Daily sums, kept beside the runs so that a month's usage never means reading a month's runs."""

import datetime
import math
from collections.abc import Iterable
from operator import add, sub

from agentpier.core.events import LlmEnd
from agentpier.core.run import Run, RunSummary
from agentpier.state.interface import Grouping, UsageQuery, UsageRow

DAY = 86_400
KEPT_DAYS = 400
MAX_NAMES_A_DAY = 10_000
OTHER = "(other)"
DIMENSIONS = ("model", "served_model", "user")

Cell = tuple[str, int, str, str]
"""A dimension, a day since the epoch, a key, and the dimension's value ("" for none)."""
Sums = list[float]
"""Runs, errors, input tokens, output tokens, USD, priced runs and unpriced runs."""

_Group = tuple[float, str, str, str | None, str | None]
"""A day, a key, and a name in each dimension."""

_MAX_GROUPED = 2048
_EPOCH = datetime.date(1970, 1, 1)
_LAST_DAY = (datetime.date.max - _EPOCH).days


class Tally:
    """What runs have added to the sums since these were last taken to be stored.

    A run counts on the day that it started, and each model call on the day that it was charged.
    Callers choose the names, so a day takes only so many of each.
    """

    def __init__(self) -> None:
        self._cells: dict[Cell, Sums] = {}
        self._groups: dict[_Group, list[RunSummary]] = {}
        self._grouped = 0
        self._unfinished: dict[str, dict[Cell, Sums]] = {}
        self._today = 0
        self._names: dict[tuple[str, str], set[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._cells or self._groups)

    def count(self, run: Run, summary: RunSummary) -> None:
        """Count a run, in place of whatever it was counted as while it was under way."""
        day = summary.started // DAY
        seconds = run.elapsed if run.duration_seconds is None else run.duration_seconds
        is_plain = summary.outcome != "running" and summary.id not in self._unfinished
        if is_plain and (summary.started + seconds) // DAY == day:
            group = (day, summary.key, summary.model, summary.served_model, summary.user)
            self._groups.setdefault(group, []).append(summary)
            self._grouped += 1
            if self._grouped > _MAX_GROUPED:
                self.cells()
            return
        for cell, sums in self._unfinished.pop(summary.id, {}).items():
            self._add({cell: [-figure for figure in sums]})
        cells: dict[Cell, Sums] = {}
        names = (summary.key, summary.model, summary.served_model, summary.user)
        for day, sums in _by_day(run, summary, int((summary.started + seconds) // DAY)).items():
            cells |= self._spread((day, *names), sums)
        self._add(cells)
        if summary.outcome == "running":
            self._unfinished[summary.id] = cells

    def cells(self) -> dict[Cell, Sums]:
        for group, runs in self._groups.items():
            self._add(self._spread(group, _sum(runs)))
        self._groups, self._grouped = {}, 0
        return self._cells

    def take(self) -> dict[Cell, Sums]:
        cells, self._cells = self.cells(), {}
        return cells

    def _add(self, cells: dict[Cell, Sums]) -> None:
        for cell, sums in cells.items():
            self._cells[cell] = plus(self._cells.get(cell), sums)

    def _spread(self, group: _Group, sums: Sums) -> dict[Cell, Sums]:
        day, key, *names = group
        if day > self._today:
            self._today, self._names = int(day), {}
        return {
            (dimension, int(day), key, self._bounded(dimension, key, name or "")): sums
            for dimension, name in zip(DIMENSIONS, names, strict=True)
        }

    def _bounded(self, dimension: str, key: str, name: str) -> str:
        seen = self._names.setdefault((dimension, key), set())
        if len(seen) < MAX_NAMES_A_DAY:
            seen.add(name)
        return name if name in seen or not name else OTHER


def plus(sums: Sums | None, more: Sums) -> Sums:
    return more if sums is None else list(map(add, sums, more))


def dimension_for(grouping: Grouping) -> str:
    """Every dimension counts every run once, so any one gives the sums by key or by day."""
    return grouping if grouping in DIMENSIONS else "model"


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
    for group, sums in groups:
        # A run that is counted anew can leave an empty row behind, under the name that it had.
        runs, errors, read, written, cost, priced, unpriced = (max(round(x, 9), 0) for x in sums)
        if not (runs or read or written or cost):
            continue
        name = str(_EPOCH + datetime.timedelta(group)) if isinstance(group, int) else group
        counts = (int(runs), int(errors), int(read), int(written))
        cost_usd = float(cost) if priced or cost else None
        found.append(UsageRow(name or None, *counts, cost_usd, int(unpriced)))
    if grouping == "day":
        return sorted(found, key=lambda row: row.group or "")
    return sorted(found, key=lambda row: (-(row.cost_usd or 0), -row.runs, row.group or ""))


def _by_day(run: Run, summary: RunSummary, last_day: int) -> dict[int, Sums]:
    """The last day gets what the calls of the earlier days do not account for."""
    first_day, whole = int(summary.started // DAY), _sum([summary])
    if last_day == first_day:
        return {first_day: whole}
    found = {first_day: [*whole[:2], 0, 0, 0, *whole[5:]]}
    rest = [0, 0, *whole[2:5], 0, 0]
    for call in run.events:
        if type(call) is LlmEnd and (day := int(call.time // DAY)) < last_day:
            figures = (call.input_tokens, call.output_tokens, call.cost_usd)
            sums = [0, 0, *(_sane(figure or 0) for figure in figures), 0, 0]
            found[day] = plus(found.get(day), sums)
            rest = list(map(sub, rest, sums))
    return found | {last_day: rest}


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
        unpriced += run.unpriced
    return [len(runs), errors, _sane(read), _sane(written), _sane(cost), priced, unpriced]


def _sane(figure: float) -> float:
    """One upstream's wild figure must not make a batch that can never be stored."""
    return max(min(figure, 1e15), 0)
