"""One MCP server as a toolset: each key, user or conversation gets an instance of its own."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Container, Mapping, Sequence
from typing import TypeVar

from agentpier.config.mcp_server import McpServerConfig
from agentpier.core.errors import ToolsetUnavailable
from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import ADMIN, Tool
from agentpier.tools.mcp.instance import Habits, Instance
from agentpier.tools.mcp.oauth.access import ServerAccess, SignedOut
from agentpier.tools.mcp.oauth.sign_ins import SignIns, check_user
from agentpier.tools.mcp.sharing import EVERYONE, InstanceLease, Owner, make_room, owner_of
from agentpier.tools.toolset import ToolContext, ToolError

logger = logging.getLogger(__name__)

T = TypeVar("T")

SWEEP_SECONDS = 1.0
CHECK_SECONDS = 10.0
_BEST_FIRST = ("ready", "connecting", "signed_out", "down")


class McpToolset:
    """It starts with a spare instance, which shows whether the server works and what it offers.

    The spare takes no call until the first run that needs an instance has made it its own.
    """

    def __init__(
        self,
        name: str,
        config: McpServerConfig,
        inherited: Mapping[str, str],
        running: Container[str],
        sign_ins: SignIns | None,
    ) -> None:
        self.name = name
        self.config = config
        self.inherited = inherited
        self._running = running
        self._sign_ins = sign_ins
        self._leases: dict[Owner, InstanceLease] = {}
        self._stopping: dict[Instance, str] = {}
        """Instances whose processes have yet to exit, each with the name of its key."""
        self._last_tools: Sequence[Tool] = ()
        """What reports show while no instance runs."""
        self._habits = Habits()
        self._is_closed = False
        self._checked_at = time.monotonic()
        self._spare: InstanceLease | None = self._start(ADMIN.name)
        self._sweeper = asyncio.create_task(self._sweep(), context=contextvars.Context())

    def status(self) -> Json:
        """It is ready if any instance is, or if the last one was when it ended for being idle."""
        best = self._best_instance()
        status = best.status if best else "ready"
        error = best.error if best and status != "ready" else self._one_keys_error()
        outages = [one.down_since for one in self._instances() if one.down_since]
        return {
            "status": status,
            "transport": "http" if self.config.url else "stdio",
            "tools": len(best.tools if best else self._last_tools) if status == "ready" else 0,
            "scope": self.config.scope,
            "instances": len(self._instances()),
            **({"error": error} if error else {}),
            **({"down_since": min(outages)} if error and outages else {}),
        }

    def check(self) -> None:
        """While somebody watches, a server that has gone or come back is noticed sooner."""
        if time.monotonic() - self._checked_at > CHECK_SECONDS and (best := self._best_instance()):
            self._checked_at = time.monotonic()
            best.check()

    async def list_tools(self, context: ToolContext | None = None) -> Sequence[Tool]:
        if context is not None:
            return await self._use(context, Instance.list_tools)
        # A report starts no instance and keeps none alive.
        while best := self._best_instance():
            try:
                return await best.list_tools()
            except ToolsetUnavailable:
                if best in self._instances():  # Otherwise it was only ended while we waited.
                    raise
        return self._last_tools

    def known_tools(self, context: ToolContext) -> Sequence[Tool] | None:
        """What a run would most likely get now. Asking starts no instance and keeps none alive."""
        lease = self._leases.get(owner_of(context, self.config.scope))
        if lease is None:
            return self._last_tools
        return lease.instance.tools if lease.instance.status == "ready" else None

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        try:
            return await self._use(context, lambda one: one.call(name, arguments, context))
        except ToolsetUnavailable as error:
            raise ToolError(f"The tool did not run. {error.message}") from error

    def forget(self, key_names: Container[str]) -> None:
        self._end_where(lambda owner, _: owner != EVERYONE and owner.key in key_names)

    async def aclose(self) -> None:
        """Returns once no process of the server is left. Cancelling this does not stop that."""
        self._is_closed = True
        self._sweeper.cancel()
        for instance in self._instances():
            instance.close()
        instances = [*self._instances(), *self._stopping]
        await asyncio.wait([self._sweeper, *(instance.task for instance in instances)])

    def _instances(self) -> list[Instance]:
        return [lease.instance for lease in (self._spare, *self._leases.values()) if lease]

    def _best_instance(self) -> Instance | None:
        return min(self._instances(), key=lambda one: _BEST_FIRST.index(one.status), default=None)

    def _one_keys_error(self) -> str:
        for owner, lease in self._leases.items():
            if lease.instance.error and lease.instance.status != "signed_out":
                return f"for the key `{owner.key}`, {lease.instance.error}"
        return ""

    async def _use(self, context: ToolContext, work: Callable[[Instance], Awaitable[T]]) -> T:
        check_user(self.name, self.config, context.user)
        with self._lease_for(context) as instance:
            try:
                await instance.follow_sign_in()
                return await work(instance)
            except SignedOut as cause:
                assert instance.access
                raise await instance.access.refusal(cause, context.caller) from None

    def _access(self, key: str, user: str | None) -> ServerAccess | None:
        if not (self._sign_ins and self.config.oauth):
            return None
        return ServerAccess(self._sign_ins, self.name, self.config, key, user)

    def _fits(self, spare: Instance, key: str, user: str | None) -> bool:
        access = self._access(key, user)
        if access and spare.access and access.account != spare.access.account:
            return False
        return key == ADMIN.name or not self.config.differs_by_key

    def _lease_for(self, context: ToolContext) -> InstanceLease:
        owner = owner_of(context, self.config.scope)
        if (lease := self._leases.get(owner)) is None:
            lease = self._leases[owner] = self._new_lease(owner.key, context.user)
        lease.keep_for(context.run_id)
        return lease

    def _new_lease(self, key: str, user: str | None) -> InstanceLease:
        if self._is_closed:
            raise ToolsetUnavailable(f"The gateway has closed the MCP server `{self.name}`.")
        # Waiting for these keeps a key's processes under its limit, and lets them free their locks.
        after = [instance for instance, its_key in self._stopping.items() if its_key == key]
        spare, self._spare = self._spare, None
        if spare and self._fits(spare.instance, key, user):
            return spare
        if spare:
            after.append(self._stop(spare, ADMIN.name))
        elif loser := make_room(self.name, self.config, self._leases, key):
            if loser.key != key and not loser.run_id:
                logger.warning(
                    "MCP server %s is at `max_instances`, so an idle instance of the key %s ends",
                    self.name,
                    loser.key,
                )
            after.append(self._stop(self._leases.pop(loser), loser.key))
        return self._start(key, after, user)

    def _start(
        self, key: str, after: Collection[Instance] = (), user: str | None = None
    ) -> InstanceLease:
        instance = Instance(
            self.name,
            self.config,
            self.inherited,
            key_name=key,
            access=self._access(key, user),
            habits=self._habits,
            reuse=self._reuse,
            after=after,
        )
        return InstanceLease(instance, self._running)

    def _stop(self, lease: InstanceLease, key: str) -> Instance:
        instance = lease.instance
        instance.close()
        self._stopping[instance] = key
        instance.task.add_done_callback(lambda _: self._stopping.pop(instance))
        return instance

    def _reuse(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        """Equal lists are one object, so that a profile prepares them once for all keys."""
        known = (self._last_tools, *(instance.tools for instance in self._instances()))
        self._last_tools = next((same for same in known if same == tools), tools)
        return self._last_tools

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            self._end_where(self._is_idle)
            # A spare that is down stays and keeps trying, so that reports see it recover.
            spare = self._spare
            if spare and spare.instance.status == "ready" and self._is_idle(EVERYONE, spare):
                self._spare = None
                self._stop(spare, ADMIN.name)

    def _is_idle(self, owner: Owner, lease: InstanceLease) -> bool:
        if lease.is_in_use() or self.config.scope == "shared":
            lease.used_at = time.monotonic()
            return False
        return bool(owner.run_id) or time.monotonic() - lease.used_at >= self.config.idle_timeout

    def _end_where(self, is_over: Callable[[Owner, InstanceLease], bool]) -> None:
        if self._is_closed:
            return
        was_ready = any(instance.status == "ready" for instance in self._instances())
        ended = [
            self._stop(self._leases.pop(owner), owner.key)
            for owner, lease in [*self._leases.items()]
            if is_over(owner, lease)
        ]
        if ended and not was_ready and not self._leases:
            self._spare = self._start(ADMIN.name, ended)  # Reports must go on showing the fault.
