"""Splits a file's spend and usage by the store in which each amount was first counted.

A store notes how much of each sum it has taken from each such *origin*, and the rest is its own.
So sums can go from store to store, in circles and any number of times: each time only what an
origin has gained since is added.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial
from typing import Any, Protocol

from agentpier.state.local.database import Connection
from agentpier.state.local.space import SUMS
from agentpier.state.usage import OTHER

Row = tuple[Any, ...]
Read = Callable[[Callable[[Connection], Any]], Awaitable[Any]]

_ROWS = 1000
OWN_SPEND = """SELECT account, period, amount - (
    SELECT coalesce(sum(amount), 0) FROM carried_spend AS carried
    WHERE (carried.account, carried.period) = (spend.account, spend.period)) AS amount FROM spend"""
_SPEND = f"""SELECT (SELECT id FROM file), * FROM ({OWN_SPEND}) WHERE account = ?1 AND amount > 0
    UNION ALL SELECT origin, account, period, amount FROM carried_spend WHERE account = ?1"""
_OF_DAY = "WHERE (dimension, day) = (?1, ?2)"
# A full store may since have folded a name that it was given into `(other)`.
_USAGE = f"""SELECT (SELECT id FROM file), ?1, ?2, key, name, {",".join(f"sum({s})" for s in SUMS)}
    FROM (SELECT key, name, {",".join(SUMS)} FROM usage {_OF_DAY} UNION ALL
        SELECT key, coalesce((SELECT name FROM usage {_OF_DAY}
            AND (key, name) = (carried.key, carried.name)), '{OTHER}'),
        {",".join(f"-{s}" for s in SUMS)} FROM carried_usage AS carried {_OF_DAY})
    GROUP BY key, name HAVING max({",".join(f"abs(sum({s}))" for s in SUMS)}) > 1e-10
    UNION ALL SELECT origin, ?1, ?2, key, name, {",".join(SUMS)} FROM carried_usage {_OF_DAY}"""


class SumTaker(Protocol):
    """With no `origin`, the rows are what the store's sums must be at least."""

    async def add_spend(self, origin: str | None, rows: list[Row]) -> None: ...

    async def add_usage(self, origin: str | None, rows: list[Row]) -> None: ...

    async def name_costs(self, day: int) -> None:
        """Take from `(other)` the cost that it held for runs whose own sums have now arrived."""


async def carry_spend(read: Read, taker: SumTaker, own: Collection[str]) -> None:
    """`own` are the taker's origins. What it counted itself, it lacks only after losing writes."""
    accounts = await read(partial(_all, "SELECT DISTINCT account FROM spend", ()))
    for account in accounts:
        parts = await read(partial(_all, _SPEND, account))
        for origin, rows in _by_origin(parts, own):
            await taker.add_spend(origin, rows)
        if any(origin in own for origin, *_ in parts):
            whole = await read(partial(_all, "SELECT * FROM spend WHERE account = ?", account))
            await taker.add_spend(None, whole)


async def carry_usage(read: Read, taker: SumTaker, own: Collection[str]) -> None:
    days = await read(partial(_all, "SELECT DISTINCT dimension, day FROM usage", ()))
    for place in days:
        parts = await read(partial(_all, _USAGE, place))
        for origin, rows in _by_origin(parts, own):
            await taker.add_usage(origin, rows)
        if any(origin in own for origin, *_ in parts):
            whole = await read(partial(_all, f"SELECT * FROM usage {_OF_DAY}", place))
            for start in range(0, len(whole), _ROWS):
                await taker.add_usage(None, whole[start : start + _ROWS])
    for day in {day for _, day in days}:
        await taker.name_costs(day)


def _all(sql: str, terms: Row, db: Connection) -> list[Row]:
    return db.execute(sql, terms).fetchall()


def _by_origin(parts: list[Row], own: Collection[str]) -> Iterator[tuple[str, list[Row]]]:
    found: defaultdict[str, list[Row]] = defaultdict(list)
    for part in parts:
        if part[0] not in own:
            found[part[0]].append(part[1:])
    for origin, rows in found.items():
        for start in range(0, len(rows), _ROWS):
            yield origin, rows[start : start + _ROWS]
