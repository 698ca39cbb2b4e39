"""`/approvals`: the tool calls that wait for a person."""

from typing import Annotated, Literal

from fastapi import APIRouter, Response
from msgspec import Meta, Struct

from agentpier.api.dependencies import ApproverCall, documented_body, json_response
from agentpier.core.approvals import ApprovalQuery, Decision
from agentpier.core.errors import Conflict, InvalidRequest, NotFound
from agentpier.core.messages import Json
from agentpier.formats.codec import validate
from agentpier.tools.modules import call_for
from agentpier.tools.tool_list import checker_for

router = APIRouter(tags=["approvals"])


class ApprovalDecision(Struct, forbid_unknown_fields=True):
    """`arguments` replaces the call's own, and is checked again."""

    decision: Literal["approve", "deny"]
    reason: Annotated[str, Meta(max_length=2000)] | None = None
    arguments: Json | None = None


@router.get("/approvals")
async def list_approvals(call: ApproverCall) -> Response:
    """The calls that are waiting. A client key sees those of its own runs."""
    query = ApprovalQuery(call.caller.scope, limit=1000)
    return json_response(await call.engine.state.approvals.page(query))


@router.post("/approvals/{id}", openapi_extra=documented_body(ApprovalDecision))
async def decide(call: ApproverCall, id: str) -> Response:
    """Approve, edit or deny a call. Of several decisions, exactly one wins."""
    answer = validate(await call.json(), ApprovalDecision)
    approval = await call.engine.state.approvals.get(id)
    if approval is None or call.caller.scope not in (None, approval.key):
        raise NotFound(
            "No such call is waiting. It may have been decided, or have timed out.",
            code="approval_not_found",
        )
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
    if not await call.engine.state.approvals.decide(id, decision):
        raise Conflict("That call has just been settled otherwise.", code="approval_settled")
    return json_response({"id": id, "decision": answer.decision})
