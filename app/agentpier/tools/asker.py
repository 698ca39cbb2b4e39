"""Puts a running tool's questions to a person, by the way that approvals take."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agentpier.core.events import GateDecision
from agentpier.tools.approver import Approver
from agentpier.tools.gates import GatedCall
from agentpier.tools.questions import Reaction, ToolQuestion

GATE = "question"


class Asker:
    """It serves one call, whose time limit measures the tool and so stops while a person thinks."""

    def __init__(self, approver: Approver, call: GatedCall, limit: asyncio.Timeout) -> None:
        self._approver = approver
        self._call = call
        self._limit = limit
        self._asked = 0
        self._open = 0
        self._seconds_left = 0.0

    async def ask(self, question: ToolQuestion) -> Reaction:
        call, names = self._call, (self._call.id, self._call.name, self._call.tool)
        self._asked += 1
        approval = self._approver.draft(
            *names,
            question.defaults,
            label=f"question {self._asked}",
            kind="question",
            message=question.message,
            parameters=question.schema,
            url=question.url,
        )
        with self._clock_stopped():
            decision = await self._approver.ask_in_place(approval, call.emit)
        if decision is None:
            call.emit(GateDecision(*names, GATE, "denied", "timeout", approval.id))
            return Reaction("cancel")
        outcome = "allowed" if decision.decision == "approve" else "denied"
        call.emit(
            GateDecision(*names, GATE, outcome, decision.settled_by, approval.id, decision.reason)
        )
        if outcome == "denied":
            return Reaction("decline")
        return Reaction("accept", approval.arguments | (decision.arguments or {}))

    @contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        now = asyncio.get_running_loop().time
        if not self._open:
            self._seconds_left = (self._limit.when() or 0) - now()
            self._set_deadline(None)
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1
            if not self._open:
                self._set_deadline(now() + self._seconds_left)

    def _set_deadline(self, when: float | None) -> None:
        with suppress(RuntimeError):  # The call has ended.
            self._limit.reschedule(when)
