"""Moves spend and usage from a file that was lost while open to its successor."""

from contextlib import suppress
from sqlite3 import Connection, DatabaseError
from typing import Any

from agentpier.state.local.migrations import SUMS

Rescued = dict[str, list[Any]]

_FIGURES = {
    "spend": ("amount",),
    "shared_spend": ("amount",),
    "carried_spend": ("amount",),
    "usage": SUMS,
    "carried_usage": SUMS,
}


def take(db: Connection) -> Rescued:
    """Each table that can still be read."""
    rescued: Rescued = {}
    for table in ("file", *_FIGURES):
        with suppress(DatabaseError):
            rescued[table] = db.execute(f"SELECT * FROM {table}").fetchall()
    return rescued


def write_back(db: Connection, rescued: Rescued) -> None:
    """The larger figure wins: the successor may be a backup, or another process got here first."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        db.executemany("UPDATE file SET id = ?", rescued.get("file", []))
        for table, figures in _FIGURES.items():
            if rows := rescued.get(table):
                larger = ", ".join(f"{name} = max({name}, excluded.{name})" for name in figures)
                marks = ",".join("?" * len(rows[0]))
                sql = f"INSERT INTO {table} VALUES ({marks}) ON CONFLICT DO UPDATE SET {larger}"
                db.executemany(sql, rows)
