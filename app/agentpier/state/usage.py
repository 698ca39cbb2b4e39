"""Daily sums, kept beside the runs so that a month's usage never means reading a month's runs."""

from collections import defaultdict
from operator import add, sub

from msgspec import Struct, json

from agentpier.core.events import LlmEnd
from agentpier.core.run import Run, RunSummary

DAY = 86_400
KEPT_DAYS = 400
MAX_NAMES_A_DAY = 10_000
OTHER = "(other)"
DIMENSIONS = ("model", "served_model", "user")
"""Each of these counts every run once."""
JOINT = "whole_name"
"""The dimension whose names are the JSON of a name in each of those three.

A full file drops the names of the dimensions in reverse order of the alphabet, so these go first.
"""
ESTIMATED = "estimated"
"""The same, but only for the runs whose usage includes an estimate."""

Cell = tuple[str, int, str, str]
"""A dimension, a day since the epoch, a key, and the dimension's value ("" for none)."""
Sums = list[float]
"""Runs, errors, input tokens, output tokens, USD, priced runs and unpriced runs."""

_Group = tuple[float, str, str, str | None, str | None, bool]
"""A day, a key, a name in each dimension, and whether the usage is estimated."""

_MAX_GROUPS = 2048


class _Total(Struct, gc=False):
    runs: int = 0
    errors: int = 0
    read: int = 0
    written: int = 0
    cost: float = 0.0
    priced: int = 0
    unpriced: int = 0

    def add(self, run: RunSummary) -> None:
        self.runs += 1
        self.read += run.input_tokens or 0
        self.written += run.output_tokens or 0
        if run.outcome == "error":
            self.errors += 1
        if run.cost_usd is not None:
            self.cost += run.cost_usd
            self.priced += 1
        if run.unpriced:
            self.unpriced += 1

    def sums(self) -> Sums:
        amounts = map(_sane, (self.read, self.written, self.cost))
        return [self.runs, self.errors, *amounts, self.priced, self.unpriced]


class Tally:
    """What runs have added to the sums since these were last taken to be stored.

    A run counts on the day that it started, and each model call on the day that it was charged.
    Callers choose the names, so a day takes only so many of each.
    """

    def __init__(self) -> None:
        self._cells: dict[Cell, Sums] = {}
        self._groups: defaultdict[_Group, _Total] = defaultdict(_Total)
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
            self._groups[_group(day, summary)].add(summary)
            if len(self._groups) > _MAX_GROUPS:
                self.cells()
            return
        for cell, sums in self._unfinished.pop(summary.id, {}).items():
            self._add({cell: [-figure for figure in sums]})
        cells = self.cells_of(run, summary, seconds)
        self._add(cells)
        if summary.outcome == "running":
            self._unfinished[summary.id] = cells

    def assume(self, run: Run, counted: RunSummary) -> None:
        """Note what an earlier process has counted a detached run as."""
        self._unfinished[run.id] = self.cells_of(run, counted, (counted.duration_ms or 0) / 1000)

    def change_to(self, run_id: str, cells: dict[Cell, Sums]) -> dict[Cell, Sums]:
        """What must be added to the sums for a detached run to count as `cells`."""
        before, self._unfinished[run_id] = self._unfinished.get(run_id, {}), cells
        change = {cell: [-figure for figure in sums] for cell, sums in before.items()}
        change |= {cell: plus(change.get(cell), sums) for cell, sums in cells.items()}
        return {cell: sums for cell, sums in change.items() if any(sums)}

    def forget(self, run_id: str) -> None:
        self._unfinished.pop(run_id, None)

    def cells(self) -> dict[Cell, Sums]:
        for group, total in self._groups.items():
            self._add(self._spread(group, total.sums()))
        self._groups.clear()
        return self._cells

    def take(self) -> dict[Cell, Sums]:
        cells, self._cells = self.cells(), {}
        return cells

    def cells_of(self, run: Run, summary: RunSummary, seconds: float) -> dict[Cell, Sums]:
        cells: dict[Cell, Sums] = {}
        for day, sums in _by_day(run, summary, int((summary.started + seconds) // DAY)).items():
            cells |= self._spread(_group(day, summary), sums)
        return cells

    def _add(self, cells: dict[Cell, Sums]) -> None:
        for cell, sums in cells.items():
            self._cells[cell] = plus(self._cells.get(cell), sums)

    def _spread(self, group: _Group, sums: Sums) -> dict[Cell, Sums]:
        day, key, *given, is_estimated = group
        if day > self._today:
            self._today, self._names = int(day), {}
        names = {
            dimension: self._bounded(dimension, key, name or "")
            for dimension, name in zip(DIMENSIONS, given, strict=True)
        }
        names[JOINT] = self._bounded(JOINT, key, json.encode([*names.values()]).decode())
        if is_estimated:
            names[ESTIMATED] = names[JOINT]
        return {(dimension, int(day), key, name): sums for dimension, name in names.items()}

    def _bounded(self, dimension: str, key: str, name: str) -> str:
        seen = self._names.setdefault((dimension, key), set())
        if len(seen) < MAX_NAMES_A_DAY:
            seen.add(name)
        return name if name in seen or not name else OTHER


def plus(sums: Sums | None, more: Sums) -> Sums:
    return more if sums is None else list(map(add, sums, more))


def _group(day: float, run: RunSummary) -> _Group:
    return day, run.key, run.model, run.served_model, run.user, run.partial


def _by_day(run: Run, summary: RunSummary, last_day: int) -> dict[int, Sums]:
    """The last day gets what the calls of the earlier days do not account for."""
    total = _Total()
    total.add(summary)
    first_day, whole = int(summary.started // DAY), total.sums()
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


def _sane(figure: float) -> float:
    """One upstream's wild figure must not make a batch that can never be stored."""
    return max(min(figure, 1e15), 0)
