"""Finds what is wrong on every replica. Nothing is checked unless somebody asks."""

import asyncio
import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct, convert

from agentpier.core.errors import (
    AgentpierError,
    ConfigError,
    ModelNotFound,
    NoProviders,
    StateUnavailable,
    ToolsetUnavailable,
    Unavailable,
)
from agentpier.core.messages import Json
from agentpier.providers.balancer import Breaker
from agentpier.providers.checks import EndpointCheck
from agentpier.providers.faults import UNREACHABLE, Fault
from agentpier.routing.model_check import mismatch
from agentpier.routing.preflight import declared
from agentpier.routing.resolver import AUTO, resolve
from agentpier.routing.route import Route, Snapshot
from agentpier.runs.problems import HealthReport, Problem, report_of
from agentpier.state.interface import RunQuery

if TYPE_CHECKING:
    from agentpier.runs.engine import Engine

_CHECK_WAIT_SECONDS = 0.5
"""A slower check shows in a later report, since other replicas wait only so long."""
_LATEST_SUCCESSES = 200


class _Findings(Struct):
    replica: str
    problems: list[Problem]
    answering: list[str]


class Health:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._checks: dict[Breaker, EndpointCheck] = {}
        self._served: dict[tuple[str, str], float] = {}
        """When a run on any replica last began that a provider's model then answered.

        Under the model "" is the provider's latest.
        """
        self._first_seen: dict[tuple[str, str, str], float] = {}
        self._silent_since: float | None = None
        if engine.inputs.listening:  # A command that shares the store is no replica.
            engine.state.peers.answerers["health"] = self._own_findings

    async def report(self) -> HealthReport:
        own, (others, silent) = await asyncio.gather(self._own_findings({}), self._ask_others())
        everyone = [own, *others]
        for findings in everyone if others else ():
            for problem in findings.problems:
                problem.replicas = [findings.replica]
        problems = [problem for findings in everyone for problem in findings.problems]
        if silent and self._silent_since:  # One late answer may only be a first, slow check.
            problems.append(_silence(silent, self._silent_since))
        self._silent_since = (self._silent_since or time.time()) if silent else None
        answering = [name for findings in everyone for name in findings.answering]
        return report_of(problems, answering, len(everyone) + silent)

    async def aclose(self) -> None:
        self._engine.state.peers.answerers.pop("health", None)
        if tasks := [c.task for c in self._checks.values() if c.task and c.task.cancel()]:
            await asyncio.wait(tasks)

    async def _ask_others(self) -> tuple[list[_Findings], int]:
        """Their findings, and how many gave none in time."""
        peers = self._engine.state.peers
        with suppress(StateUnavailable):  # That is among this replica's own findings.
            return convert(await peers.ask("health", {}), list[_Findings]), peers.silent
        return [], 0

    async def _own_findings(self, question: Json) -> _Findings:
        snapshot, checks = await self._check()
        routes, problems = await asyncio.to_thread(_routes, snapshot)
        problems += await asyncio.to_thread(list, self._mismatches(routes, snapshot, checks))
        problems += [*self._of_providers(routes, checks), *self._of_servers(), *self._of_gateway()]
        now, seen = time.time(), self._first_seen
        for problem in problems:
            problem.since = problem.since or seen.get(problem.subject, now)
        self._first_seen = {problem.subject: problem.since for problem in problems}
        answering = [check.provider.spec.name for _, check in checks if check.has_answered]
        answering += [provider for provider, model in self._served if not model]
        port = (self._engine.inputs.listening or ("", 0))[1]
        return _Findings(f"{socket.gethostname()}:{port} ({os.getpid()})", problems, answering)

    async def _check(self) -> tuple[Snapshot, list[tuple[str, EndpointCheck]]]:
        """Each endpoint's check comes with its provider's key."""
        runtime = self._engine.runtime
        checks = [
            (key, self._checks.get(breaker) or EndpointCheck(provider, breaker))
            for key, provider in runtime.providers.items()
            if not runtime.snapshot.is_undiscovered(key)
            for breaker in provider.balancer.breakers
        ]
        under_way = {breaker: check for breaker, check in self._checks.items() if check.task}
        self._checks = under_way | {check.breaker: check for _, check in checks}
        for _, check in checks:
            check.start_if_due()
        for server in runtime.mcp_servers.values():
            server.check()
        if tasks := [check.task for _, check in checks if check.task]:
            await asyncio.wait(tasks, timeout=_CHECK_WAIT_SECONDS)
        with suppress(StateUnavailable, TimeoutError):
            async with asyncio.timeout(_CHECK_WAIT_SECONDS):
                await self._read_successes()
        return runtime.snapshot, checks

    async def _read_successes(self) -> None:
        query = RunQuery(outcome="success", limit=_LATEST_SUCCESSES)
        for run in reversed(await self._engine.state.history.stored(query)):
            for model in (run.served_model or "", "") if run.provider else ():
                self._served.pop(served := (run.provider or "", model), None)
                self._served[served] = run.started
        while len(self._served) > 5 * _LATEST_SUCCESSES:
            del self._served[next(iter(self._served))]

    def _of_providers(
        self, routes: Mapping[str, Route], checks: list[tuple[str, EndpointCheck]]
    ) -> Iterator[Problem]:
        users: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for name, route in routes.items():
            for target in route.targets:
                users[target.provider].append((name, target.model))
        for key, check in checks:
            spec = check.provider.spec
            has_spare = any(c.has_answered and not c.breaker.faults for k, c in checks if k == key)
            for fault in self._faults(check, {model for _, model in users[key]}):
                which = f" (endpoint {check.breaker.id})" if len(spec.endpoints) > 1 else ""
                yield Problem(
                    kind="provider",
                    name=spec.name,
                    level="error" if fault.is_serious and not has_spare else "warning",
                    code=fault.code,
                    message=fault.message.removeprefix(f"{spec.name}: ") + which,
                    since=fault.since,
                    last=fault.last if fault.is_quiet else None,
                    models=[fault.model] if fault.model else [],
                    profiles=[name for name, model in users[key] if fault.model in ("", model)],
                )

    def _faults(self, check: EndpointCheck, declared_models: set[str]) -> Iterator[Fault]:
        """A later success on any replica counts for more than a check, or than an old failure."""
        spec = check.provider.spec
        for fault in check.breaker.faults.current(declared_models):
            is_mended = self._served.get((spec.name, fault.model), 0) > fault.last
            if not (is_mended and fault.is_quiet and len(spec.endpoints) == 1):
                yield fault
        if failed := check.fault:
            has_served = self._served.get((spec.name, ""), 0) > failed.since
            if failed.code == UNREACHABLE or not has_served or len(spec.endpoints) > 1:
                yield failed

    def _mismatches(
        self,
        routes: Mapping[str, Route],
        snapshot: Snapshot,
        checks: list[tuple[str, EndpointCheck]],
    ) -> Iterator[Problem]:
        offered: dict[str, list[str]] = {}
        for key, check in checks:
            if check.models is not None:
                offered.setdefault(key, []).extend(check.models)
        for name, route in routes.items():
            where = f"profiles.{route.profile}" if route.profile else "AP_MODEL"
            for target in route.targets:
                if not (found := mismatch(target, where, snapshot, offered)):
                    continue
                # Some servers answer to any name.
                served = (snapshot.providers[target.provider].name, target.model)
                if found.level == "error" or served not in self._served:
                    yield Problem(
                        kind="model",
                        name=target.model,
                        level=found.level if route.targets == (target,) else "warning",
                        code=ModelNotFound.code,
                        message=f"{found.message} {found.fix}",
                        profiles=[name],
                    )

    def _of_servers(self) -> Iterator[Problem]:
        for name, server in self._engine.runtime.mcp_servers.items():
            status = server.status()
            if since := status.get("down_since"):
                is_slight = server.config.optional or status["status"] == "ready"
                yield Problem(
                    kind="mcp_server",
                    name=name,
                    level="warning" if is_slight else "error",
                    code=ToolsetUnavailable.code,
                    message=status["error"],
                    since=since,
                )

    def _of_gateway(self) -> Iterator[Problem]:
        supervisor = self._engine.runtimes
        if problem := self._engine.state.problem:
            yield Problem(kind="store", level="error", code=StateUnavailable.code, message=problem)
        if supervisor.status in ("error", "no-providers"):
            code = ConfigError.code if supervisor.status == "error" else NoProviders.code
            yield Problem(kind="setup", level="error", code=code, message=supervisor.error or "")


def _routes(snapshot: Snapshot) -> tuple[dict[str, Route], list[Problem]]:
    """Of `auto` and the profiles. A profile with tools and no provider may be meant for `/mcp`."""
    routes, problems, profiles = {}, [], snapshot.setup.config.profiles
    for name in declared(snapshot):
        try:
            route = routes[name] = resolve(name, snapshot)
        except AgentpierError as error:
            is_spare = isinstance(error, NoProviders) and (name == AUTO or profiles[name].tools)
            problem = Problem(
                kind="model", name=name, level="error", code=error.code, message=error.message
            )
            problems += [] if is_spare else [problem]
            continue
        if route.skips and name != AUTO:
            message = f"Part of it is left out: {route.reason}."
            problems.append(
                Problem(
                    kind="model", name=name, level="warning", code=ConfigError.code, message=message
                )
            )
    return routes, problems


def _silence(count: int, since: float) -> Problem:
    who = "Another replica is" if count == 1 else f"{count} other replicas are"
    message = f"{who} connected to the store, but gave no answer: frozen, or overloaded."
    return Problem(
        kind="replica", level="error", code=Unavailable.code, message=message, since=since
    )
