"""Keeps the keyring in step with the store and the clock, and ends what an ended key had open."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress

from agentpier.core.errors import AgentpierError, Forbidden, RunAborted, Unauthorized
from agentpier.core.request import Caller
from agentpier.routing.resolver import resolve
from agentpier.runs.active import ActiveRuns
from agentpier.runs.key_limits import KeyLimits
from agentpier.runtime.key_store import KeyStore
from agentpier.runtime.runtime import UNRESOLVED, Runtime
from agentpier.state.interface import Records

log = logging.getLogger(__name__)

_LONGEST_SLEEP = 1.0
"""Timers follow neither a clock that is set nor a machine that sleeps."""


class LiveKeys:
    def __init__(
        self, records: Records, runtime: Runtime, active: ActiveRuns, limits: KeyLimits
    ) -> None:
        self.store = KeyStore(records, runtime.setup.data_dir, self._on_change)
        self.on_end: list[Callable[[Set[str]], None]] = []
        """Each is given the callers' names of keys that were revoked or have expired."""
        self._runtime = runtime
        self._active = active
        self._limits = limits
        self._connections: dict[Callable[[AgentpierError], None], tuple[str | None, str]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._is_check_due = False

    async def start(self) -> None:
        await self.store.start()
        self.on_swap(self._runtime)

    async def aclose(self) -> None:
        await self.store.aclose()
        if self._timer:
            self._timer.cancel()

    def on_swap(self, runtime: Runtime) -> None:
        previous, self._runtime = self._runtime.keys, runtime
        runtime.keys.take_in(self.store)
        self.store.note_config_names(runtime.setup.config.keys)
        for problem in runtime.keys.clashes():
            log.warning("%s", problem)
        self._limits.update(runtime.keys.limits)
        runtime.toolkit.workspaces.note_keys(runtime.keys.limits)
        self._end(previous.revoked_in(runtime.keys), "The key was revoked.")

    @contextmanager
    def guarding(
        self, digest: str | None, caller: Caller, close: Callable[[AgentpierError], None]
    ) -> Iterator[None]:
        """For a connection that stays open: `close` is called when its secret stops working."""
        self._connections[close] = (digest, caller.name)
        try:
            self._check(close)
            yield
        finally:
            del self._connections[close]

    def _on_change(self, name: str) -> None:
        keys = self._runtime.keys
        ended = keys.renew(name)
        if holder := keys.holders.get(name):
            owner = holder.caller.name
            self._runtime.toolkit.workspaces.note_keys([owner])
            if self._limits.update({owner: holder.key}):
                self._end_forbidden(owner)
        self._end(ended, "The key was revoked.")

    def _on_time(self) -> None:
        self._timer = None
        if ended := self._runtime.keys.renew_due():
            self._end(ended, "The key has expired.")
        self._check_all()

    def _end(self, owners: Set[str], why: str) -> None:
        self._runtime.see(self._runtime.snapshot)
        if owners:
            self._active.abort_where(lambda run: run.caller.name in owners, why, 401)
            for listener in self.on_end:
                listener(owners)
        # Thousands of keys can change in one turn of the loop, and one look serves for them all.
        if not self._is_check_due:
            self._is_check_due = True
            asyncio.get_running_loop().call_soon(self._check_all)

    def _end_forbidden(self, owner: str) -> None:
        runtime = self._runtime
        for run in self._active:
            if run.caller.name == owner and run.route != "none":
                try:
                    with suppress(*UNRESOLVED):
                        route = resolve(run.request.model, runtime.snapshot)
                        runtime.keys.check(run.caller, run.request.model, route)
                except Forbidden as error:
                    self._active.abort(run.id, RunAborted(error.message, status=403))

    def _check_all(self) -> None:
        self._is_check_due = False
        for close in list(self._connections):
            self._check(close)
        if self._timer:
            self._timer.cancel()
        if (due := self._runtime.keys.next_due) is not None:
            seconds = min(due - time.time(), _LONGEST_SLEEP)
            self._timer = asyncio.get_running_loop().call_later(seconds, self._on_time)

    def _check(self, close: Callable[[AgentpierError], None]) -> None:
        digest, owner = self._connections[close]
        try:
            if self._runtime.keys.identify(digest).name != owner:
                raise Unauthorized("That key has passed to another name. Connect again.")
        except AgentpierError as error:
            close(error)
