"""What only the process that holds a run can do: list or settle its approvals, and cancel it.

None of this is stored. Replicas ask each other, so a run's own process decides every race, and a
dead replica's approvals vanish with it. Those of detached runs are stored, and are shown beside
these.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import convert, to_builtins

from agentpier.core.approvals import Approval, ApprovalPage, ApprovalQuery, Decision
from agentpier.core.errors import StateUnavailable
from agentpier.core.messages import Json
from agentpier.state.detached import DetachedRuns

Answerer = Callable[[Json], Awaitable[object]]


class Peers:
    """The other replicas, of which a lone process has none. Messages are plain JSON values."""

    def __init__(self) -> None:
        self.answerers: dict[str, Answerer] = {}
        self.silent = 0
        """How many of them left the latest question unanswered."""

    def check(self) -> None:
        """Raise if the others cannot be reached."""

    async def ask(self, topic: str, question: Json) -> list[object]:
        """What each of the others' answerers for `topic` returns."""
        return []


class PeerCancels:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._handler: Callable[[str, str | None], bool] = lambda run_id, scope: False
        peers.answerers["cancel"] = self._answer

    def listen(self, handler: Callable[[str, str | None], bool]) -> None:
        self._handler = handler

    async def request(self, run_id: str, scope: str | None) -> bool:
        question = {"run_id": run_id, "scope": scope}
        return self._handler(run_id, scope) or any(await self._peers.ask("cancel", question))

    async def _answer(self, question: Json) -> bool:
        return self._handler(question["run_id"], question["scope"])


class PeerApprovals:
    def __init__(
        self, peers: Peers, stored: DetachedRuns, before_waiting: Callable[[], Awaitable[None]]
    ) -> None:
        self._peers = peers
        self._stored = stored
        self._before_waiting = before_waiting
        self._waiting: dict[str, tuple[Approval, asyncio.Future[Decision | None]]] = {}
        peers.answerers.update(pending=self._list_own, decide=self._decide_own)

    async def ask(self, approval: Approval, on_listed: Callable[[], None]) -> Decision | None:
        self._peers.check()
        await self._before_waiting()
        loop = asyncio.get_running_loop()
        decided: asyncio.Future[Decision | None] = loop.create_future()
        self._waiting[approval.id] = (approval, decided)
        expiry = loop.call_later(approval.expires_at - time.time(), self._settle, approval.id, None)
        try:
            on_listed()
            return await decided
        finally:
            expiry.cancel()
            del self._waiting[approval.id]

    async def get(self, id: str) -> Approval | None:
        if own := await self._list_own({"id": id}):
            return own[0]
        if stored := await self._stored.approval(id):
            return stored
        return next((each for each in await self._of_others({"id": id}) if each.id == id), None)

    async def page(self, query: ApprovalQuery) -> ApprovalPage:
        in_memory = [*await self._list_own({}), *await self._of_others({})]
        found = [approval for approval in in_memory if query.matches(approval)]
        total = len(found)
        with suppress(StateUnavailable):  # Those in memory can be decided without the store.
            stored, count = await self._stored.approvals(query)
            found, total = found + stored, total + count
        first = query.first_of(found)
        cursor = first[-2].position if len(first) > query.limit else None
        now = time.time()  # A stored one is closed only when its run has woken.
        return ApprovalPage([a for a in first[: query.limit] if a.expires_at > now], cursor, total)

    async def decide(self, id: str, decision: Decision) -> bool:
        question = {"id": id, "decision": to_builtins(decision)}
        return (
            self._settle(id, decision)
            or await self._stored.decide(id, decision)
            or any(await self._peers.ask("decide", question))
        )

    async def _of_others(self, question: Json) -> list[Approval]:
        answers = convert(await self._peers.ask("pending", question), list[list[Approval]])
        return [approval for answer in answers for approval in answer]

    def _settle(self, id: str, decision: Decision | None) -> bool:
        _, decided = self._waiting.get(id, (None, None))
        if decided is None or decided.done():
            return False
        decided.set_result(decision)
        return True

    async def _list_own(self, question: Json) -> list[Approval]:
        ids = self._waiting.keys() & {question["id"]} if "id" in question else self._waiting
        found = (self._waiting[id] for id in ids)
        return [approval for approval, decided in found if not decided.done()]

    async def _decide_own(self, question: Json) -> bool:
        return self._settle(question["id"], convert(question["decision"], Decision))
