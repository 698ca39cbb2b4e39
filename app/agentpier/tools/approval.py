"""The gate that holds a call until a person decides."""

import asyncio
import importlib
import logging
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

from agentpier.config.schema import Webhook
from agentpier.core.events import GateDecision, InputRequest
from agentpier.formats.codec import encode
from agentpier.state.interface import Approval, Approvals
from agentpier.tools.gates import GatedCall, Verdict
from agentpier.tools.tool_list import matches

log = logging.getLogger(__name__)

_WEBHOOK_SECONDS = 10


@dataclass(frozen=True)
class ApprovalGate:
    approvals: Approvals
    patterns: Sequence[str]
    timeout: float
    webhook: Webhook | None
    name = "approval"

    async def check(self, call: GatedCall) -> Verdict | None:
        if not matches(call.tool, self.patterns):
            return None
        now = time.time()
        approval = Approval(
            id=f"apr_{secrets.token_hex(12)}",
            run_id=call.context.run_id,
            key=call.context.caller.name,
            tool_call_id=call.id,
            tool_name=call.name,
            tool=call.tool,
            arguments=call.arguments,
            parameters=call.parameters,
            created_at=now,
            expires_at=now + self.timeout,
        )
        notices: list[asyncio.Task[None]] = []

        def announce() -> None:
            ids = (call.id, call.name, call.tool, approval.id)
            call.emit(InputRequest(*ids, call.arguments, approval.expires_at))
            if self.webhook:
                notices.append(asyncio.create_task(_notify(self.webhook, approval)))

        try:
            decision = await self.approvals.ask(approval, announce)
        except asyncio.CancelledError:
            ids = (call.id, call.name, call.tool)
            call.emit(GateDecision(*ids, self.name, "denied", "disconnect", approval.id))
            raise
        finally:
            for notice in notices:
                notice.cancel()
        if decision is None:
            reason = f"Nobody approved it within {self.timeout:g} s."
            return Verdict(False, reason, settled_by="timeout", approval_id=approval.id)
        is_approved = decision.decision == "approve"
        reason = decision.reason or ("" if is_approved else "The approver denied it.")
        edited = decision.arguments if is_approved else None
        return Verdict(is_approved, reason or None, edited, decision.settled_by, approval.id)


async def _notify(webhook: Webhook, approval: Approval) -> None:
    httpx = await asyncio.to_thread(importlib.import_module, "httpx")
    body = encode({"type": "agent.input.request", "approval": approval})
    headers = {"content-type": "application/json", **webhook.headers}
    try:
        # In a thread, because a new client loads its certificates from disk.
        response = await asyncio.to_thread(
            httpx.post, webhook.url, content=body, headers=headers, timeout=_WEBHOOK_SECONDS
        )
        problem = None if response.is_success else f"HTTP {response.status_code}"
    except httpx.HTTPError as error:
        problem = type(error).__name__  # Its text may hold the address, which is often a secret.
    if problem:
        log.warning("The approval webhook failed (%s); %s is still waiting.", problem, approval.id)
