"""Puts one run's questions to a person. A detached run is put aside until the answer comes."""

import asyncio
import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from agentpier.config.profile import Profile
from agentpier.core.approvals import Approval, Decision
from agentpier.core.errors import Suspended
from agentpier.core.events import Event, GateDecision, InputRequest
from agentpier.core.journal import may_suspend
from agentpier.core.messages import Json
from agentpier.core.run import Run
from agentpier.state.interface import Approvals
from agentpier.telemetry.notices import CallWaits
from agentpier.telemetry.webhooks import Webhooks

GATE = "approval"
_DETACHED_SECONDS = 24 * 3600.0

Emit = Callable[[Event], object]


@dataclass(frozen=True)
class Approver:
    run: Run
    approvals: Approvals
    webhooks: Webhooks
    profile_name: str | None
    profile: Profile

    @property
    def timeout(self) -> float:
        is_default = "approval_timeout" not in self.profile.model_fields_set
        is_long = is_default and self.run.is_detached
        return _DETACHED_SECONDS if is_long else self.profile.approval_timeout

    def draft(
        self, call_id: str, name: str, tool: str, arguments: Json, label: str = "", **more: Any
    ) -> Approval:
        """A question that a resumed run asks again gets the same id, and so finds its answer.

        `label` tells apart the questions about one call. `more` are further fields.
        """
        run, now = self.run, time.time()
        # The span's id is random, and so this one cannot be worked out from the run's id.
        subject = repr((run.id, run.span.id, len(run.transcript), call_id, tool, label))
        return Approval(
            id=f"apr_{hashlib.sha256(subject.encode()).hexdigest()[:24]}",
            run_id=run.id,
            key=run.caller.name,
            # Whoever follows a link acts as the key's user, so the profile's approvers get none.
            profile=None if more.get("url") else self.profile_name,
            tool_call_id=call_id,
            tool_name=name,
            tool=tool,
            arguments=arguments,
            created_at=now,
            expires_at=now + self.timeout,
            **more,
        )

    def has_asked(self, approval: Approval) -> bool:
        return self.run.journal is not None and approval.id in self.run.journal.approvals

    async def ask(self, approval: Approval, emit: Emit) -> Decision | None:
        """None means that nobody answered in time. In a detached run this raises `Suspended`."""
        if (journal := self.run.journal) is None or not may_suspend.get():
            return await self.ask_in_place(approval, emit)
        stored = journal.approvals.get(approval.id)
        if stored and not stored.is_open:
            return stored.decision
        approval = stored.approval if stored else replace(approval, detached=True)
        await journal.wait_for(approval)
        # A crash may have come between the listing and the telling.
        if not (stored and any(_announces(event, approval) for event in self.run.events)):
            await self.webhooks.send_durably(CallWaits(approval.key, approval.id))
            emit(_request_for(approval))
        raise Suspended

    async def ask_in_place(self, approval: Approval, emit: Emit) -> Decision | None:
        """Wait in memory, as a tool must that cannot be called a second time."""

        def announce() -> None:
            emit(_request_for(approval))
            self.webhooks.send(CallWaits(approval.key, approval.id))

        try:
            return await self.approvals.ask(approval, announce)
        except asyncio.CancelledError:
            denial = (GATE, "denied", "disconnect", approval.id)
            emit(GateDecision(*_names(approval), *denial, profile=approval.profile))
            raise


def _names(approval: Approval) -> tuple[str, str, str]:
    return approval.tool_call_id, approval.tool_name, approval.tool


def _request_for(approval: Approval) -> InputRequest:
    return InputRequest(
        *_names(approval),
        approval.id,
        approval.arguments,
        approval.expires_at,
        approval.profile,
        approval.message,
        approval.url,
    )


def _announces(event: Event, approval: Approval) -> bool:
    return type(event) is InputRequest and event.approval_id == approval.id
