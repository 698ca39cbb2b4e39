"""History: running runs, finished ones that await their write, and the archive behind them."""

import heapq
import logging
import time
from bisect import bisect
from collections.abc import Callable, Iterable
from itertools import accumulate, islice
from typing import Protocol

from msgspec import convert, to_builtins

from agentpier.config.schema import HistoryConfig
from agentpier.core.messages import Json
from agentpier.core.run import Run, RunSummary
from agentpier.state import records, usage
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.interface import RunPage, RunQuery, UsageQuery, UsageRow
from agentpier.state.peers import Peers
from agentpier.state.records import Record

log = logging.getLogger(__name__)

MAX_PENDING_RUNS = 20_000
MAX_PENDING_BYTES = 32 << 20
_BATCH_RUNS = 1024
_BATCH_BYTES = 2 << 20
_PRUNE_ROUNDS = 20
_WRITE_DELAY = 0.2


class Archive(Protocol):
    async def store(self, batch: list[Record], cells: dict[usage.Cell, usage.Sums]) -> None:
        """Store all of it or none. A batch that fails is offered again, unchanged."""

    async def prune(self, before: float, max_bytes: int) -> bool:
        """Do a short stretch of pruning, and say whether more is due."""

    async def page(self, query: RunQuery, count: int) -> list[RunSummary]:
        """The latest `count` runs that match, in any order."""

    async def get(self, run_id: str) -> tuple[str, str] | None:
        """A record's head and detail."""

    async def usage(self, query: UsageQuery) -> list[tuple[str | int, usage.Sums]]: ...


class BufferedHistory:
    def __init__(self, archive: Archive, peers: Peers, config: HistoryConfig) -> None:
        self._archive = archive
        self._peers = peers
        self._config = config
        self._running: Callable[[], Iterable[Run]] = tuple
        self._pending: dict[str, Record] = {}
        self._pending_bytes = 0
        self._models: set[str] = set()
        self._dropped = 0
        self._batch: tuple[list[Record], dict[usage.Cell, usage.Sums]] | None = None
        self._tally = usage.Tally()
        self.writer = BatchWriter("History", self._write, _WRITE_DELAY)
        self.writer.nudge()
        peers.answerers.update(page=self._answer_page, run=self._answer_run, flush=self._flush)

    def configure(self, config: HistoryConfig) -> None:
        self._config = config
        self.writer.nudge()

    def listen(self, running: Callable[[], Iterable[Run]]) -> None:
        self._running = running

    def add(self, run: Run) -> None:
        if len(self._pending) >= MAX_PENDING_RUNS or self._pending_bytes >= MAX_PENDING_BYTES:
            self._dropped += 1
            return
        try:
            record = records.record(run, self._config.content, self._models)
        except Exception as error:
            log.warning("History leaves out %s: %s.", run.id, type(error).__name__)
            return
        self._pending[run.id] = record
        self._pending_bytes += record.size
        self.writer.nudge()

    async def page(self, query: RunQuery) -> RunPage:
        # Read in the order that a run moves, so that none is missed and its latest state wins.
        others = await self._peers.ask("page", to_builtins(query))
        found = [run for each in convert(others, list[list[RunSummary]]) for run in each]
        found += self._own_page(query)
        found += await self._archive.page(query, query.limit + 1)
        runs = _latest({run.id: run for run in found}.values(), query)
        more = len(runs) > query.limit
        return RunPage(runs[: query.limit], _position(runs[-2]) if more else None)

    async def get(self, run_id: str, scope: str | None = None) -> Json | None:
        found = self._own_run(run_id) or await self._archive.get(run_id)
        if found is None:
            others = await self._peers.ask("run", {"id": run_id})
            held = filter(None, convert(others, list[tuple[str, str] | None]))
            found = next(held, None) or await self._archive.get(run_id)
        run = records.expand(*found) if found else None
        return run if run and scope in (None, run["key"]) else None

    async def usage(self, query: UsageQuery) -> list[UsageRow]:
        await self._peers.ask("flush", {})
        await self._flush({})
        groups = dict(await self._archive.usage(query))
        if self.writer.problem:
            waiting = usage.Tally().cells(record.summary for record in self._pending.values())
            usage.add_cells(groups, waiting, query)
        return usage.rows(query.group_by, groups.items())

    def _own_page(self, query: RunQuery) -> list[RunSummary]:
        runs = [run.summary() for run in self._running()]
        runs += [record.summary for record in self._pending.values()]
        return _latest([run for run in runs if records.matches(query, run)], query)

    def _own_run(self, run_id: str) -> tuple[str, str] | None:
        running = (run for run in self._running() if run.id == run_id)
        record = self._pending.get(run_id)
        if record is None and (run := next(running, None)):
            record = records.record(run, self._config.content, self._models)
        return (record.head, record.detail) if record else None

    async def _answer_page(self, question: Json) -> list[RunSummary]:
        return self._own_page(convert(question, RunQuery))

    async def _answer_run(self, question: Json) -> tuple[str, str] | None:
        return self._own_run(question["id"])

    async def _flush(self, question: Json) -> None:
        if self._pending:
            await self.writer.flush()

    async def _write(self) -> None:
        before = time.time() - self._config.max_age_days * usage.DAY
        max_bytes = int(self._config.max_size_mb * 2**20)
        try:
            await self._store_pending()
        finally:  # Pruning is what frees a store that is too full to write.
            await self._prune(max(before, 0), min(max_bytes, 2**53))
        if self._dropped:
            log.warning("History lost %d runs: the store could not take them.", self._dropped)
            self._dropped = 0

    async def _prune(self, before: float, max_bytes: int) -> None:
        for _ in range(_PRUNE_ROUNDS):
            if not await self._archive.prune(before, max_bytes):
                return
        self.writer.nudge()

    async def _store_pending(self) -> None:
        due = len(self._pending)
        while due > 0:
            if self._batch is None:
                oldest = list(islice(self._pending.values(), _BATCH_RUNS))
                sizes = list(accumulate(record.size for record in oldest))
                batch = oldest[: bisect(sizes, _BATCH_BYTES) + 1]
                self._batch = (batch, self._tally.cells([record.summary for record in batch]))
            await self._archive.store(*self._batch)
            batch, self._batch = self._batch[0], None
            for record in batch:
                self._pending_bytes -= self._pending.pop(record.summary.id).size
            due -= len(batch)


def _position(run: RunSummary) -> str:
    return records.position(run.started, run.id)


def _latest(runs: Iterable[RunSummary], query: RunQuery) -> list[RunSummary]:
    """One more than a page, which shows whether another page follows."""
    low, high = records.bounds(query)
    placed = {place: run for run in runs if low <= (place := _position(run)) < high}
    return [placed[place] for place in heapq.nlargest(query.limit + 1, placed)]
