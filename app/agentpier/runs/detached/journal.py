"""Writes a run's checkpoints and output while this process advances it."""

import time
from collections.abc import Awaitable, Callable, Sequence

from agentpier.core.approvals import Approval, StoredApproval
from agentpier.core.errors import RunAborted, Suspended, Unavailable, drop_tracebacks
from agentpier.core.events import Event, LlmStart, ToolEnd, ToolStart
from agentpier.core.journal import Spend, may_suspend
from agentpier.core.messages import Message, ToolResult, text_of
from agentpier.core.parts import WRITTEN, CallStart, Finish, Part
from agentpier.core.run import Run
from agentpier.formats.codec import encode
from agentpier.runs.detached.checkpoints import Differ, setbacks_entry
from agentpier.runs.detached.holding import Afterwards, Holding
from agentpier.runs.detached.output import Coded, LogEntry, Source, coded, read_entry
from agentpier.tools.executor import UNKNOWN_OUTCOME

_MAX_SETBACKS = 4
_SETBACK_SECONDS = 5.0
_SHUTTING_DOWN = 503


class RunJournal:
    def __init__(
        self,
        run: Run,
        holding: Holding,
        output: list[bytes],
        approvals: Sequence[StoredApproval],
        is_draining: Callable[[], bool],
        setbacks: int,
    ) -> None:
        self.run = run
        self.output = output
        """The whole log so far."""
        self.approvals = {stored.approval.id: stored for stored in approvals}
        self.on_progress: Callable[[], None] = lambda: None
        self.on_idle: Callable[[], Awaitable[None]] = lambda: WRITTEN
        """Awaited once every call of the turn has a result or waits for a person."""
        self.before_tool: Callable[[], Awaitable[None]] = lambda: WRITTEN
        self._holding = holding
        self._is_draining = is_draining
        self._setbacks = setbacks
        self._differ = Differ(run)
        self._parts: list[Coded] = []
        self._closing: list[Coded] = []
        """Calls for the client and the answer's end, which no viewer could be made to forget."""
        self._source: Source | None = None
        self._is_marked = len(output) == 1 or read_entry(output[-1]).mark is not None
        self._awaited: list[Approval] = []
        self._has_worked = self._is_set_back = self._is_stopped = False
        holding.before_write = self._log
        run.journal = self
        run.listeners.append(self._observe)

    @property
    def fence(self) -> int:
        return self._holding.tenure.fence

    def begin(self) -> None:
        """Take back what a lost model call had said, so that it can be made again."""
        self.run.iterations = sum(turn.role == "assistant" for turn in self.run.transcript)
        if not self._is_marked:
            self._append(LogEntry(mark="lost"))

    def write(self, parts: list[Part]) -> Awaitable[None]:
        for part in parts:
            is_closing = self._closing or type(part) is CallStart or type(part) is Finish
            (self._closing if is_closing else self._parts).append(coded(part))
        self._holding.write_soon()
        return WRITTEN

    async def save(self) -> None:
        self._checkpoint()
        await self._holding.write()

    async def save_before_tool(self) -> None:
        if self._is_draining() and may_suspend.get():
            self._is_stopped = True
            raise Suspended
        await self.before_tool()
        self.run.tool_has_started = True
        await self.save()
        await self._holding.confirm()

    def charge(self, spend: Spend, then: Afterwards) -> None:
        self._holding.charges.append((spend, then))

    async def save_charges(self) -> None:
        if self._holding.charges:
            self._holding.append("checkpoints", self._differ.charges())
            await self._holding.write()

    async def wait_for(self, approval: Approval) -> None:
        self._awaited.append(approval)
        # Whoever sees the approval should find the run's slot free.
        turn = self.run.transcript[-1].calls if self.run.transcript else ()
        if len(self.run.results) + len(self._awaited) >= len(turn):
            await self.on_idle()
        self._checkpoint()
        if approval.id not in self.approvals:
            self.approvals[approval.id] = StoredApproval(approval)
            self._holding.change.asked.append(approval)
        await self._holding.write()

    def outlasts(self, cause: BaseException) -> bool:
        if isinstance(cause, Suspended):
            return True
        is_shutdown = isinstance(cause, RunAborted) and cause.status == _SHUTTING_DOWN
        if is_shutdown or not isinstance(cause, Exception) or not self._holding.is_held:
            self._is_stopped = True
        elif isinstance(cause, Unavailable):
            # A run that was accepted should not end because it woke at a bad moment.
            has_tries = self._setbacks < _MAX_SETBACKS
            self._is_set_back = (
                has_tries and self._holding.tenure.is_resumed and not self._has_worked
            )
        return self._is_stopped or self._is_set_back

    @property
    def wait_ends_at(self) -> float | None:
        """When the first of the approvals that the run waits for expires."""
        ends = [] if self._is_stopped else [approval.expires_at for approval in self._awaited]
        return min(ends, default=None)

    def put_aside(self) -> None:
        """Make the change that lets go of the run."""
        if self.run.pending or self.run.results:  # It is at its tools, and not within an answer.
            self._checkpoint()
        else:
            self._log()
            self._holding.append("checkpoints", self._differ.charges())
        change, now = self._holding.change, time.time()
        if self._is_set_back:
            # It is no crash, and makes no suspect of the run.
            change.wake_at = now + _SETBACK_SECONDS * 2**self._setbacks
            change.crashes = self._holding.tenure.crashes
            self._note_setbacks(self._setbacks + 1)
            return
        self._note_setbacks(0)
        change.wake_at, change.crashes = self.wait_ends_at or now, 0

    async def save_end(self) -> None:
        if self.run.outcome == "success":
            self._parts += self._closing
        await self.save()

    def close(self) -> None:
        """Without these cycles, a waiting run's memory is freed at once."""
        self.run.journal, self.run.listeners = None, []
        self._holding.before_write = self.on_progress = lambda: None
        self.on_idle = self.before_tool = lambda: WRITTEN
        if self.run.error:
            drop_tracebacks(self.run.error)

    def _checkpoint(self) -> None:
        self._log(is_kept=True)
        if turns := self._differ.unsaved_turns:
            self._holding.change.withdrawn += self.approvals  # They belong to one turn.
            self.approvals = {}
            # A model that answers a crash by calling the same tool again has not got past it.
            if turns[-1].role == "assistant" and not _follows_crash(self.run.transcript):
                self._note_progress()
        self._holding.append("checkpoints", self._differ.everything())
        if self._has_worked:
            self._note_setbacks(0)

    def _note_setbacks(self, count: int) -> None:
        if count != self._setbacks:
            self._setbacks = count
            self._holding.append("checkpoints", setbacks_entry(count))

    def _log(self, *, is_kept: bool = False) -> None:
        entry, self._parts = LogEntry(coded=self._parts), []
        if (source := Source.of(self.run)) != self._source:
            entry.source = self._source = source
        if entry.coded or entry.source or (is_kept and not self._is_marked):
            entry.mark = "kept" if is_kept else None
            self._append(entry)

    def _append(self, entry: LogEntry) -> None:
        self._is_marked = entry.mark is not None
        self.output.append(encode(entry))
        self._holding.append("output", self.output[-1])

    def _observe(self, event: Event) -> None:
        if type(event) is LlmStart:
            # A background request is answered once its first model call has begun.
            self._holding.write_soon(is_urgent=len(self.output) == 1)
            self._has_worked = True
        elif type(event) is ToolStart:
            self._has_worked = True
        elif type(event) is ToolEnd and event.duration_ms is not None:
            self._note_progress()

    def _note_progress(self) -> None:
        self._holding.change.crashes = 1
        self.on_progress()


def _follows_crash(transcript: list[Message]) -> bool:
    results = transcript[-2].content if len(transcript) > 1 else []
    return any(type(r) is ToolResult and text_of(r.content) == UNKNOWN_OUTCOME for r in results)
