"""The runtime's state in plain data, for `/runtime`, `/resolve` and the command line."""

import asyncio
from typing import NamedTuple

from agentpier.core.errors import AgentpierError
from agentpier.core.messages import Json
from agentpier.formats.codec import present
from agentpier.routing.resolver import AUTO, default_name
from agentpier.routing.route import Route, Snapshot
from agentpier.runs.engine import Engine
from agentpier.runtime.plan import Plan
from agentpier.runtime.runtime import Runtime

_TOOLS_SECONDS = 0.2


class PlanReport(NamedTuple):
    fields: Json
    is_connecting: bool = False
    """The `error` among the fields is only that a toolset has not answered yet."""


def explain(asked: str, route: Route, snapshot: Snapshot) -> Json:
    providers = snapshot.providers
    targets = [
        {
            "provider": providers[t.provider].name if t.provider in providers else t.provider,
            "model": t.model,
        }
        for t in route.targets
    ]
    weighted = zip(targets, route.weights, strict=False)
    return targets[0] | present(
        requested=asked,
        profile=route.profile,
        route=route.route,
        runner=route.runner,
        runner_source=route.source,
        reason=route.reason,
        deployments=[target | {"weight": weight} for target, weight in weighted] or None,
        fallbacks=targets[len(route.deployments) :],
    )


async def report(engine: Engine) -> Json:
    runtime, supervisor = engine.runtime, engine.runtimes
    setup = runtime.setup
    default, *described = await _models([AUTO, *setup.config.profiles], runtime)
    return present(
        status=supervisor.status,
        error=supervisor.error,
        warnings=[*await runtime.review(), *runtime.keys.clashes()] or None,
        active_model=default_name(runtime.snapshot),
        default=default,
        builds=supervisor.builds,
        directory=str(setup.directory),
        config=setup.config_path and str(setup.config_path),
        runs_in_flight=len(engine.active),
        store=present(
            kind="valkey" if engine.state.relay else "sqlite", problem=engine.state.problem
        ),
        providers=[
            {"name": host.spec.name, "wire": host.spec.wire, "endpoints": host.balancer.health()}
            for key, host in runtime.providers.items()
            if not runtime.snapshot.is_undiscovered(key)
        ],
        mcp_servers=[{"name": n, **server.status()} for n, server in runtime.mcp_servers.items()],
        profiles=described,
    )


async def _models(names: list[str], runtime: Runtime) -> list[Json]:
    """They wait for their toolsets together, but only one is planned in each turn of the loop."""
    tasks = []
    async with asyncio.TaskGroup() as group:
        for name in names:
            tasks.append(group.create_task(_model(name, runtime)))
            await asyncio.sleep(0)
    return [task.result() for task in tasks]


async def _model(name: str, runtime: Runtime) -> Json:
    try:
        return (await describe_plan(name, await runtime.plan(name), runtime.snapshot)).fields
    except AgentpierError as error:
        return {"requested": name, "error": error.message}


async def describe_plan(name: str, plan: Plan, snapshot: Snapshot) -> PlanReport:
    described: Json = explain(name, plan.route, snapshot) | {"tools": []}
    try:
        if plan.tools:
            tool_list = await asyncio.wait_for(plan.tools.tool_list(), _TOOLS_SECONDS)
            described["tools"] = [
                present(
                    name=shown,
                    tool=item.name,
                    description=item.tool.description,
                    denied=not item.is_listed,
                    needs_approval=item.is_under(plan.profile.approve),
                )
                for shown, item in tool_list.items.items()
            ]
    except AgentpierError as error:
        described["error"] = error.message
    except TimeoutError:
        described["error"] = "A toolset is still connecting."
        return PlanReport(described, is_connecting=True)
    return PlanReport(described)
