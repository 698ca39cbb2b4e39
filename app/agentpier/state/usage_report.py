"""Groups the daily sums as a query asks, a day at a time, so that no year holds up the loop."""

import asyncio
import datetime
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Protocol

from msgspec import Struct, json

from agentpier.core.threads import LARGE_COUNT, in_thread_if
from agentpier.state.interface import UsageQuery, UsageRow
from agentpier.state.usage import DAY, DIMENSIONS, ESTIMATED, JOINT, OTHER, Cell, Sums

EPOCH = datetime.date(1970, 1, 1)
_LAST_DAY = (datetime.date.max - EPOCH).days
_DAYS_AT_ONCE = 8
_NO_COST = 5e-10
"""Less than this is what is left of adding a cost and taking it away again."""
_PLACE = ("key", *DIMENSIONS)

Stored = dict[tuple[int, str], list[str | bytes]]
"""By day and dimension, JSON arrays of `[[key, name], sums]`."""
_Place = tuple[str, ...]


class _Totals(Struct, array_like=True, gc=False):
    runs: int = 0
    errors: int = 0
    read: int | float = 0
    written: int | float = 0
    """Valkey writes a wild sum with an exponent."""
    cost: float = 0
    priced: int = 0
    unpriced: int = 0
    estimated: int = 0

    def add(self, other: "_Totals", times: int = 1) -> None:
        self.runs += other.runs * times
        self.errors += other.errors * times
        self.read += other.read * times
        self.written += other.written * times
        self.cost += other.cost * times
        self.priced += other.priced * times
        self.unpriced += other.unpriced * times

    def __bool__(self) -> bool:
        """A run that is counted anew can leave nothing behind, under the name that it had."""
        return self.runs > 0 or self.read > 0 or self.written > 0 or self.cost > _NO_COST


_Cells = list[tuple[_Place, _Totals]]
_decode = json.Decoder(_Cells, strict=False).decode
_decode_names = json.Decoder(tuple[str, str, str]).decode


class DailySums(Protocol):
    async def usage_days(self, first: int, last: int) -> list[int]:
        """The days from `first` to `last` that may have sums."""

    async def usage(
        self, days: Sequence[int], dimensions: Sequence[str], key: str | None
    ) -> Stored:
        """It may give the sums of other keys too."""


