"""Deciding a call that waits, at `/approvals` or in the reply of a client on `/mcp`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from agentpier.api.approval_rights import decidable_by
from agentpier.api.call import Call
from agentpier.core.approvals import Approval, Decision
from agentpier.core.errors import Conflict, InvalidRequest, NotFound
from agentpier.core.messages import Json
from agentpier.tools.modules import call_for
from agentpier.tools.tool_list import checker_for


class ApprovalDecision(Struct, forbid_unknown_fields=True):
    """`arguments` replaces the call's own, and is checked again."""

    decision: Literal["approve", "deny"]
    reason: Annotated[str, Meta(max_length=2000)] | None = None
    arguments: Json | None = None


async def settle(call: Call, approval: Approval, answer: ApprovalDecision) -> None:
    if approval.kind == "question":  # Its defaults fill in what the answer leaves out.
        answer.arguments = approval.arguments | (answer.arguments or {})
    if answer.decision == "approve" and answer.arguments is not None:
        checker = await call_for(call.caller.name, checker_for, approval.parameters)
        if problem := await checker.problem(answer.arguments, call.caller.name):
            message = f"The call still waits, because these arguments are invalid: {problem}"
            raise InvalidRequest(message, param="arguments")
    decision = Decision(
        decision=answer.decision,
        reason=answer.reason,
        arguments=answer.arguments,
        settled_by=call.caller.name,
    )
    if not await call.engine.state.approvals.decide(approval.id, decision):
        raise Conflict("That call has just been settled otherwise.", code="approval_settled")


async def find_waiting(call: Call, id: str) -> Approval:
    allowed = decidable_by(call)
    approval = await call.engine.state.approvals.get(id)
    if approval is None or not allowed.matches(approval):
        raise NotFound(
            "No such call is waiting for this key. It may have been decided, or have timed out.",
            code="approval_not_found",
        )
    return approval
