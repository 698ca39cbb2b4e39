"""`/approvals`: the tool calls that wait for a person."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response
from msgspec import Meta, Struct
from msgspec.structs import replace
from pydantic import Field

from agentpier.api.approval_files import file_of
from agentpier.api.approval_rights import decidable_by
from agentpier.api.call import Call
from agentpier.api.dependencies import AnyCall, documented_body, json_response
from agentpier.api.filters import Filters, refuse_repeats
from agentpier.core.approvals import Approval, Decision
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


class ApprovalFilters(Filters):
    run_id: str | None = Field(None, max_length=256)
    limit: int = Field(1000, ge=1, le=1000)
    cursor: str | None = Field(None, pattern=r"^[0-9]{16}apr_[0-9a-z]{1,64}$")


@router.get("/approvals", dependencies=[Depends(refuse_repeats)])
async def list_approvals(call: AnyCall, filters: Annotated[ApprovalFilters, Query()]) -> Response:
    """The calls that this key may decide, the oldest first. Pass `next_cursor` back as `cursor`."""
    query = replace(decidable_by(call), **filters.model_dump())
    return json_response(await call.engine.state.approvals.page(query))


@router.get("/approvals/{id}")
async def get_approval(call: AnyCall, id: str) -> Response:
    """One call that is waiting."""
    return json_response(await find_waiting(call, id))


@router.get("/approvals/{id}/file")
async def get_approval_file(call: AnyCall, id: str) -> Response:
    """The `text` that a waiting write would replace, or the `problem` with showing it."""
    return json_response(await file_of(call, await find_waiting(call, id)))


@router.post("/approvals/{id}", openapi_extra=documented_body(ApprovalDecision))
async def decide(call: AnyCall, id: str) -> Response:
    """Approve, edit or deny a call. Of several decisions, exactly one wins."""
    decidable_by(call)  # A key with no such right is refused before its body is read.
    answer = validate(await call.json(), ApprovalDecision)
    await settle(call, await find_waiting(call, id), answer)
    return json_response({"id": id, "decision": answer.decision})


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