class UsageReport:
    """With one dimension at most, that dimension's own sums give the answer.

    With more, the joint sums do. What those lack, because it is older than they are or gave way in
    a full store, is the difference to the first dimension's, and is `(other)` in the rest.
    """

    def __init__(self, source: DailySums, unsaved: Mapping[Cell, Sums], query: UsageQuery) -> None:
        self._source = source
        self._query = query
        self._unsaved: Stored = defaultdict(list)
        for (dimension, day, *place), sums in unsaved.items():
            self._unsaved[day, dimension].append(json.encode([[place, sums]]))
        self._named: list[str] = [name for name in DIMENSIONS if name in query.group_by]
        self._lead = self._named[0] if self._named else "model"
        self._by = [name for name in query.group_by if name in _PLACE]
        self._pick = _picker(self._by, _PLACE)
        self._groups: dict[_Place, _Totals] = {}

    async def rows(self) -> AsyncIterator[list[UsageRow]]:
        period: _Place = ()
        async for day, stored in self._days():
            if (next_period := self._period(day)) != period:
                async for rows in self._finish(period):
                    yield rows
                period = next_period
            await self._add_day(day, stored)
            await asyncio.sleep(0)
        async for rows in self._finish(period):
            yield rows

    async def _days(self) -> AsyncIterator[tuple[int, Stored]]:
        """The store reads the next days while these are being added up."""
        since, until = self._query.since, self._query.until
        first, last = int((since or 0) // DAY), _LAST_DAY
        if until is not None:
            last = math.ceil(until / DAY) - 1
        unsaved = {day for day, _ in self._unsaved if first <= day <= last}
        days = sorted(unsaved.union(await self._source.usage_days(first, last)))
        dimensions = [self._lead, ESTIMATED, *([JOINT] if self._named[1:] else [])]

        def read(start: int) -> asyncio.Task[Stored]:
            some = days[start : start + _DAYS_AT_ONCE]
            return asyncio.create_task(self._read(some, dimensions))

        reading = read(0)
        try:
            for start in range(0, len(days), _DAYS_AT_ONCE):
                stored, reading = await reading, read(start + _DAYS_AT_ONCE)
                for day in days[start : start + _DAYS_AT_ONCE]:
                    yield day, stored
        finally:
            if not reading.cancel() and not reading.cancelled():
                reading.exception()  # Nobody wants it any more.

    async def _read(self, days: Sequence[int], dimensions: Sequence[str]) -> Stored:
        return await self._source.usage(days, dimensions, self._query.key) if days else {}

    def _cells(self, stored: Stored, day: int, dimension: str) -> _Cells:
        parts = (*stored.get((day, dimension), ()), *self._unsaved.get((day, dimension), ()))
        cells = [cell for part in parts for cell in _decode(part)]
        key = self._query.key
        return cells if key is None else [cell for cell in cells if cell[0][0] == key]

    async def _add_day(self, day: int, stored: Stored) -> None:
        cells = self._cells(stored, day, self._lead)
        if not self._named[1:]:
            pick = _picker(self._by, ("key", self._lead))
            await in_thread_if(len(cells) > LARGE_COUNT, _add_up, self._groups, cells, pick)
        else:
            joint = self._cells(stored, day, JOINT)
            if rest := await in_thread_if(len(joint) > LARGE_COUNT, self._add_joint, cells, joint):
                others = await self._read([day], self._named[1:])
                sole = {
                    name: _sole_names(self._cells(others, day, name)) for name in self._named[1:]
                }
                await in_thread_if(len(rest) > LARGE_COUNT, self._add_rest, rest, sole)
        for place, totals in _spelt_out(self._cells(stored, day, ESTIMATED)):
            group, folded = self._pick(place), self._pick((place[0], OTHER, OTHER, OTHER))
            if found := self._groups.get(group) or self._groups.get(folded):
                found.estimated += totals.runs

    def _add_joint(self, lead: _Cells, joint: _Cells) -> _Cells:
        """Returns what the joint sums do not account for."""
        joint = _spelt_out([cell for cell in joint if cell[0][1] != OTHER])
        rest = defaultdict[_Place, _Totals](_Totals)
        if _whole(lead) != _whole(joint):
            _add_up(rest, lead, tuple)
            pick = _picker(("key", self._lead), _PLACE)
            for place, totals in joint:
                rest[pick(place)].add(totals, -1)
        _add_up(self._groups, joint, self._pick)
        return [cell for cell in rest.items() if cell[1]]

    def _add_rest(self, rest: _Cells, sole: dict[str, dict[str, str]]) -> None:
        cells = [
            ((key, name, *[names.get(key, OTHER) for names in sole.values()]), totals)
            for (key, name), totals in rest
        ]
        _add_up(self._groups, cells, _picker(self._by, ("key", *self._named)))

    def _period(self, day: int) -> _Place:
        date, by = str(EPOCH + datetime.timedelta(day)), self._query.group_by
        return (date,) if "day" in by else (date[:7],) if "month" in by else ()

    async def _finish(self, period: _Place) -> AsyncIterator[list[UsageRow]]:
        groups, self._groups = self._groups, {}
        at = next((n for n, name in enumerate(self._query.group_by) if name not in _PLACE), 0)
        rows = await in_thread_if(len(groups) > LARGE_COUNT, _rows, groups, period, at)
        for start in range(0, len(rows), LARGE_COUNT):
            yield rows[start : start + LARGE_COUNT]
            await asyncio.sleep(0)


def _picker(wanted: Sequence[str], columns: Sequence[str]) -> Callable[[_Place], _Place]:
    indexes = [columns.index(name) for name in wanted]
    if len(indexes) > 1:
        return itemgetter(*indexes)
    return itemgetter(slice(indexes[0], indexes[0] + 1) if indexes else slice(0))


def _add_up(groups: dict[_Place, _Totals], cells: _Cells, pick: Callable[[_Place], _Place]) -> None:
    for place, totals in cells:
        if (known := groups.setdefault(pick(place), totals)) is not totals:
            known.add(totals)


def _whole(cells: _Cells) -> tuple[float, ...]:
    sums = list(map(itemgetter(1), cells))
    return tuple(round(sum(map(attrgetter(name), sums)), 8) for name in ("runs", "read", "cost"))


def _spelt_out(cells: _Cells) -> _Cells:
    """With a name for each dimension, in place of the one that stands for all three."""
    return [((key, *_names(name)), totals) for (key, name), totals in cells]


def _names(joint: str) -> Iterable[str]:
    return (OTHER,) * 3 if joint == OTHER else _decode_names(joint)


def _sole_names(cells: _Cells) -> dict[str, str]:
    """For each key, the name that all of its runs had, if there is one."""
    names: dict[str, str] = {}
    for (key, name), totals in cells:
        if totals:
            names[key] = name if names.get(key, name) == name else OTHER
    return names


def _rows(groups: dict[_Place, _Totals], period: _Place, at: int) -> list[UsageRow]:
    """The costliest first, then the busiest, then by name."""
    rows: list[UsageRow] = [
        (
            *group[:at], *period, *group[at:], sums.runs, sums.errors, sums.read, sums.written,
            round(sums.cost, 9) if sums.cost > _NO_COST else 0.0 if sums.priced else None,
            sums.unpriced, sums.estimated,
        )
        for group, sums in groups.items()
        if sums
    ]  # fmt: skip
    rows.sort()
    rows.sort(key=itemgetter(-7), reverse=True)
    rows.sort(key=lambda row: row[-3] or 0.0, reverse=True)
    return rows
