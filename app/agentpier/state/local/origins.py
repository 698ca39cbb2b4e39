"""Splits a file's spend and usage by the store in which each amount was first counted.

A store notes how much of each sum it has taken from each such *origin*, and the rest is its own.
So sums can go from store to store, in circles and any number of times: each time only what an
origin has gained since is added.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any, Protocol

from msgspec import json

from agentpier.state.local.database import Connection
from agentpier.state.local.migrations import SUMS
from agentpier.state.usage import OTHER

Row = tuple[Any, ...]
Read = Callable[[Callable[[Connection], Any]], Awaitable[Any]]

_ROWS = 250
"""How many rows are added at a time, since Valkey serves nobody else meanwhile."""
_ACCOUNTS = 50
OWN_SPEND = """SELECT account, period, amount - (
    SELECT coalesce(sum(amount), 0) FROM carried_spend AS carried
    WHERE (carried.account, carried.period) = (spend.account, spend.period)) AS amount FROM spend"""
NOTE_SEEN = """INSERT INTO shared_spend VALUES {rows}
    ON CONFLICT DO UPDATE SET amount = max(amount, excluded.amount)"""
"""Keeps in the file the highest that each of Valkey's sums has been seen to be."""
_OF_ACCOUNTS = """WHERE account BETWEEN ?1 AND ?2
    AND (?3 = '[]' OR period IN (SELECT value FROM json_each(?3)))"""
_SPEND = f"""SELECT (SELECT id FROM file), * FROM ({OWN_SPEND}) {_OF_ACCOUNTS} AND amount > 0
    UNION ALL SELECT origin, account, period, amount FROM carried_spend {_OF_ACCOUNTS}"""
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


async def carry_spend(
    read: Read, taker: SumTaker, own: Collection[str], periods: Collection[str] = ()
) -> None:
    """`own` are the taker's origins. What it counted itself, it lacks only after losing writes.

    Given any `periods`, it carries only those.
    """
    only = json.encode(periods).decode()
    accounts = await read(partial(_all, "SELECT DISTINCT account FROM spend ORDER BY 1", ()))
    for start in range(0, len(accounts), _ACCOUNTS):
        some = accounts[start : start + _ACCOUNTS]
        queries = (_SPEND, f"SELECT * FROM spend {_OF_ACCOUNTS}")
        await _carry(read, taker.add_spend, own, *queries, (*some[0], *some[-1], only))


async def carry_usage(read: Read, taker: SumTaker, own: Collection[str]) -> None:
    days = await read(partial(_all, "SELECT DISTINCT dimension, day FROM usage", ()))
    for place in days:
        await _carry(read, taker.add_usage, own, _USAGE, f"SELECT * FROM usage {_OF_DAY}", place)
    for day in {day for _, day in days}:
        await taker.name_costs(day)


def _all(sql: str, terms: Row, db: Connection) -> list[Row]:
    return db.execute(sql, terms).fetchall()


async def _carry(
    read: Read,
    add: Callable[[str | None, list[Row]], Awaitable[None]],
    own: Collection[str],
    parts: str,
    whole: str,
    terms: Row,
) -> None:
    found: defaultdict[str | None, list[Row]] = defaultdict(list)
    for part in await read(partial(_all, parts, terms)):
        found[part[0]].append(part[1:])
    if [found.pop(origin) for origin in own if origin in found]:
        found[None] = await read(partial(_all, whole, terms))
    for origin, rows in found.items():
        for start in range(0, len(rows), _ROWS):
            await add(origin, rows[start : start + _ROWS])
