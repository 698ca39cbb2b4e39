"""Takes one call through its gates, and audits each decision."""

import logging
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace

from agentpier.core.errors import AgentpierError, Suspended
from agentpier.core.events import GateDecision
from agentpier.core.journal import PendingCall
from agentpier.tools.checks import bounded
from agentpier.tools.deny import DenyGate
from agentpier.tools.gates import Gate, GatedCall, Verdict
from agentpier.tools.tool_list import ServerTool

log = logging.getLogger(__name__)

Refusal = tuple[str, str]
"""The name of the gate that refused, and its reason."""


@dataclass(slots=True)
class Review:
    call: GatedCall
    """With the arguments as they stand by now."""
    item: ServerTool
    is_small: bool
    pending: dict[str, PendingCall] | None = None
    """Where a detached run keeps the call's progress, so that no gate is passed twice."""
    is_edited: bool = False
    _is_located: bool = False
    _is_audited: bool = False
    _approvers: str | None = None
    """The profile whose approvers were asked. They also hear if the call is refused after all."""

    async def pass_gates(self, safety: DenyGate, gates: Sequence[Gate]) -> Refusal | None:
        if self.pending and (earlier := self.pending.get(self.call.id)):
            gates = self._resume(earlier, gates)
        if refusal := await self._ask_safety(safety):
            return refusal
        for gate in gates:
            if refusal := await self._ask(gate.name, self._show_to(gate)):
                return refusal
        # Meanwhile arguments may have been edited, rules added, and files moved.
        if gates and (refusal := await self._ask_safety(safety)):
            return refusal
        if not self._is_audited:
            self._audit("audit", Verdict.allow())
        return None

    def note(self, gate: str | None = None, *, has_started: bool = False) -> None:
        if self.pending is not None:
            call = self.call
            progress = PendingCall(call.tool, call.arguments, self.is_edited, gate, has_started)
            self.pending[call.id] = progress

    def _resume(self, earlier: PendingCall, gates: Sequence[Gate]) -> Sequence[Gate]:
        """The gates that are left. After a reload that has changed the way, it starts over."""
        names = [*(gate.name for gate in gates), None]
        if earlier.tool != self.call.tool or earlier.gate not in names:
            return gates
        self.call = replace(self.call, arguments=earlier.arguments)
        self.is_edited, self.is_small = earlier.is_edited, False
        self._is_located, self._is_audited = True, earlier.gate is None
        return gates[names.index(earlier.gate) :]

    def _ask_safety(self, safety: DenyGate) -> Awaitable[Refusal | None]:
        return self._ask(safety.name, safety.check(self.call, self.item, is_small=self.is_small))

    async def _show_to(self, gate: Gate) -> Verdict | None:
        """A gate sees each path as the tool will use it, and the tool gets what the gate saw."""
        call, locate = self.call, self.item.locate
        if locate and not self._is_located:
            key = call.context.caller.name
            places = await bounded(
                key, lambda _: locate(call.arguments, call.context), is_small=False
            )
            paths = {name: place.argument for name, place in places.items()}
            self.call, self._is_located = replace(call, arguments=call.arguments | paths), True
        self.note(gate.name)
        return await gate.check(self.call)

    async def _ask(self, gate: str, asking: Awaitable[Verdict | None]) -> Refusal | None:
        try:
            verdict = await asking
        except Suspended:
            raise
        except Exception as error:
            log.exception(
                "The gate `%s` failed, so the call to %s is refused.", gate, self.call.tool
            )
            cause = error.message if isinstance(error, AgentpierError) else type(error).__name__
            verdict = Verdict(False, f"The gate `{gate}` failed: {cause}", settled_by="error")
        if verdict is None:
            return None
        if verdict.arguments is not None:
            self.is_edited |= verdict.arguments != self.call.arguments
            self.call = replace(self.call, arguments=verdict.arguments)
            self.is_small = self._is_located = False
            key = self.call.context.caller.name
            if problem := await self.item.checker.problem(verdict.arguments, key):
                reason = f"The edited arguments are invalid: {problem}"
                verdict = replace(verdict, is_allowed=False, reason=reason)
        self._audit(gate, verdict)
        return None if verdict.is_allowed else (gate, verdict.reason or "It was refused.")

    def _audit(self, gate: str, verdict: Verdict) -> None:
        call, allowed = self.call, "allowed" if verdict.arguments is None else "edited"
        outcome = allowed if verdict.is_allowed else "denied"
        event = GateDecision(call.id, call.name, call.tool, gate, outcome, verdict.settled_by)
        event.reason = verdict.reason
        if verdict.approval:
            event.approval_id, self._approvers = verdict.approval.id, verdict.approval.profile
        event.profile = self._approvers
        call.emit(event)
        self._is_audited = True
