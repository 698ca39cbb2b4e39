"""Delivers notices to the configured webhooks, and tries again until they are taken."""

import asyncio
import logging
import random
import time
from collections import Counter, defaultdict, deque
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextvars import Context
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec import structs

from agentpier.config.schema import Webhook
from agentpier.config.webhook_secret import new_secret
from agentpier.core.errors import StateUnavailable
from agentpier.core.messages import Json
from agentpier.formats.codec import encode, present
from agentpier.state.interface import State
from agentpier.telemetry.notices import AnyNotice, CallWaits
from agentpier.telemetry.outbox import Delivery, Outbox
from agentpier.telemetry.webhook_client import TIMEOUT_SECONDS, FailedPost, WebhookClient

log = logging.getLogger(__name__)

SECRETS = "webhook_secrets"
FIRST_WAIT = 1.0
LONGEST_WAIT = 3600
LEASE_SECONDS = TIMEOUT_SECONDS + 5
"""An attempt that has not reported by then was lost with its process."""
AT_ONCE = 64
AT_ONCE_FOR_KEY = 16
_LOOK_AGAIN_SECONDS = 5
_CLOSING_SECONDS = 1
_WARN_EVERY_SECONDS = 60

_Lane = tuple[str, str]
"""A webhook's name and a key's. One lane's backlog does not hold up another's."""


class Webhooks:
    def __init__(self, state: State) -> None:
        self._state = state
        self._webhooks: Mapping[str, Webhook] = {}
        self._public_url = ""
        self._client = WebhookClient()
        self._outbox = Outbox(state.records, self._on_due)
        self._is_watching = self._is_closed = False
        self._due: dict[_Lane, deque[Delivery]] = {}
        self._workers: Counter[_Lane] = Counter()
        self._places = defaultdict[str, asyncio.Semaphore](partial(asyncio.Semaphore, AT_ONCE))
        self._tasks: set[asyncio.Task[None]] = set()
        self._problems: dict[str, str] = {}
        self._warned_at: dict[str, float] = {}

    def configure(self, webhooks: Mapping[str, Webhook], public_url: str) -> None:
        """What is pending goes to the address that its webhook's name has now."""
        self._webhooks, self._public_url = webhooks, public_url
        if webhooks and not self._is_watching:
            self._is_watching = True
            self._start(self._outbox.watch())

    def wants(self, notice_type: str) -> bool:
        return any(notice_type in webhook.events for webhook in self._webhooks.values())

    def send(self, notice: AnyNotice) -> None:
        """Send a notice without storing it, as it means nothing once this process has gone."""
        for delivery in self._deliveries(notice):
            self._outbox.add(delivery)

    async def send_durably(self, notice: AnyNotice) -> None:
        """Once this returns, the notice survives a restart, and any replica may deliver it."""
        for delivery in self._deliveries(notice):
            await self._outbox.store(delivery)

    async def describe(self) -> list[Json]:
        """For the admin. The only secrets in it are those that the gateway made itself."""
        pending = self._outbox.counts()
        return [
            present(
                name=name,
                events=webhook.events,
                generated_secret=None if webhook.secret else await self._generated_secret(name),
                pending=pending[name],
                problem=self._problems.get(name),
            )
            for name, webhook in self._webhooks.items()
        ]

    async def aclose(self) -> None:
        """Attempts under way get a moment to finish, so that few are made twice."""
        self._is_closed = True
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSING_SECONDS)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._outbox.close()
        await self._client.aclose()

    def _deliveries(self, notice: AnyNotice) -> Iterator[Delivery]:
        now = time.time()
        for name, webhook in self._webhooks.items():
            if notice.type not in webhook.events:
                continue
            if self._outbox.has_room(notice.key):
                yield Delivery(name, notice, now, now)
            else:
                self._report(name, "Too many notices are pending, so new ones are dropped.")

    def _on_due(self, delivery: Delivery) -> None:
        if self._is_closed:
            return
        lane = (delivery.webhook, delivery.notice.key)
        self._due.setdefault(lane, deque()).append(delivery)
        if self._workers[lane] < AT_ONCE_FOR_KEY:
            self._workers[lane] += 1
            self._start(self._work(lane))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work, name="agentpier-webhook", context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _work(self, lane: _Lane) -> None:
        while self._due[lane] and not self._is_closed:
            delivery = self._due[lane].popleft()
            try:
                async with self._places[delivery.webhook]:
                    is_handled = await self._attempt(delivery)
            except Exception as error:
                is_handled = False
                if not isinstance(error, StateUnavailable):
                    log.exception("A notice for the webhook `%s` failed.", delivery.webhook)
            if not is_handled:
                self._outbox.put_off(delivery, _LOOK_AGAIN_SECONDS)
        self._workers[lane] -= 1
        if not self._workers[lane]:
            del self._workers[lane], self._due[lane]

    async def _attempt(self, due: Delivery) -> bool:
        """Try one delivery.

        Returns False if another replica has taken it, or if only another replica's config has its
        webhook.
        """
        if (webhook := self._webhooks.get(due.webhook)) is None or self._is_closed:
            return False
        if (body := await self._body(due)) is None:
            return await self._outbox.replace(due, None)
        secrets: Sequence[str] = webhook.secret or [await self._generated_secret(due.webhook)]
        taken = structs.replace(due, attempts=due.attempts + 1, due=time.time() + LEASE_SECONDS)
        if not await self._outbox.replace(due, taken):
            return False
        failure = await self._client.post(webhook, secrets, due.notice.id, body)
        if failure is None:
            self._problems.pop(due.webhook, None)
        await self._outbox.replace(taken, self._next(taken, failure) if failure else None)
        return True

    def _next(self, failed: Delivery, failure: FailedPost) -> Delivery | None:
        backoff = FIRST_WAIT * 3 ** min(failed.attempts - 1, 10) * random.uniform(1, 1.2)
        due = time.time() + min(max(backoff, failure.retry_after), LONGEST_WAIT)
        is_over = failure.is_final or due > failed.expires_at
        fate = "is given up" if is_over else "will be tried again"
        self._report(failed.webhook, f"A notice failed ({failure.reason}), and {fate}.")
        return None if is_over else structs.replace(failed, due=due)

    async def _body(self, delivery: Delivery) -> bytes | None:
        """None if there is no longer anything to tell."""
        notice = delivery.notice
        body = {
            "type": notice.type,
            "timestamp": datetime.fromtimestamp(delivery.created_at, UTC),
            "url": f"{self._public_url}/#/{notice.page}",
            **structs.asdict(notice),
        }
        if isinstance(notice, CallWaits):
            if (approval := await self._state.approvals.get(notice.approval_id)) is None:
                return None
            body["approval"] = approval
        return encode(present(**body))

    async def _generated_secret(self, name: str) -> str:
        """Made once for the whole deployment, so that no notice ever goes unsigned."""
        records = self._state.records
        while (secret := await records.get(SECRETS, name)) is None:
            await records.put(SECRETS, name, new_secret().encode(), expected=None)
        return secret.decode()

    def _report(self, name: str, problem: str) -> None:
        self._problems[name], now = problem, time.time()
        if now - self._warned_at.get(name, 0) > _WARN_EVERY_SECONDS:
            self._warned_at[name] = now
            log.warning("The webhook `%s`: %s", name, problem)
