"""Puts a server's question to the MCP client whose call led to it, beside the approvers.

The request has the approval's id, and the client's reply decides that approval. So the reply may
reach any replica, and a key answers only what it could answer at `/approvals`.
"""

from contextlib import suppress

from msgspec import Struct

from agentpier.api.approval_decisions import ApprovalDecision, find_waiting, settle
from agentpier.api.call import Call
from agentpier.core.errors import AgentpierError, Conflict, NotFound
from agentpier.core.messages import Json
from agentpier.formats.codec import validate

_MODES = ("form", "url")


class _Result(Struct):
    action: str
    content: Json | None = None


class _Reply(Struct):
    id: str | int | None
    result: _Result | None = None


def modes_mark(params: Json) -> str:
    """The kinds of question that `initialize` says the client takes, for its session's name."""
    capabilities = params.get("capabilities")
    taken = capabilities.get("elicitation") if type(capabilities) is dict else None
    if type(taken) is not dict:
        return ""
    return "".join(f"-{mode}" for mode in _MODES if mode in taken) or "-form"


async def request_for(call: Call, session: str, approval_id: str) -> Json | None:
    """None if this client cannot show the question, or its key may not answer it."""
    try:
        approval = await find_waiting(call, approval_id)
    except AgentpierError:
        return None
    if approval.kind != "question" or ("-url" if approval.url else "-form") not in session:
        return None
    params: Json = {"requestedSchema": approval.parameters}
    if approval.url:
        params = {"mode": "url", "url": approval.url, "elicitationId": approval.id}
    params["message"] = approval.message
    return {"jsonrpc": "2.0", "id": approval.id, "method": "elicitation/create", "params": params}


def is_reply(body: Json) -> bool:
    return "method" not in body and ("result" in body or "error" in body)


async def take_reply(call: Call, body: Json) -> None:
    """A question that the client dismisses, or fails to show, is left to the approvers."""
    reply = validate(body, _Reply)
    if not (reply.result and reply.result.action in ("accept", "decline")):
        return
    is_accepted = reply.result.action == "accept"
    answer = ApprovalDecision("approve" if is_accepted else "deny", arguments=reply.result.content)
    with suppress(NotFound, Conflict):  # Somebody else was first.
        if (approval := await find_waiting(call, str(reply.id))).kind == "question":
            await settle(call, approval, answer)
