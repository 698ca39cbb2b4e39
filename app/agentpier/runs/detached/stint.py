"""One stretch of a run in this process: from the store, through the lifecycle, and back."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack, suppress
from functools import partial

from msgspec.structs import replace

from agentpier.core.answer import Answer
from agentpier.core.errors import AgentpierError, ConfigError, RunAborted, Suspended
from agentpier.core.events import Event, GateDecision, InputRequest, MessageCancel, RunError
from agentpier.core.run import Run
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.runs.chat import Chat
from agentpier.runs.detached import checkpoints
from agentpier.runs.detached.cancelling import cancellation
from agentpier.runs.detached.checkpoints import Start, WrittenByNewerVersion
from agentpier.runs.detached.ending import publish, publish_loss
from agentpier.runs.detached.holding import Holding, patiently
from agentpier.runs.detached.joining import MarkKeeper
from agentpier.runs.detached.journal import RunJournal
from agentpier.runs.detached.output import PAGE
from agentpier.runs.detached.recalled import RecalledValues
from agentpier.runs.detached.suspects import MAX_TRIES, Suspects
from agentpier.runs.engine import Engine
from agentpier.runs.lifecycle import perform
from agentpier.runs.operations import Job
from agentpier.runtime.plan import Plan
from agentpier.state.detached import Change, Log
from agentpier.state.interface import Hold
from agentpier.tools.approver import GATE

log = logging.getLogger(__name__)

_NEWER_VERSION_SECONDS = 10.0
_TRIES_TO_END = 3
"""For a run that is only to be failed. If even that ends in a crash, reading it is the cause."""
_RECALLED_SHARE = 32
"""A run carries up to this part of the store's room of its conversation's past."""


class Stint:
    _start: Start
    _journal: RunJournal
    _marks: MarkKeeper

    def __init__(
        self, engine: Engine, holding: Holding, slot: Hold | None, suspects: Suspects
    ) -> None:
        self.holding = holding
        self.has_begun = False
        """Its log now holds nothing of an earlier stint that will be taken back."""
        self._engine = engine
        self._store = engine.state.detached
        self._tenure = holding.tenure
        self._slot = slot
        self._suspects = suspects

    @property
    def _is_doomed(self) -> bool:
        return self._tenure.is_cancelled or self._tenure.crashes >= MAX_TRIES

    async def advance(self) -> None:
        holding = self.holding
        try:
            if self._tenure.crashes >= MAX_TRIES + _TRIES_TO_END:
                return await self._give_up()
            async with AsyncExitStack() as stack:
                stack.push_async_callback(self._free_slot)
                if not await self._prepare(stack):
                    return await holding.write()
                with suppress(Suspended, AgentpierError):  # The run itself says how it went.
                    await self._perform()
            await (self._put_aside() if self._journal.run.outcome == "running" else self._finish())
        except Exception:
            log.exception("The detached run %s cannot be advanced.", self._tenure.run_id)
            await self._give_up()
        finally:
            self._engine.state.history.forget(self._tenure.run_id)
            if self.has_begun:
                self._journal.close()
            await holding.aclose()

    async def _prepare(self, stack: AsyncExitStack) -> bool:
        """False if the run is not for this process, and the next write lets go of it."""
        # It waits before it is read, so that it holds little memory meanwhile.
        turn = self._suspects.turn(0 if self._is_doomed else self._tenure.crashes)
        on_progress = await stack.enter_async_context(turn)
        await self._take_slot()
        if not self._is_wanted():
            return False
        self.holding.change.crashes = self._tenure.crashes + 1
        if self._tenure.is_resumed:  # The try counts from here, as reading may be what crashes.
            await self.holding.write()
        if not await self._load():
            return False
        self._journal.on_progress, self._journal.on_idle = on_progress, self._free_slot
        if self._tenure.is_resumed:
            await patiently(lambda: self._engine.state.history.resume(self._journal.run))
            self._journal.begin()
            await self.holding.write()
        self.has_begun = True
        return self._is_wanted()

    def _is_wanted(self) -> bool:
        if self._engine.is_draining:
            self._leave_untried(0)
        return not self._engine.is_draining

    def _leave_untried(self, seconds: float) -> None:
        change = self.holding.change
        change.wake_at, change.crashes = time.time() + seconds, self._tenure.crashes

    async def _take_slot(self) -> None:
        if not (self._slot or self._is_doomed):
            # The slot of a process that has died may take longer to lapse than its tenure did.
            name, is_owed = self._tenure.key, self._tenure.crashes > 0
            wait = self._engine.key_limits.wait_for_slot
            self._slot = await patiently(partial(wait, name, self._slot_limit, is_owed=is_owed))

    def _slot_limit(self) -> int | None:
        key = self._engine.runtime.keys.limits.get(self._tenure.key)
        return key.max_concurrent if key and not self._engine.is_draining else None

    async def _free_slot(self) -> None:
        if slot := self._slot:
            self._slot = None
            await self._engine.state.ledger.release(slot)

    async def _load(self) -> bool:
        engine, holding, id = self._engine, self.holding, self._tenure.run_id
        entries, output = await self._read("checkpoints"), await self._read("output")
        try:
            is_large = sum(map(len, entries)) > LARGE_BYTES
            load = partial(checkpoints.load, entries, engine.bus.publish, time.time())
            self._start, run = await in_thread_if(is_large, load)
        except WrittenByNewerVersion:
            log.warning("The detached run %s is left for a newer version of Agentpier.", id)
            self._leave_untried(_NEWER_VERSION_SECONDS)
            return False
        approvals = []
        if self._tenure.is_resumed:
            approvals = await patiently(lambda: self._store.approvals_of(id))
        self._journal = RunJournal(
            run, holding, output, approvals, lambda: engine.is_draining, self._start.setbacks
        )
        self._marks = MarkKeeper(engine.state.values, run, self._start.marks)
        self._journal.before_tool = partial(patiently, self._marks.prolong)
        return True

    async def _read(self, name: Log) -> list[bytes]:
        entries: list[bytes] = []
        while True:
            read = partial(self._store.read, self._tenure.run_id, name, len(entries), PAGE)
            if (page := await patiently(read)) is None:
                raise asyncio.CancelledError  # Another process has already ended it.
            entries += page
            if len(page) < PAGE:
                self.holding.lengths[name] = len(entries)
                return entries

    async def _perform(self) -> None:
        run = self._journal.run
        if run.outcome == "running":
            run.listeners.append(self._audit_approvals)
            await perform(self._engine, run, self._check_again)
        else:  # Its process died between its end and the end's publication.
            self._engine.state.history.add(run)

    async def _check_again(self) -> "Stint":
        """The key and the run may have been ended while the run waited."""
        caller = self._journal.run.caller
        if not self._engine.runtime.keys.still_has(caller, self._start.key_digest):
            raise RunAborted("The key was revoked or replaced, or has expired.", status=401)
        if self._tenure.is_cancelled:
            state, run_id = self._engine.state, self._tenure.run_id
            raise await patiently(lambda: cancellation(state, run_id, caller.name))
        if self._is_doomed:
            raise AgentpierError(
                f"The server has died {MAX_TRIES} times in a row while it worked on this run, so "
                "the run is given up. The server's log may show why.",
                code="run_crashed",
            )
        return self

    async def do(self, job: Job) -> Answer:
        run, plan = job.run, job.plan
        _find_place(run, plan)
        if run.pending and not plan.tools:
            message = f"`{run.request.model}` no longer has the tools that this run was using."
            raise ConfigError(message)
        if run.pending and job.meter and plan.models:
            # No tool may run for a key that cannot pay for the model to see its result.
            request = replace(run.request, params=dict(run.request.params))
            await (await job.meter.reserve(plan.models[0].info, request))(None, None)
        room = self._store.room // _RECALLED_SHARE
        recalled = RecalledValues(job.past, self.holding, self._start.recalled, room)
        answer = await Chat(self._journal.write).do(replace(job, recalled=recalled))
        await self.holding.confirm()
        return answer

    def _audit_approvals(self, event: Event) -> None:
        """A run that ends before its gate has read an approval must still say what became of it."""
        if type(event) is not RunError and type(event) is not MessageCancel:
            return
        run = self._journal.run
        unsettled = {e.approval_id: e for e in run.events if type(e) is InputRequest}
        for id in [e.approval_id for e in run.events if type(e) is GateDecision]:
            unsettled.pop(id or "", None)
        for id, asked in unsettled.items():
            outcome, by = "denied", "disconnect"
            if (stored := self._journal.approvals.get(id)) and (decision := stored.decision):
                by = decision.settled_by
                outcome = "allowed" if decision.decision == "approve" else "denied"
            names = (asked.tool_call_id, asked.tool_name, asked.tool)
            run.emit(GateDecision(*names, GATE, outcome, by, id))

    async def _put_aside(self) -> None:
        history = self._engine.state.history
        await self.holding.confirm()
        history.put_aside(self._journal.run)
        await patiently(partial(history.commit, self._tenure.run_id))
        await patiently(partial(self._marks.prolong, self._journal.wait_ends_at))
        self._journal.put_aside()
        await self.holding.write()

    async def _finish(self) -> None:
        """Each step can be done again, so the run is removed only when all have been."""
        await self._journal.save_end()
        await patiently(partial(self._engine.state.history.commit, self._tenure.run_id))
        await patiently(self._marks.prolong)
        if self._tenure.is_resumed and self._start.turn:
            self._start.turn.distrust_links()
        await patiently(partial(publish, self._engine, self._journal, self._start))
        self.holding.change.is_last = True
        await self.holding.write()

    async def _give_up(self) -> None:
        """A fault of our own counts as a crash. A run that cannot even be failed is dropped."""
        last = Change(self._tenure, self._tenure.crashes + 1, wake_at=time.time() + 1)
        if last.crashes > MAX_TRIES:
            last.is_last, output = True, await self._read("output")
            await patiently(partial(publish_loss, self._engine, self._tenure, output))
        await patiently(partial(self._store.write, last))


def _find_place(run: Run, plan: Plan) -> None:
    """The config may have changed since. A run stays on the model that it had failed over to."""
    if not plan.route.weights:
        run.deployments = ()
    if run.fallbacks_used:
        own = (run.provider, run.model)
        places = [n for n, m in enumerate(plan.models) if (m.provider, m.info.name) == own]
        if run.fallbacks_used not in places:
            run.fallbacks_used = places[0] if places else 0
