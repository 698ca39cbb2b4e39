"""A detached run waits for a sign-in as an approval, which the sign-in then settles."""

from typing import NoReturn

from agentpier.core.approvals import ApprovalQuery, Decision
from agentpier.core.errors import SignInRequired, Suspended
from agentpier.core.messages import Json
from agentpier.state.interface import Approvals
from agentpier.tools.approver import Approver, Emit
from agentpier.tools.mcp.oauth.access import SignInRefusal
from agentpier.tools.mcp.oauth.accounts import Account

_MOST_ROUNDS = 5
"""An approval without a sign-in helps nothing, so the run asks again, but not for ever."""
_SIGNED_IN = Decision(decision="approve", settled_by="sign_in")


async def wait_or_fail(
    error: SignInRequired,
    approver: Approver | None,
    emit: Emit,
    call: tuple[str, str, str] | None = None,
) -> NoReturn:
    """`call` has the id and the two names of the call that was refused, if it came to one."""
    if not (approver and approver.run.is_detached and isinstance(error, SignInRefusal)):
        raise error
    account, access = error.access.account, error.access
    names = call or ("sign_in", "sign_in", f"{account.server}.sign_in")
    url = error.link and await access.link(error.cause, approver.timeout)
    for number in range(_MOST_ROUNDS):
        approval = approver.draft(
            *names,
            _subject(account),
            label=f"sign-in {number}",
            kind="sign_in",
            message=error.cause.message if url else error.message,
            url=url,
        )
        try:
            decision = await approver.ask(approval, emit)
        except Suspended:
            if await access.signed_in_at() != error.cause.signed_in_at:  # It came just too soon.
                await approver.approvals.decide(approval.id, _SIGNED_IN)
            raise
        if decision is None or decision.decision == "deny":
            break
    raise error


async def wake_waiting(approvals: Approvals, account: Account) -> None:
    cursor = None
    while True:
        page = await approvals.page(ApprovalQuery(account.key, cursor=cursor, limit=500))
        for approval in page.data:
            if approval.kind == "sign_in" and approval.arguments == _subject(account):
                await approvals.decide(approval.id, _SIGNED_IN)
        if (cursor := page.next_cursor) is None:
            return


def _subject(account: Account) -> Json:
    return {"server": account.server} | ({"user": account.user} if account.user else {})
