"""The engine owns all that runs share: the store, the connections and the runtime."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING

from agentpier.config.address import public_url
from agentpier.config.setup import Sources
from agentpier.core.context import Runner
from agentpier.core.countdowns import Countdowns
from agentpier.core.models import Model
from agentpier.core.run import Run
from agentpier.providers.transport import Transport
from agentpier.runs.active import ActiveRuns
from agentpier.runs.budget_alerts import BudgetAlerts
from agentpier.runs.health import Health
from agentpier.runs.key_limits import KeyLimits
from agentpier.runs.live_keys import LiveKeys
from agentpier.runtime.discovery import LoginProbe
from agentpier.runtime.loading import BuildInputs, load_setup
from agentpier.runtime.runtime import Runtime, Services
from agentpier.runtime.supervisor import Supervisor
from agentpier.runtime.watch import Stamps
from agentpier.state.interface import State
from agentpier.state.peers import Peers
from agentpier.state.stores import open_state
from agentpier.telemetry.bus import EventBus
from agentpier.telemetry.metrics import Metrics
from agentpier.telemetry.traces import tracing
from agentpier.telemetry.webhooks import Webhooks
from agentpier.tools.contributions import Contributions
from agentpier.tools.mcp.oauth.ended_keys import EndedKeys
from agentpier.tools.mcp.oauth.sign_ins import SignIns, Surroundings
from agentpier.tools.mcp.pool import McpPool
from agentpier.tools.search.meaning import VectorCache

if TYPE_CHECKING:
    from agentpier.runs.detached.worker import Worker


class Engine:
    # These exist once the engine has started.
    loop: asyncio.AbstractEventLoop
    countdowns: Countdowns
    state: State
    health: Health
    key_limits: KeyLimits
    keys: LiveKeys
    runtime: Runtime
    """The one in force."""
    runtimes: Supervisor
    sign_ins: SignIns
    webhooks: Webhooks

    def __init__(
        self,
        sources: Sources | None = None,
        *,
        runner: Runner | None = None,
        model: Model | None = None,
        bus: EventBus | None = None,
        listening: tuple[str, int] | None = None,
    ) -> None:
        self.bus = bus or EventBus()
        self.contributions = Contributions(self._on_contribution)
        self.inputs = BuildInputs(
            sources or Sources(), self.contributions, runner, model, listening
        )
        self.active = ActiveRuns()
        self.metrics = Metrics(lambda: self.state.problem is not None)
        self.observers: list[Callable[[Run], None]] = []
        """Each is given every finished run, on the event loop."""
        self.vectors = VectorCache()
        self.detached: Worker | None = None
        """Only an engine that serves HTTP is given one."""
        self.parent = Peers()
        """The process that started this one among several workers. Else nobody answers."""
        self.is_started = False
        self.is_draining = False
        self.transport = Transport()
        self._life: asyncio.Task[None] | None = None
        self._has_started: asyncio.Future[None]

    @property
    def public_url(self) -> str:
        return public_url(self.runtime.setup.settings, self.inputs.listening)

    async def start(self) -> None:
        """Start, unless already started. Raises `ConfigError` for a setup that cannot work."""
        if self._life is None or self._life.done():
            self.loop = asyncio.get_running_loop()
            self.countdowns = Countdowns()
            self._has_started = self.loop.create_future()
            self._life = asyncio.create_task(self._live(), name="agentpier-engine")
        await asyncio.shield(self._has_started)

    async def aclose(self) -> None:
        if self._life is not None:
            self._life.cancel()
            await asyncio.wait([self._life])
        if self.transport.helper:
            await self.transport.helper.aclose()

    async def drain(self, seconds: float, is_hurried: Callable[[], bool] = lambda: False) -> None:
        """Take no more runs, give those under way some time, and abort the rest."""
        self.is_draining = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self.active.drained(is_hurried), seconds)
        self.active.abort_where(lambda _: True, "The server is shutting down.", status=503)
        await self.active.drained()
        if self.detached:
            await self.detached.aclose()

    async def rebuild(self) -> None:
        self.runtimes.invalidate()
        await self.runtimes.settled()

    async def catch_up(self) -> bool:
        """Start, and build in what code has added. False if that build failed."""
        await self.start()
        if self.runtime.toolkit.contributed is self.contributions.version:
            return True
        await self.rebuild()
        return not self.runtimes.has_failed

    async def _live(self) -> None:
        """One task owns all resources, so even the end of the event loop closes them properly."""
        try:
            async with AsyncExitStack() as stack:
                await self._open(stack)
                self.is_started = True
                self._has_started.set_result(None)
                await self.runtimes.keep_current()
        except Exception as error:
            if self._has_started.done():
                raise
            self._has_started.set_exception(error)
        finally:
            self.is_started = False
            self._has_started.cancel()

    async def _open(self, stack: AsyncExitStack) -> None:
        stamps = Stamps()
        self.is_draining = False
        stack.callback(self.inputs.module_names.remove_all)
        loaded = await asyncio.to_thread(load_setup, self.inputs, stamps.add)
        self.state = state = await open_state(loaded.snapshot.setup)
        stack.push_async_callback(state.aclose)
        self.webhooks = Webhooks(state)
        stack.push_async_callback(self.webhooks.aclose)
        stack.push_async_callback(self.transport.aclose)
        self.sign_ins = SignIns(state, self._surroundings, is_server=bool(self.inputs.listening))
        ended_keys = EndedKeys(self.sign_ins)
        stack.push_async_callback(ended_keys.aclose)
        self._mcp = McpPool(self.active, self.sign_ins)
        services = Services(state, self.transport, self._mcp, LoginProbe())
        stack.push_async_callback(services.mcp.aclose)
        await stack.enter_async_context(tracing(loaded.snapshot.setup, self.observers))
        stack.push_async_callback(self.drain, 0)
        self.transport.mark = f"agentpier-{state.deployment_id}"
        alerts = BudgetAlerts(state, self.webhooks)
        stack.push_async_callback(alerts.aclose)
        self.key_limits = KeyLimits(state, alerts)
        self.bus.connect(state.relay)
        state.cancels.listen(self.active.cancel)
        state.history.listen(lambda: self.active)
        self.runtimes = Supervisor(self.inputs, services, self.bus, self._on_swap)
        self.runtime = await self.runtimes.start(loaded, stamps)
        self.webhooks.configure(self.runtime.setup.config.all_webhooks, self.public_url)
        self.keys = LiveKeys(state.records, self.runtime, self.active, self.key_limits)
        self.keys.on_end += [self._mcp.forget, ended_keys.note]
        stack.push_async_callback(self.keys.aclose)
        await self.keys.start()
        self.health = Health(self)
        stack.push_async_callback(self.health.aclose)
        if self.detached:
            self.detached.start()
        if self.inputs.listening:
            ended_keys.start()

    def _surroundings(self) -> Surroundings:
        runtime = self.runtime
        return Surroundings(
            runtime.setup, self.public_url, runtime.toolkit.mcp_servers, runtime.keys
        )

    def _on_contribution(self) -> None:
        if self.is_started:
            self.loop.call_soon_threadsafe(self.runtimes.invalidate)

    def _on_swap(self, previous: Runtime, current: Runtime) -> None:
        self.runtime = current
        self.state.history.configure(current.setup.config.history)
        self.webhooks.configure(current.setup.config.all_webhooks, self.public_url)
        self.keys.on_swap(current)
