"""Builds runtimes, swaps them in, and closes each when its last run has ended."""

import asyncio
import logging
import time
from collections.abc import Callable

from agentpier.core.errors import AgentpierError, ConfigError, NoProviders
from agentpier.core.events import RuntimeState
from agentpier.routing.resolver import AUTO, resolve
from agentpier.runtime.loading import BuildInputs, LoadedSetup, load_setup
from agentpier.runtime.runtime import Runtime, Services
from agentpier.runtime.watch import POLL_SECONDS, Stamps
from agentpier.telemetry.bus import EventBus
from agentpier.tools.modules import call_user

log = logging.getLogger(__name__)

MERGE_SECONDS = 0.025
DISCOVERY_SECONDS = 15
LOAD_SECONDS = 120


class Supervisor:
    current: Runtime
    tried: object
    """The version of the contributions at the last build, even if that failed."""

    def __init__(
        self,
        inputs: BuildInputs,
        services: Services,
        bus: EventBus,
        on_swap: Callable[[Runtime, Runtime], None],
    ) -> None:
        self.status = "loading"
        self.error: str | None = None
        self.builds = 0
        self._inputs = inputs
        self._services = services
        self._bus = bus
        self._on_swap = on_swap
        self._stamps = Stamps()
        self._is_wanted = asyncio.Event()
        self._is_settled = asyncio.Event()
        self._has_failed = False
        self._closing: set[asyncio.Task[None]] = set()

    async def start(self, loaded: LoadedSetup, stamps: Stamps) -> None:
        self._stamps, self.builds = stamps, 1
        self.tried = loaded.toolkit.contributed
        self.current = Runtime(loaded, self._inputs, self._services, None)
        await self.current.discover()
        self._report()
        self._is_settled.set()

    async def keep_current(self) -> None:
        """Runs for the life of the engine."""
        await asyncio.gather(
            self._build_when_wanted(), self._watch_files(), self._keep_looking(), self._review()
        )

    def invalidate(self) -> None:
        self._is_settled.clear()
        self._is_wanted.set()

    async def settled(self) -> None:
        """Wait until every change so far is built, or has failed."""
        await self._is_settled.wait()

    def lease(self) -> Runtime:
        self.current.leases += 1
        return self.current

    def release(self, runtime: Runtime) -> None:
        runtime.leases -= 1
        if runtime is not self.current and not runtime.leases:
            self._retire(runtime)

    async def _watch_files(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self.settled()
            stamps = self._stamps
            if await asyncio.to_thread(stamps.have_changed) and stamps is self._stamps:
                self.invalidate()

    async def _review(self) -> None:
        while True:
            await self.current.review()
            await asyncio.sleep(POLL_SECONDS)

    async def _keep_looking(self) -> None:
        while True:
            await asyncio.sleep(DISCOVERY_SECONDS if self.status == "ready" else 2)
            await self.current.discover()
            if self._is_settled.is_set() and not self._has_failed:
                self._report()

    async def _build_when_wanted(self) -> None:
        while await self._is_wanted.wait():
            await asyncio.sleep(MERGE_SECONDS)
            self._is_wanted.clear()
            self._announce("loading", None)
            stamps, version = Stamps(), self._inputs.contributions.version
            try:
                result: Runtime | Exception = await self._build(stamps)
            except Exception as error:
                result = error
            # A file that changed meanwhile may have been read half-written.
            if await asyncio.to_thread(stamps.have_changed) or self._is_wanted.is_set():
                self._is_wanted.set()
                if isinstance(result, Runtime):
                    self._retire(result)
                continue
            self._stamps, self.tried = stamps, version
            if isinstance(result, Runtime):
                self._swap(result)
            else:
                self._fail(result)
            self._is_settled.set()

    async def _build(self, stamps: Stamps) -> Runtime:
        loaded = await self._load(stamps)
        before, after = self.current.setup, loaded.snapshot.setup
        # Some editors empty or remove a file while they save it, and that would drop every key.
        if after.is_blank and before.config.model_fields_set:
            raise ConfigError(
                f"{before.config_path} is empty or gone. To do without its settings, restart, or "
                "write `{}` in it."
            )
        runtime = Runtime(loaded, self._inputs, self._services, self.current)
        await runtime.discover()
        return runtime

    async def _load(self, stamps: Stamps) -> LoadedSetup:
        """A user's Python file may hang as it loads. That holds up no later edit, and no exit."""
        task = asyncio.create_task(call_user(load_setup, self._inputs, stamps.add))
        deadline = time.monotonic() + LOAD_SECONDS
        try:
            while not (await asyncio.wait([task], timeout=POLL_SECONDS))[0]:
                if await asyncio.to_thread(stamps.have_changed):
                    raise ConfigError("A file changed while it was being read.")
                if time.monotonic() > deadline:
                    raise ConfigError(
                        f"The Python files did not load within {LOAD_SECONDS:g} s. Look for code "
                        "outside a function that waits, in a tool, gate or prompt file."
                    )
            loaded: LoadedSetup = task.result()
            return loaded
        finally:
            task.cancel()

    def _swap(self, runtime: Runtime) -> None:
        previous = self.lease()
        self.current, self._has_failed = runtime, False
        self.builds += 1
        self._on_swap(previous, runtime)
        self.release(previous)
        self._report()

    def _fail(self, error: Exception) -> None:
        self._has_failed = True
        is_known = isinstance(error, AgentpierError)
        message = str(error) if is_known else f"{type(error).__name__}: {error}"
        trace = None if is_known else error
        log.error("%s\nThe last good setup keeps serving.", message, exc_info=trace)
        self._announce("error", message)

    def _report(self) -> None:
        snapshot = self.current.snapshot
        try:
            route = resolve(AUTO, snapshot)
        except AgentpierError as error:
            config = snapshot.setup.config
            own = [p for p in config.profiles.values() if p.base_url or p.runner]
            is_bare = isinstance(error, NoProviders) and not (config.providers or own)
            if self._announce("no-providers" if is_bare else "no-active-model", error.message):
                log.warning("%s", error.message)
        else:
            if self._announce("ready", None):
                log.info("`auto` is %s, on %s: %s.", route.name, route.source, route.reason)

    def _announce(self, status: str, error: str | None) -> bool:
        if is_news := (status, error) != (self.status, self.error):
            self.status, self.error = status, error
            self._bus.publish(RuntimeState(status, error, time=time.time()))
        return is_news

    def _retire(self, runtime: Runtime) -> None:
        task = asyncio.create_task(runtime.aclose())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
