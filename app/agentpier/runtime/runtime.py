"""One immutable build of the gateway. A run keeps the runtime that it began with."""

import asyncio
import copy
import dataclasses
import logging
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from agentpier.config.mcp_server import McpServerConfig
from agentpier.config.profile import Profile
from agentpier.core.context import Runner
from agentpier.core.errors import (
    ModelNotFound,
    NoProviders,
    ProviderNotConfigured,
    ToolsetUnavailable,
)
from agentpier.core.models import Model
from agentpier.core.request import PARAMS, Tool
from agentpier.core.threads import imported
from agentpier.formats.chat.client_request import params_of
from agentpier.providers import catalogue
from agentpier.providers.balanced import Balanced
from agentpier.providers.configured import own_endpoint
from agentpier.providers.provider import Provider, ProviderModel
from agentpier.providers.transport import Transport
from agentpier.routing import ladder
from agentpier.routing.resolver import NO_TOOLS, resolve
from agentpier.routing.route import CLAUDE_RUNNERS, CUSTOM, DEMO, MOCK, Route, Snapshot, Target
from agentpier.routing.tool_route import tool_route
from agentpier.runners.agent import AgentRunner
from agentpier.runners.claude.login import login_provider
from agentpier.runners.claude.slots import Slots
from agentpier.runners.mock import demo_mock, stock_mock
from agentpier.runtime.discovery import LoginProbe, look_for_ollama
from agentpier.runtime.loading import BuildInputs, LoadedSetup
from agentpier.runtime.plan import Plan
from agentpier.state.interface import State
from agentpier.tools.claude import CLAUDE_CODE, READING
from agentpier.tools.mcp.pool import McpPool
from agentpier.tools.rules import idle_rules
from agentpier.tools.toolkit import ProfileTools

log = logging.getLogger(__name__)

UNRESOLVED = (ModelNotFound, NoProviders, ProviderNotConfigured)
_MAX_PLANS = 1024
_DISCOVERY_INTERVAL = 1.0
_NO_PROFILE = Profile()


@dataclass(frozen=True)
class Services:
    """What lives as long as the process, and every runtime shares."""

    state: State
    transport: Transport
    mcp: McpPool
    login: LoginProbe
    claude_slots: Slots = field(default_factory=Slots)


