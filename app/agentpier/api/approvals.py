"""`/approvals`: the tool calls that wait for a person."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from msgspec.structs import replace
from pydantic import Field

from agentpier.api.approval_decisions import ApprovalDecision, find_waiting, settle
from agentpier.api.approval_files import file_of
from agentpier.api.approval_rights import decidable_by
from agentpier.api.dependencies import AnyCall, documented_body, json_response
from agentpier.api.filters import Filters, refuse_repeats
from agentpier.formats.codec import validate

router = APIRouter(tags=["approvals"])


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
