"""The engine. HTTP, the command line and the library all call `Engine.run`."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

from agentpier.config.setup import Sources
from agentpier.core.context import Meter, RunContext, Runner
from agentpier.core.errors import InvalidRequest, Unavailable
from agentpier.core.models import Model, estimate_prompt
from agentpier.core.parts import Write
from agentpier.core.request import Caller, Request
from agentpier.core.run import Output, Run
from agentpier.providers.provider import ProviderModel
from agentpier.providers.transport import Transport
from agentpier.runs import continuations, lifecycle
from agentpier.runs.active import ActiveRuns
from agentpier.runs.key_limits import KeyLimits
from agentpier.runs.resends import ResendGuard
from agentpier.runs.server_tools import ServerTools
from agentpier.runs.status_updates import status_updates
from agentpier.runtime.discovery import LoginProbe
from agentpier.runtime.loading import BuildInputs, load_setup
from agentpier.runtime.plan import Plan, check_tools
from agentpier.runtime.runtime import Runtime, Services
from agentpier.runtime.supervisor import Supervisor
from agentpier.runtime.watch import Stamps
from agentpier.state.interface import State
from agentpier.state.stores import open_state
from agentpier.telemetry.bus import EventBus
from agentpier.telemetry.metrics import Metrics
from agentpier.telemetry.traces import tracing
from agentpier.tools.contributions import Contributions
from agentpier.tools.mcp.pool import McpPool


class Engine:
    # These exist once the engine has started.
    state: State
    key_limits: KeyLimits
    runtimes: Supervisor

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
        self.is_started = False
        self.is_draining = False
        self._transport = Transport()
        self._life: asyncio.Task[None] | None = None
        self._has_started: asyncio.Future[None]

    @property
    def runtime(self) -> Runtime:
        return self.runtimes.current

    async def start(self) -> None:
        """Start, unless already started. Raises `ConfigError` for a setup that cannot work."""
        if self._life is None or self._life.done():
            self._has_started = asyncio.get_running_loop().create_future()
            self._life = asyncio.create_task(self._live(), name="agentpier-engine")
        await asyncio.shield(self._has_started)

    async def aclose(self) -> None:
        if self._life is not None:
            self._life.cancel()
            await asyncio.wait([self._life])

    async def drain(self, seconds: float, is_hurried: Callable[[], bool] = lambda: False) -> None:
        """Take no more runs, give those under way some time, and abort the rest."""
        self.is_draining = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self.active.drained(is_hurried), seconds)
        self.active.abort_where(lambda _: True, "The server is shutting down.", status=503)
        await self.active.drained()

    async def rebuild(self) -> None:
        self.runtimes.invalidate()
        await self.runtimes.settled()

    async def catch_up(self) -> bool:
        """Start, and build in what code has added. False if that build failed."""
        await self.start()
        if self.runtime.toolkit.contributed is self.contributions.version:
            return True
        await self.rebuild()
        return self.runtimes.status != "error"

    async def run(
        self, request: Request, caller: Caller, output: Output, runner: Runner | None = None
    ) -> Run:
        """Admit, resolve, run and settle one request. Cancelling the task aborts the run."""
        if not self.is_started or self.runtimes.tried is not self.contributions.version:
            await self.catch_up()
        self._admit(request)
        run = Run(request, caller, self.bus.publish)
        output.open(run)
        runtime = self.runtimes.lease()
        self.active.add(run)
        plan = lease = failure = None
        try:
            try:
                plan = await runtime.plan(request.model)
            finally:
                lifecycle.begin(run, plan.route if plan else None)
                self.metrics.start(run)
            runtime.keys.check(caller, request.model, plan.route)
            if key := runtime.keys.limits.get(caller.name):
                lease = await self.key_limits.admit(run, key)
            await self._do(run, plan, runtime, runner or plan.runner, output.write, lease)
        except (Exception, asyncio.CancelledError) as error:
            failure = error
        failure = self.active.remove(run) or failure
        self._settle(run, failure, runtime)
        if lease is not None:
            await lease.release()
        if isinstance(failure, asyncio.CancelledError):
            raise failure
        if run.error is not None:
            raise run.error
        return run

    async def count_tokens(self, request: Request, caller: Caller) -> int:
        """The size of the first model call's prompt: the provider's count, or an estimate."""
        self._admit(request)
        runtime = self.runtime
        plan = await runtime.plan(request.model)
        runtime.keys.check(caller, request.model, plan.route)
        unannounced = Run(request, caller, lambda *_: None)
        request, tools = await self._prepare(unannounced, plan, runtime)
        request.tools = [*request.tools, *(tools.listed.tools if tools.listed else ())]
        if plan.models and isinstance(model := plan.models[0], ProviderModel):
            return await model.count_tokens(request)
        return estimate_prompt(request)

    async def _prepare(self, run: Run, plan: Plan, runtime: Runtime) -> tuple[Request, ServerTools]:
        request = run.request
        if not plan.profile.client_tools:
            request = plan.without_client_tools(request)
        tools = ServerTools(run, plan, runtime, self.state, lambda: self.runtime)
        prompt = await tools.prepare(request)
        messages = await continuations.restore(
            self.state.values, run, request.messages, has_server_tools=tools.listed is not None
        )
        request = plan.shape(request, messages, prompt)
        check_tools(request, tools.listed)
        return request, tools

    async def _do(
        self,
        run: Run,
        plan: Plan,
        runtime: Runtime,
        runner: Runner,
        write: Write,
        meter: Meter | None,
    ) -> None:
        request, tools = await self._prepare(run, plan, runtime)
        ttl = runtime.setup.settings.continuation_ttl
        remember = partial(continuations.store, self.state.values, run, ttl)
        executor = None
        if tools.listed:
            resends = ResendGuard(self.state.values, run)
            await resends.admit()
            executor = tools.executor(resends.before_tool)
        context = RunContext(run, write, plan.models, plan.limits, remember, executor, meter)
        if plan.profile.status_updates and request.stream:
            async with status_updates(run, write) as context.write:
                await runner.run(request, context)
        else:
            await runner.run(request, context)

    def _admit(self, request: Request) -> None:
        if request.hints.via and self._transport.mark in request.hints.via:
            raise InvalidRequest(
                "This request has already passed through this gateway: a provider's base URL "
                "leads back to it.",
                code="request_loop",
            )
        limit = self.runtime.setup.settings.max_concurrent_runs
        if self.is_draining or len(self.active) >= limit:
            why = "is shutting down" if self.is_draining else f"is at its limit of {limit} runs"
            raise Unavailable(
                f"The server {why}. Try again shortly.",
                code="server_overloaded",
                retry_after=1,
            )

    def _settle(self, run: Run, failure: BaseException | None, runtime: Runtime) -> None:
        self.runtimes.release(runtime)
        lifecycle.end(run, None if failure is None else lifecycle.as_error(failure))
        self.metrics.finish(run)
        self.state.history.add(run)
        for observe in self.observers:
            observe(run)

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
        loaded = await asyncio.to_thread(load_setup, self.inputs, stamps.add)
        self.state = state = await open_state(loaded.snapshot.setup)
        stack.push_async_callback(state.aclose)
        stack.push_async_callback(self._transport.aclose)
        services = Services(state, self._transport, McpPool(), LoginProbe())
        stack.push_async_callback(services.mcp.aclose)
        await stack.enter_async_context(tracing(loaded.snapshot.setup, self.observers))
        stack.push_async_callback(self.drain, 0)
        self._transport.mark = f"agentpier-{state.deployment_id}"
        self.key_limits = KeyLimits(state)
        self.bus.connect(state.relay)
        state.cancels.listen(self.active.cancel)
        state.history.listen(lambda: self.active)
        self.runtimes = Supervisor(self.inputs, services, self.bus, self._on_swap)
        await self.runtimes.start(loaded, stamps)

    def _on_contribution(self) -> None:
        if self.is_started and self._life is not None:
            self._life.get_loop().call_soon_threadsafe(self.runtimes.invalidate)

    def _on_swap(self, previous: Runtime, current: Runtime) -> None:
        self.state.history.configure(current.setup.config.history)
        revoked = previous.keys.revoked_in(current.keys)
        self.active.abort_where(lambda run: run.caller.name in revoked, "The key was revoked.", 401)