class Runtime:
    def __init__(
        self,
        loaded: LoadedSetup,
        inputs: BuildInputs,
        services: Services,
        previous: "Runtime | None",
    ) -> None:
        self.snapshot = loaded.snapshot
        self.setup = loaded.snapshot.setup
        self.toolkit = loaded.toolkit
        self.keys = loaded.keys
        self.leases = 0
        self._inputs = inputs
        self._services = services
        self._plans: dict[str, Plan] = {}
        self._tool_plans: dict[str, Plan] = {}
        self._discovered = -math.inf
        self._discovering = asyncio.Lock()
        self._reviewed: dict[str, Sequence[Tool] | None] = {}
        self._reviewing = asyncio.Lock()
        self._warnings: list[str] = []

        earlier = previous.providers if previous else {}
        self.providers: dict[str, Provider] = self._providers(earlier)
        if previous and earlier.get("ollama") is self.providers.get("ollama"):
            self.snapshot = self.snapshot.with_ollama(previous.snapshot.ollama_models)
            self._discovered = time.monotonic()
        self.mcp_servers = {
            name: services.mcp.acquire(name, _marked(config, services), self.setup.environment)
            for name, config in self.toolkit.mcp_servers.items()
        }
        self.toolkit.toolsets |= self.mcp_servers

    def view(self, snapshot: Snapshot, runner: Runner | None) -> "Runtime":
        """For planning a library's run, whose arguments may bring a model, address or runner."""
        view = copy.copy(self)
        view.snapshot, view.setup, view._plans = snapshot, snapshot.setup, {}
        view.providers = view._providers(self.providers)
        view._inputs = dataclasses.replace(self._inputs, runner=runner or self._inputs.runner)
        return view

    def _providers(self, earlier: Mapping[str, Provider]) -> dict[str, Provider]:
        """An unchanged provider is kept, and with it what is known of its health."""
        return {
            key: earlier[key]
            if key in earlier and earlier[key].spec == spec
            else Provider(spec, self._services.transport)
            for key, spec in self.snapshot.providers.items()
        }

    async def aclose(self) -> None:
        await asyncio.gather(*map(self._services.mcp.release, self.mcp_servers.values()))

    async def discover(self, *, wants_login: bool = False) -> None:
        async with self._discovering:
            snapshot = self.snapshot
            if time.monotonic() - self._discovered > _DISCOVERY_INTERVAL:
                snapshot = await look_for_ollama(snapshot, self.providers.get("ollama"))
                self._discovered = time.monotonic()
            if not self.keys.has_stored:
                snapshot = await self._services.login.look(snapshot, is_asked_for=wants_login)
            self.see(snapshot)

    def see(self, snapshot: Snapshot) -> None:
        # A subscription is its owner's: it is not offered on a server that others can use.
        if snapshot.has_claude_login and self.keys.has_stored:
            snapshot = dataclasses.replace(snapshot, has_claude_login=False)
        if snapshot is not self.snapshot and snapshot != self.snapshot:
            self.snapshot = snapshot
            self._plans.clear()

    async def review(self) -> list[str]:
        """The patterns that reach none of today's tools. Each is logged when it is first found."""
        async with self._reviewing:
            listings = dict.fromkeys(self.toolkit.toolsets) | self._reviewed
            for name, toolset in self.toolkit.toolsets.items():
                # Asking a server that is down would cut its backoff short.
                server = self.mcp_servers.get(name)
                if server is None or server.status()["status"] == "ready":
                    with suppress(ToolsetUnavailable):
                        listings[name] = await toolset.list_tools()
            if listings != self._reviewed:
                idle = idle_rules(self.setup.config.profiles, listings)
                found = [problem for _, problem in await asyncio.to_thread(list, idle)]
                for problem in sorted({*found} - {*self._warnings}):
                    log.warning("%s", problem)
                self._reviewed, self._warnings = listings, found
            return self._warnings

    async def route(self, name: str) -> Route:
        try:
            return resolve(name, self.snapshot)
        except UNRESOLVED as error:
            # The model may have been pulled, or Ollama started, since we last looked.
            await self.discover(wants_login=isinstance(error, ProviderNotConfigured))
        return resolve(name, self.snapshot)

    async def plan(self, name: str) -> Plan:
        if (plan := self._plans.get(name)) is None:
            plan = await self.make_plan(await self.route(name))
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            self._plans[name] = plan
        return plan

    async def tool_plan(self, name: str) -> Plan:
        """A profile's plan for a caller that only uses its tools, and so needs no provider."""
        if (plan := self._tool_plans.get(name)) is None:
            plan = await self.make_plan(tool_route(name, self.snapshot))
            plan = self._tool_plans[name] = dataclasses.replace(plan, prompt=[])
        return plan

    def is_profile(self, name: str) -> bool:
        return not self.setup.config.profiles.keys().isdisjoint({name, name.removesuffix(NO_TOOLS)})

    def profile_of(self, route: Route) -> Profile:
        if route.profile:
            return self.setup.config.profiles[route.profile]
        return self.toolkit.default_profile if route.route == "default" else _NO_PROFILE

    async def make_plan(self, route: Route, profile: Profile | None = None) -> Plan:
        toolkit, profile = self.toolkit, profile or self.profile_of(route)
        is_agent = route.profile is not None or route.route == "default"
        if route.runner == CLAUDE_CODE and not (route.profile and profile.tools):
            profile = profile.model_copy(update={"tools": (*profile.tools, *READING)})
        has_tools = profile.tools and route.server_tools
        known = PARAMS | {"max_completion_tokens"}
        runner, models = await self._runner(route)
        return Plan(
            route=route,
            runner=runner,
            models=models,
            profile=profile,
            params=params_of(profile.params),
            options={name: value for name, value in profile.params.items() if name not in known},
            prompt=toolkit.prompt(route.profile) if is_agent else [],
            tools=ProfileTools(toolkit, profile, route.runner) if has_tools else None,
        )

    async def _runner(self, route: Route) -> tuple[Runner, list[Model]]:
        """The runner, and the models that it is given. The mock and a custom one bring theirs."""
        if route.runner in CLAUDE_RUNNERS:
            return await self._claude_runner(route)
        if route.runner == MOCK and route.targets[0].model == DEMO and self.setup.settings.demo:
            return demo_mock(), []
        if self._inputs.runner and route.runner == self.snapshot.runner_object:
            return self._inputs.runner, [self.snapshot.model] if self.snapshot.model else []
        if route.runner == MOCK:
            return stock_mock(), []
        return AgentRunner(), [self._model(target) for target in route.targets]

    async def _claude_runner(self, route: Route) -> tuple[Runner, list[Model]]:
        services, providers = self._services, self.providers
        keyed = providers.get(own_endpoint(route.profile or "")) or providers.get("anthropic")
        if not (keyed or self.snapshot.has_claude_login):
            await self.discover(wants_login=True)
        if not (keyed or self.snapshot.has_claude_login):
            raise ProviderNotConfigured(
                f"The `{route.runner}` runner needs a key or a Claude login, but "
                f"{ladder.why_absent('anthropic', self.snapshot)} A login, or "
                "CLAUDE_CODE_OAUTH_TOKEN, counts only on loopback, without `keys:` or stored keys."
            )
        provider = keyed or Provider(login_provider(self.setup), services.transport)
        kind = await imported("agentpier.runners.claude.runner:ClaudeRunner")
        runner: Runner = kind(
            uses_login=not keyed,
            workspace_of=self.toolkit.workspace_of if route.runner == CLAUDE_CODE else None,
            setup=self.setup,
            keys=self.keys.limits,
            slots=services.claude_slots,
            mark=services.transport.mark,
        )
        return runner, [
            self._model(replace(target, wire=CLAUDE_CODE), provider)
            if target.provider == "anthropic"
            else self._model(target)
            for target in route.targets
        ]

    def _model(self, target: Target, provider: Provider | None = None) -> Model:
        own = self.snapshot.fallback_objects.get(target.model, self.snapshot.model)
        if target.provider == CUSTOM and own:
            return own
        provider = provider or self.providers[target.provider]
        info = catalogue.describe(provider.spec, target.model, self.setup.config)
        return Balanced.of(ProviderModel(provider, info, target.wire))


def _marked(config: McpServerConfig, services: Services) -> McpServerConfig:
    """`Via` lets our own `/mcp` see that a server's address leads back to this gateway."""
    headers = {"via": f"1.1 {services.transport.mark}", **config.headers}
    return config.model_copy(update={"headers": headers}) if config.url else config
