"""Builds runtimes, swaps them in, and closes each when its last run has ended."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from agentpier.core.errors import AgentpierError, ConfigError, NoProviders
from agentpier.core.events import RuntimeState
from agentpier.runtime.edits import Edits
from agentpier.runtime.loading import BuildInputs, LoadedSetup, load_setup
from agentpier.runtime.runtime import Runtime, Services
from agentpier.runtime.watch import POLL_SECONDS, Stamps, poll_while
from agentpier.telemetry.bus import EventBus
from agentpier.tools.modules import call_user

log = logging.getLogger(__name__)

MERGE_SECONDS = 0.025
DISCOVERY_SECONDS = 15
LOAD_SECONDS = 120

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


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
        self.has_failed = False
        """The last build did not apply. A broken skill or tool file is an error without that."""
        self._inputs = inputs
        self._services = services
        self._bus = bus
        self._on_swap = on_swap
        self._stamps = Stamps()
        self._is_wanted = asyncio.Event()
        self._is_settled = asyncio.Event()
        self._was_swapped = asyncio.Event()
        self._is_looking = asyncio.Lock()
        # Other work can fill the loop's own threads, and revoking a key must not wait for it.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="agentpier-watch")
        self._closing: set[asyncio.Task[None]] = set()

    async def start(self, loaded: LoadedSetup, stamps: Stamps) -> Runtime:
        self._stamps, self.builds = stamps, 1
        self.tried = loaded.toolkit.contributed
        self._edits = Edits(self._inputs.sources, loaded.snapshot.setup, stamps)
        self.current = Runtime(loaded, self._inputs, self._services, None)
        await self.current.discover()
        self._log_problems()
        self._report()
        self._is_settled.set()
        return self.current

    async def keep_current(self) -> None:
        """Runs for the life of the engine."""
        jobs = self._build_when_wanted, self._watch_files, self._keep_looking, self._review
        try:
            await asyncio.gather(*(job() for job in jobs))
        finally:
            self._thread.shutdown(wait=False)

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

    @property
    def _in_force(self) -> LoadedSetup:
        return LoadedSetup(self.current.snapshot, self.current.toolkit, self.current.keys)

    async def _in_thread(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    async def _watch_files(self) -> None:
        while True:
            await poll_while(lambda: self._edits.is_quiet(self._stamps))
            await self._look()

    async def _look(self) -> None:
        """Notice edits. What they take away applies now, whatever becomes of the next build."""
        async with self._is_looking:
            if await self._in_thread(self._edits.look, self._stamps):
                self.invalidate()
            if not self._edits.will_take_away:
                return
            try:
                if less := await self._in_thread(self._edits.take_away, self._in_force):
                    self._swap(Runtime(less, self._inputs, self._services, self.current))
            except Exception:
                log.exception("What the last edit takes away could not be applied on its own.")

    async def _review(self) -> None:
        while True:
            self._was_swapped.clear()
            await self.current.review()
            await asyncio.sleep(POLL_SECONDS)
            if not self.current.mcp_servers:  # Only their tools change without a new runtime.
                await self._was_swapped.wait()

    async def _keep_looking(self) -> None:
        while True:
            await asyncio.sleep(DISCOVERY_SECONDS if self.status == "ready" else 2)
            await self.current.discover()
            if self._is_settled.is_set() and not self.has_failed:
                self._report()

    async def _build_when_wanted(self) -> None:
        while await self._is_wanted.wait():
            await asyncio.sleep(MERGE_SECONDS)
            await self._look()
            self._is_wanted.clear()
            self._announce("loading", None)
            self._stamps, version = Stamps(), self._inputs.contributions.version
            try:
                await self._build()
            except Exception as error:
                await self._give_up(error)
            if not self._is_wanted.is_set():
                self.tried = version
                self._is_settled.set()

    async def _build(self) -> None:
        """Swap in a new runtime, unless a file changes before it is plain that all are whole."""
        loaded = await self._load()
        while not await self._is_ripe(loaded):
            if self._is_wanted.is_set():
                return
            await asyncio.sleep(POLL_SECONDS)
        runtime = Runtime(loaded, self._inputs, self._services, self.current)
        try:
            await runtime.discover()
            await self._look()
            async with self._is_looking:
                if not self._is_wanted.is_set():
                    self._accept(runtime)
        finally:
            if runtime is not self.current:
                self._retire(runtime)

    async def _load(self) -> LoadedSetup:
        """A user's Python file may hang as it loads. That holds up no later edit, and no exit."""
        stamps = self._stamps
        task = asyncio.create_task(call_user(load_setup, self._inputs, stamps.add, self._in_force))
        deadline = time.monotonic() + LOAD_SECONDS
        try:
            while not (await asyncio.wait([task], timeout=POLL_SECONDS))[0]:
                if await self._in_thread(stamps.have_changed):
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

    async def _is_ripe(self, loaded: LoadedSetup) -> bool:
        await self._look()
        if self._is_wanted.is_set():
            return False
        setup = loaded.snapshot.setup
        return await self._in_thread(self._edits.is_ripe, self._in_force, setup, self._stamps)

    async def _give_up(self, error: Exception) -> None:
        await self._look()
        if self._is_wanted.is_set():  # What failed may have been half-written.
            return
        self._fail(error)
        # Whoever asked for the build should find the revoked keys gone when it answers.
        while self._edits.will_take_away and not self._is_wanted.is_set():
            if await self._in_thread(self._edits.unfinished, self._stamps):
                return
            await asyncio.sleep(POLL_SECONDS)
        await self._look()

    def _accept(self, runtime: Runtime) -> None:
        self._edits.accept(runtime.setup, self._stamps)
        self.has_failed = False
        self.builds += 1
        self._swap(runtime)
        self._log_problems()
        self._report()

    def _swap(self, runtime: Runtime) -> None:
        previous = self.lease()
        self.current = runtime
        self._was_swapped.set()
        self._on_swap(previous, runtime)
        self.release(previous)

    def _log_problems(self) -> None:
        for problem in self.current.toolkit.problems:
            log.error("%s", problem)

    def _fail(self, error: Exception) -> None:
        self.has_failed = True
        is_known = isinstance(error, AgentpierError)
        message = str(error) if is_known else f"{type(error).__name__}: {error}"
        trace = None if is_known else error
        outcome = "The last good setup keeps serving, less any access that the edit takes away."
        log.error("%s\n%s", message, outcome, exc_info=trace)
        self._announce("error", message)

    def _report(self) -> None:
        snapshot, problems = self.current.snapshot, self.current.toolkit.problems
        try:
            route = self._inputs.default_route(snapshot)
        except AgentpierError as error:
            config = snapshot.setup.config
            own = [p for p in config.profiles.values() if p.base_url or p.runner]
            is_bare = isinstance(error, NoProviders) and not (config.providers or own)
            status = "no-providers" if is_bare else "error" if problems else "no-active-model"
            if self._announce(status, "\n".join([*problems, error.message])):
                log.warning("%s", error.message)
        else:
            if self._announce("error" if problems else "ready", "\n".join(problems) or None):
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
