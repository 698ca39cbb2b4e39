"""History: running runs, finished ones that await their write, and the archive behind them.

A run that has been charged, or takes a while, is stored while it is under way, as `interrupted` and
with its holder's name. That is what it will have been if that process dies. Until then it is shown
as running, also when the process is too busy to say so itself. A detached run is stored as
`running`, with no holder, and its record says how much of it the sums include.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator

from msgspec import json, structs

from agentpier.config.schema import HistoryConfig
from agentpier.core.batches import by_size
from agentpier.core.messages import Json
from agentpier.core.parts import Usage
from agentpier.core.run import Run, RunSummary, milliseconds
from agentpier.core.text import whole_characters
from agentpier.state import details, records, shares, usage
from agentpier.state.archive import Archive, Batch
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.interface import UsageQuery, UsageRow
from agentpier.state.lookup import Lookup
from agentpier.state.peers import Peers
from agentpier.state.records import INTERRUPTED, Record
from agentpier.state.slow_jobs import SlowJobs
from agentpier.state.usage_report import UsageReport

log = logging.getLogger(__name__)

MIN_STORE_BYTES = 1 << 20
"""An empty file takes over half of this, and tools cannot run without room for their marks."""
MAX_PENDING_RUNS = 20_000
MAX_PENDING_BYTES = 32 << 20
MAX_SEARCHED_BYTES = 64 << 20
"""How much content may wait to be searched for quotations. Short prompts get a quarter more."""
_SHORT_BYTES = 256 << 10
_EVENT_BYTES = 500
_BATCH_RUNS = 1024
_BATCH_BYTES = 2 << 20
_RECORD_DELAY = 0.005
"""Records are made in a row, once the answers have left. Until then each run is held whole."""
_WRITE_DELAY = 0.1
_IDLE_SECONDS = 5
"""How often a store that nobody writes to is pruned."""
_WATCH_SECONDS = 0.25
_WATCH_SECONDS_AFTER_SPEND = 0.01
_SHORT_RUN_SECONDS = 1
_summary_in = json.Decoder(RunSummary).decode


class BufferedHistory:
    def __init__(self, archive: Archive, peers: Peers, config: HistoryConfig) -> None:
        self._archive = archive
        self._peers = peers
        self._running: Callable[[], Iterable[Run]] = tuple
        self._ended: list[Run] = []
        """These have no record yet. Whatever reads the records calls `_record_ended` first."""
        self._pending: dict[str, Record] = {}
        self._pending_bytes = 0
        self._searches = SlowJobs()
        self._saved: dict[str, tuple[int, Usage | None]] = {}
        """How many events each running run had, and what usage, when it was last stored."""
        self._models: set[str] = set()
        self._dropped = 0
        self._batch: Batch | None = None
        self._serial = 0
        self._tally = usage.Tally()
        self._loop = asyncio.get_running_loop()
        self._watch = self._loop.call_later(_WATCH_SECONDS, self._look_at_running)
        self._has_spent = False
        self.writer = BatchWriter("History", self._write, _WRITE_DELAY, _IDLE_SECONDS)
        self.configure(config)
        peers.answerers["flush"] = self._flush
        lookup = Lookup(archive, peers, self._held, self._held_run)
        self.page, self.stored, self.get = lookup.page, lookup.stored, lookup.get

    def configure(self, config: HistoryConfig) -> None:
        self._record_ended()  # By the rules under which they ran.
        self._config = config
        self._archive.limit(int(min(max(config.max_size_mb * 2**20, MIN_STORE_BYTES), 2**53)))
        self.writer.nudge()

    def listen(self, running: Callable[[], Iterable[Run]]) -> None:
        self._running = running

    def on_spend(self) -> None:
        """The run that has spent must be stored as soon as its spend is."""
        if not self._has_spent:
            self._has_spent = True
            self._watch.cancel()
            self._watch = self._loop.call_later(_WATCH_SECONDS_AFTER_SPEND, self._look_at_running)
        self.writer.nudge()

    async def save_running(self) -> None:
        """Call this before a long wait, which is when a crash is most likely to lose a run."""
        if not self.writer.problem and self._unsaved():
            await self.writer.flush()

    def add(self, run: Run) -> None:
        self._ended.append(run)
        if len(self._ended) == 1:
            self._loop.call_later(_RECORD_DELAY, self._record_ended)

    def put_aside(self, run: Run) -> None:
        record = self._pending[run.id] = self._under_way(run, is_brief=False)
        self._pending_bytes += record.size

    async def resume(self, run: Run) -> None:
        if self._batch:  # It may hold what an earlier stint of this process has counted.
            await self.writer.commit()
        if (found := await self._archive.get(run.id)) is None:
            return
        self._tally.assume(run, _summary_in(found[0]))
        self._saved[run.id] = (len(run.events), run.usage)

    def forget(self, run_id: str) -> None:
        self._record_ended()  # A record that was made afterwards would be stored without a fence.
        self._saved.pop(run_id, None)
        self._tally.forget(run_id)
        if record := self._pending.pop(run_id, None):
            self._pending_bytes -= record.size
            self._searches.discard(run_id)

    async def commit(self, run_id: str = "") -> None:
        self._record_ended()
        await self._searches.wait_for(run_id)
        await self.writer.commit()

    async def usage(self, query: UsageQuery) -> AsyncIterator[list[UsageRow]]:
        await self._peers.ask("flush", {})
        await self._flush({})
        unsaved: dict[usage.Cell, usage.Sums] = {}
        if self.writer.problem:
            unsaved |= self._batch.cells if self._batch else {}
            unsaved |= {c: usage.plus(unsaved.get(c), s) for c, s in self._tally.cells().items()}
        async for rows in UsageReport(self._archive, unsaved, query).rows():
            yield rows

    async def aclose(self) -> None:
        self._record_ended()
        self._watch.cancel()
        await self._searches.aclose()
        await self.writer.aclose()

    def _record_ended(self) -> None:
        if runs := self._ended:
            self._ended = []
            for run in runs:
                self._record(run)
            self.writer.nudge()

    def _record(self, run: Run) -> None:
        replaces = self._saved.pop(run.id, None) is not None
        try:
            summary = _printable(run.summary())
            if not run.journal:
                self._tally.count(run, summary)
            if isinstance(detail := self._detail(run), bytes):
                record = records.record(run, summary, detail, self._models)
            else:
                record = self._from_draft(run, summary, detail)
        except Exception as error:
            log.warning("History leaves out %s: %s.", run.id, type(error).__name__)
            return
        record.replaces = replaces
        if run.journal:
            self._fence(record, run, summary, run.journal.fence)
        self._pending[run.id] = record
        self._pending_bytes += record.size
        if len(self._pending) > MAX_PENDING_RUNS or self._pending_bytes > MAX_PENDING_BYTES:
            self._shed()

    def _from_draft(self, run: Run, summary: RunSummary, detail: details.Draft) -> Record:
        """Its detail comes later if the content must first be searched for quotations."""
        size = detail.note_content(run) if detail.reasons else None
        if size is not None:
            size += len(run.events) * _EVENT_BYTES
            room = MAX_SEARCHED_BYTES * (1.25 if size < _SHORT_BYTES else 1)
            if self._searches.bytes + size <= room:
                record = records.record(run, summary, details.NOTHING, self._models)
                self._searches.add(run.id, self._complete(record, summary, detail), size)
                return record
        return records.record(run, summary, detail.finish_now(), self._models)

    def _unfinished(self, run: Run, summary: RunSummary, *, is_brief: bool) -> Record:
        detail = self._detail(run, is_brief=is_brief)
        finished = detail if isinstance(detail, bytes) else detail.finish_now()
        return records.record(run, summary, finished, self._models)

    def _detail(self, run: Run, *, is_brief: bool = False) -> bytes | details.Draft:
        content, limit = self._config.content, min(details.MAX_BYTES, self._archive.room // 4)
        if not is_brief and (whole := details.as_is(run, content)) and len(whole) <= limit:
            return whole
        return details.Draft(run, limit, is_truncated=content, is_brief=is_brief)

    def _complete(
        self, record: Record, summary: RunSummary, draft: details.Draft
    ) -> Iterator[None]:
        detail = records.compact(summary, (yield from draft.finish()))
        growth = len(detail) - len(record.detail)
        record.detail = detail
        record.size += growth
        self._pending_bytes += growth
        self.writer.nudge()

    def _shed(self) -> None:
        """Drop some records of a full queue. Their sums have been counted, and stay.

        A record that replaces an unfinished one is spared, or that run would never seem to end.
        """
        queue = {id: (r.share, r.size) for id, r in self._pending.items() if not r.replaces}
        for id in shares.surplus(queue):
            self._pending_bytes -= self._pending.pop(id).size
            self._searches.discard(id)
            self._dropped += 1

    def _unsaved(self) -> list[Run]:
        return [
            run
            for run in self._running()
            if run.outcome == "running"
            and (
                self._saved.get(run.id) != (len(run.events), run.usage)
                if run.usage is not None
                else run.id not in self._saved and run.events and run.elapsed > _SHORT_RUN_SECONDS
            )
        ]

    def _look_at_running(self) -> None:
        self._has_spent = False
        self._watch = self._loop.call_later(_WATCH_SECONDS, self._look_at_running)
        # A short run with no turn behind it is about to end, and needs no write of its own.
        is_due = (run.transcript or run.elapsed > _SHORT_RUN_SECONDS for run in self._unsaved())
        if not self.writer.problem and any(is_due):
            self.writer.hurry()

    def _under_way(self, run: Run, *, is_brief: bool) -> Record:
        summary = _printable(run.summary())
        self._saved[run.id] = (len(run.events), run.usage)
        summary = structs.replace(summary, duration_ms=milliseconds(run.elapsed))
        if not run.journal:
            self._tally.count(run, summary)
            end = {"outcome": "interrupted", "error_code": INTERRUPTED}
            summary = structs.replace(summary, holder=self._archive.holder, **end)
        try:
            record = self._unfinished(run, summary, is_brief=is_brief)
        except (ValueError, TypeError):
            record = records.record(run, summary, details.NOTHING, self._models)
        record.replaces = True
        if run.journal:
            self._fence(record, run, summary, run.journal.fence)
        return record

    def _fence(self, record: Record, run: Run, summary: RunSummary, fence: int) -> None:
        seconds = (summary.duration_ms or 0) / 1000
        record.cells = self._tally.cells_of(run, summary, seconds)
        record.fence, record.replaces = fence, True
        self._saved[run.id] = (len(run.events), run.usage)

    def _held(self) -> list[RunSummary]:
        self._record_ended()
        running = [_printable(run.summary()) for run in self._running()]
        return running + [_summary_in(record.head) for record in self._pending.values()]

    async def _held_run(self, id: str) -> tuple[str, str] | None:
        self._record_ended()
        await self._searches.wait_for(id)
        record = self._pending.get(id)
        if record is None and (run := next((r for r in self._running() if r.id == id), None)):
            record = self._unfinished(run, _printable(run.summary()), is_brief=False)
        return (record.head.decode(), record.detail.decode()) if record else None

    async def _flush(self, question: Json) -> None:
        self._record_ended()
        if self._pending or self._tally or self._batch or self._unsaved():
            await self.writer.flush()

    async def _write(self) -> None:
        try:
            await self._store_pending()
        finally:  # Pruning is what frees a store that is too full to write.
            await self._prune()
        if self._dropped:
            log.warning("History lost %d runs: the store could not take them.", self._dropped)
            self._dropped = 0

    async def _prune(self) -> None:
        now, days = time.time(), self._config.max_age_days
        first_day = max(now / usage.DAY - max(days, usage.KEPT_DAYS), 0)
        if await self._archive.prune(max(now - days * usage.DAY, 0), int(first_day)):
            self.writer.hurry()

    async def _store_pending(self) -> None:
        if self._batch:
            await self._store(self._batch)
        self._record_ended()
        due = [self._under_way(run, is_brief=True) for run in self._unsaved()]
        due += [record for id, record in self._pending.items() if id not in self._searches.names]
        sizes = [record.size for record in due]
        batches = by_size(due, sizes, min(_BATCH_BYTES, self._archive.room // 32), _BATCH_RUNS)
        # With no run to store there is still one batch, for the sums.
        for index, some in enumerate([*batches] or [[]]):
            if index:
                await self._prune()
            self._serial += 1
            # A detached run that this process has let go of meanwhile is no longer its to count.
            kept = [r for r in some if not r.cells or r.id in self._saved]
            change_to = self._tally.change_to
            fenced = {r.id: change_to(r.id, r.cells) for r in kept if r.cells}
            await self._store(Batch(kept, self._tally.take(), self._serial, fenced))

    async def _store(self, batch: Batch) -> None:
        self._batch = batch
        await self._archive.store(batch)
        self._batch = None
        for record in batch.records:
            if self._pending.get(id := record.id) is record:
                del self._pending[id]
                self._pending_bytes -= record.size


def _printable(run: RunSummary) -> RunSummary:
    """A caller of the library can give a name with half a character, which no store would take."""
    if f"{run.model}{run.user}{run.conversation_id}".isascii():
        return run
    names = {k: getattr(run, k) for k in ("model", "served_model", "user", "conversation_id")}
    mended = {k: whole_characters(v) for k, v in names.items() if v}
    return structs.replace(run, **mended)
