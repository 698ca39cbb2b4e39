"""The gate that holds a call until a person decides."""

import asyncio
import logging
import secrets
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from agentpier.config.schema import ToolRule, Webhook
from agentpier.core.events import GateDecision, InputRequest
from agentpier.core.per_loop import per_loop
from agentpier.formats.codec import encode
from agentpier.state.interface import Approval, Approvals
from agentpier.tools.gates import GatedCall, Verdict
from agentpier.tools.threads import in_thread
from agentpier.tools.tool_list import covers

log = logging.getLogger(__name__)

_WEBHOOK_SECONDS = 10
_WEBHOOKS_AT_ONCE = 16
"""For one key. Further notices wait, for as long as their calls do."""


@dataclass(frozen=True)
class ApprovalGate:
    approvals: Approvals
    rules: Sequence[ToolRule]
    timeout: float
    webhook: Webhook | None
    name = "approval"

    async def check(self, call: GatedCall) -> Verdict | None:
        if not any(covers(rule, call.tool, call.annotations) for rule in self.rules):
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
    places = partial(asyncio.Semaphore, _WEBHOOKS_AT_ONCE)
    try:
        async with per_loop((approval.key, "webhook"), places), asyncio.timeout(_WEBHOOK_SECONDS):
            status = await _post(webhook, {"type": "agent.input.request", "approval": approval})
        problem = None if 200 <= status < 300 else f"HTTP {status}"
    except Exception as error:
        problem = type(error).__name__  # Its text may hold the address, which is often a secret.
    if problem:
        log.warning("The approval webhook failed (%s); %s is still waiting.", problem, approval.id)


async def _post(webhook: Webhook, notice: object) -> int:
    """The status of the answer, whose body is never read."""
    if not _load_client.cache_info().currsize:
        await in_thread("webhook", _load_client, 1)
    import httpx2

    headers = httpx2.Headers({"content-type": "application/json"})
    headers.update(webhook.headers)
    async with (
        httpx2.AsyncClient(verify=_load_client(), headers=headers, timeout=None) as client,
        client.stream("POST", webhook.url, content=encode(notice)) as response,
    ):
        return response.status_code


@cache
def _load_client() -> ssl.SSLContext:
    """Does all that reads from disk: the client's imports, and the certificate authorities."""
    import httpx2

    authorities = httpx2.create_ssl_context()
    httpx2.AsyncClient(verify=authorities)
    return authorities
