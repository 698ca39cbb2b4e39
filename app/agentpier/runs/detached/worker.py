"""Takes up detached runs that are new, due or orphaned, and keeps its hold on them."""

import asyncio
import logging
import time
from collections.abc import Set
from contextlib import suppress

from agentpier.core.approvals import ApprovalQuery
from agentpier.core.errors import StateUnavailable
from agentpier.core.run import Run
from agentpier.runs.detached.cancelling import note_canceller
from agentpier.runs.detached.holding import Holding
from agentpier.runs.detached.output import LogReader, News
from agentpier.runs.detached.stint import Stint
from agentpier.runs.detached.suspects import Suspects
from agentpier.runs.engine import Engine
from agentpier.state.detached import Bounds, Change, Load, Tenure
from agentpier.state.interface import Hold

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0
_RENEW_SECONDS = 2.0
_TAKEN_AT_ONCE = 32
_RENEWED_AT_ONCE = 1000
_CLOSING_SECONDS = 5.0


class Worker:
    """A server has one. A command or a library that shares its store leaves the runs alone."""

    def __init__(self, engine: Engine) -> None:
        self.is_closed = False
        self._engine = engine
        self._news = News()
        self._stints: dict[str, Stint] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._looking: asyncio.Task[None] | None = None
        self._ended_keys: set[str] = set()
        self._has_checked_keys = False

    def start(self) -> None:
        self.is_closed = False
        self._is_due, self._suspects = asyncio.Event(), Suspects()
        self._engine.state.detached.listen(self._news.tell, self._is_due.set)
        self._engine.keys.on_end.append(self._on_keys_end)
        self._looking = asyncio.create_task(self._look_for_work(), name="agentpier-detached")

    async def aclose(self) -> None:
        """Called once no run is active, when each has only to be handed back or published."""
        if self._tasks:
            self._suspects.close()
            await asyncio.wait(self._tasks, timeout=_CLOSING_SECONDS)
        self.is_closed = True
        self._news.tell(None)
        if tasks := [task for task in (self._looking, *self._tasks) if task and task.cancel()]:
            await asyncio.wait(tasks)

    def reader(self, run_id: str) -> LogReader:
        return LogReader(self._engine.state, self._news, run_id)

    def is_advancing(self, run_id: str) -> bool:
        stint = self._stints.get(run_id)
        return stint is not None and stint.has_begun and stint.holding.is_held

    async def adopt(self, run: Run, start: bytes, opening: bytes, slot: Hold | None) -> None:
        """Store a new run and start it. If this returns, the run has `slot`."""
        tenure, now = Tenure(run.id, run.caller.name, fence=1), time.monotonic()
        first = Change(tenure, 1, [("checkpoints", 0, start), ("output", 0, opening)])
        await self._engine.state.detached.add(first, self._bounds(tenure.key))
        self._begin(tenure, now, slot)

    async def cancel(self, run_id: str, scope: str | None) -> bool:
        """Stop a run wherever it is, attached or not. False if none is under way within `scope`."""
        state = self._engine.state
        is_aborted = await state.cancels.request(run_id, scope)
        try:
            await note_canceller(state, run_id, scope)
            # If no process has answered for it, there is none to wait for.
            is_stored = await state.detached.cancel(run_id, scope, ends_tenure=not is_aborted)
        except StateUnavailable:
            if not is_aborted:
                raise
        return is_aborted or is_stored

    def _bounds(self, name: str) -> Bounds:
        runtime = self._engine.runtime
        runs, size = runtime.setup.settings.max_detached_runs, self._engine.state.detached.room // 4
        parts = 2 if runtime.keys.has_several else 1
        key = runtime.keys.limits.get(name)
        own = (key and key.max_detached) or max(runs // parts, 1)
        return Bounds(Load(runs, size), Load(own, size // parts))

    def _begin(self, tenure: Tenure, confirmed_at: float, slot: Hold | None = None) -> None:
        holding = Holding(self._engine.state.detached, tenure, confirmed_at)
        earlier = self._stints.get(tenure.run_id)
        stint = self._stints[tenure.run_id] = Stint(self._engine, holding, slot, self._suspects)
        holding.task = asyncio.create_task(self._advance(stint, earlier))
        self._tasks.add(holding.task)
        holding.task.add_done_callback(self._tasks.discard)

    async def _advance(self, stint: Stint, earlier: Stint | None) -> None:
        run_id = stint.holding.tenure.run_id
        try:
            if earlier is not None:
                earlier.holding.lose()
                await asyncio.wait([earlier.holding.task])
                del earlier
            await stint.advance()
        finally:
            if self._stints.get(run_id) is stint:
                del self._stints[run_id]

    async def _look_for_work(self) -> None:
        renewed_at = time.monotonic()
        while True:
            self._is_due.clear()
            try:
                # Renewing comes first, or after an outage this process would take its own runs.
                if time.monotonic() - renewed_at > _RENEW_SECONDS:
                    started = time.monotonic()
                    await self._renew()
                    renewed_at = started
                await self._take()
                await self._cancel_waiting()
            except StateUnavailable:
                pass
            except Exception:
                log.exception("Looking for detached runs has failed.")
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await self._is_due.wait()

    async def _renew(self) -> None:
        holdings = [stint.holding for stint in self._stints.values()]
        for start in range(0, len(holdings), _RENEWED_AT_ONCE):
            some, sent_at = holdings[start : start + _RENEWED_AT_ONCE], time.monotonic()
            answers = await self._engine.state.detached.renew([each.tenure for each in some])
            for holding, holds in zip(some, answers, strict=True):
                if holds:
                    holding.confirmed_at = max(holding.confirmed_at, sent_at)
                else:
                    holding.lose()

    async def _take(self) -> None:
        engine = self._engine
        room = engine.runtime.setup.settings.max_concurrent_runs // 2 - len(engine.active)
        if (count := min(max(room, not engine.active), _TAKEN_AT_ONCE)) and not engine.is_draining:
            asked_at = time.monotonic()
            tenures = await engine.state.detached.take(count)
            for tenure in tenures:
                self._begin(tenure, asked_at)
            if len(tenures) == count:
                self._is_due.set()

    def _on_keys_end(self, names: Set[str]) -> None:
        self._ended_keys |= names
        self._is_due.set()

    async def _cancel_waiting(self) -> None:
        """Nobody should be asked to approve a call of a key that has ended."""
        store = self._engine.state.detached
        if not self._has_checked_keys and self._engine.keys.store.is_loaded:
            # A process may have stopped right after a revocation. A key that the config lacks is
            # left alone, or one start with the wrong file would end every waiting run.
            names = await store.keys()
            self._ended_keys.update(filter(self._engine.runtime.keys.was_revoked, names))
            self._has_checked_keys = True
        for name in list(self._ended_keys):
            approvals, _ = await store.approvals(ApprovalQuery(name))
            for run_id in {approval.run_id for approval in approvals}:
                await store.cancel(run_id, name, ends_tenure=False)
            if not approvals:
                self._ended_keys.discard(name)
