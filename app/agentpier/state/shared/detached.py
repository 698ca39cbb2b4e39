"""Detached runs in Valkey. Each step is one script, which first checks the replica's fence."""

import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import json

from agentpier.core.approvals import Approval, ApprovalQuery, Decision, StoredApproval
from agentpier.core.messages import Json
from agentpier.formats.codec import encode
from agentpier.state.detached import Bounds, Change, Load, Log, Tenure
from agentpier.state.shared import detached_scripts as scripts
from agentpier.state.shared.client import PREFIX, Argument, Client
from agentpier.state.shared.peers import SharedPeers
from agentpier.state.shared.space import SharedSpace

_SPACE = f"{PREFIX}detached:"


class SharedDetachedRuns:
    tenure_seconds = 12.0

    def __init__(self, client: Client, peers: SharedPeers, space: SharedSpace) -> None:
        self._client = client
        self._peers = peers
        self._space = space
        self._name = secrets.token_hex(8)

    @property
    def room(self) -> int:
        return self._space.room

    def listen(self, on_news: Callable[[str | None], None], on_due: Callable[[], None]) -> None:
        self._peers.on_notice = lambda run_id: on_due() if run_id == "" else on_news(run_id)

    async def add(self, first: Change, bounds: Bounds) -> None:
        limits = [n for load in (bounds.in_all, bounds.of_key) for n in (load.runs, load.bytes)]
        loads = await self._run(scripts.ADD, *arguments_of(first, size=first.size, bounds=limits))
        bounds.check(first.tenure.key, Load(*loads[:2]), Load(*loads[2:]))

    async def take(self, count: int) -> list[Tenure]:
        rows = await self._run(scripts.TAKE, count, int(self.tenure_seconds * 1000))
        return [
            Tenure(id.decode(), key.decode(), fence, crashes, bool(is_cancelled))
            for id, key, fence, crashes, is_cancelled in rows
        ]

    async def renew(self, tenures: Sequence[Tenure]) -> list[bool]:
        claims = encode([(tenure.run_id, str(tenure.fence)) for tenure in tenures])
        return [bool(holds) for holds in await self._run(scripts.RENEW, claims)]

    async def write(self, change: Change) -> bool:
        return bool(await self._run(scripts.WRITE, *arguments_of(change)))

    async def read(self, run_id: str, log: Log, start: int, count: int) -> list[bytes] | None:
        found: list[bytes] | None = await self._client.run(
            scripts.READ, run_id, log, start + 1, count
        )
        return found

    async def count(self, key: str | None = None) -> int:
        field = "runs" if key is None else f"runs:{key}"
        return int(await self._client.call("HGET", f"{_SPACE}loads", field) or 0)

    async def keys(self) -> list[str]:
        fields = map(bytes.decode, await self._client.call("HKEYS", f"{_SPACE}loads"))
        return [field.removeprefix("runs:") for field in fields if field.startswith("runs:")]

    async def cancel(self, run_id: str, scope: str | None, *, ends_tenure: bool) -> bool:
        within = [] if scope is None else [scope]
        return bool(await self._run(scripts.CANCEL, run_id, int(ends_tenure), *within))

    async def approvals_of(self, run_id: str) -> list[StoredApproval]:
        return [StoredApproval.read(*row) for row in await self._run(scripts.APPROVALS_OF, run_id)]

    async def approval(self, id: str) -> Approval | None:
        hash = f"{_SPACE}approval:{id}"
        data, decision = await self._client.call("HMGET", hash, "approval", "decision")
        approval = json.decode(data, type=Approval) if data and not decision else None
        return approval if approval and approval.expires_at > time.time() else None

    async def approvals(self, query: ApprovalQuery) -> tuple[list[Approval], int]:
        if query.run_id is not None:
            of_run = [
                each.approval for each in await self.approvals_of(query.run_id) if each.is_open
            ]
            found = [approval for approval in of_run if query.matches(approval)]
            return query.first_of(found), len(found)
        scope = [] if query.key is None else [query.key]
        terms = (query.cursor or "", query.limit + 1, encode(set(query.profiles)))
        page, total = await self._client.run(scripts.PAGE, *terms, *scope)
        return [json.decode(data, type=Approval) for data in page], total

    async def decide(self, id: str, decision: Decision) -> bool:
        return bool(await self._run(scripts.DECIDE, id, encode(decision)))

    async def _run(self, script: str, *arguments: Argument) -> Any:
        return await self._client.run(script, self._peers.notices, self._name, *arguments)


def arguments_of(change: Change, **more: object) -> list[Argument]:
    """Content goes beside the JSON and not in it, so that Valkey never parses it."""
    tenure = change.tenure
    outline: Json = {
        "id": tenure.run_id,
        "key": tenure.key,
        "fence": str(tenure.fence),
        "crashes": change.crashes,
        "entries": [(log, position) for log, position, _ in change.entries],
        "starts": {log: position for log, position, _ in reversed(change.entries)},
        "spent": [(spend.account, spend.periods, str(spend.amount)) for spend in change.spent],
        "asked": [(a.id, a.profile or "", a.position, str(a.expires_at)) for a in change.asked],
        "withdrawn": change.withdrawn,
        "wake_at": change.wake_at is not None and str(change.wake_at),
        "is_last": change.is_last,
        "is_news": change.is_news,
    }
    texts = [entry for _, _, entry in change.entries] + [encode(a) for a in change.asked]
    return [encode(outline | more), *texts]
