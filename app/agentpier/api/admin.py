"""For operators: metrics, routes and the runtime."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response
from msgspec import Meta, Struct
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from agentpier.api.dependencies import (
    AdminCall,
    AnyCall,
    ScraperCall,
    documented_body,
    json_response,
)
from agentpier.core.errors import ConfigError
from agentpier.formats.codec import validate
from agentpier.routing.resolver import AUTO
from agentpier.runs.engine import Engine
from agentpier.runs.report import explain, report

router = APIRouter(tags=["operations"])


class ActiveModel(Struct, forbid_unknown_fields=True):
    """`null` goes back to the configured default."""

    model: Annotated[str, Meta(min_length=1, max_length=256)] | None


@router.get("/metrics", response_class=Response)
async def metrics(call: ScraperCall) -> Response:
    """Prometheus metrics."""
    of_all_workers = await call.engine.parent.ask("metrics", {})
    own = call.engine.metrics.registry
    text = of_all_workers[0] if of_all_workers else await asyncio.to_thread(generate_latest, own)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/resolve")
async def resolve(call: AnyCall, model: Annotated[str, Query(max_length=256)] = AUTO) -> Response:
    """Where a model name goes, and why."""
    runtime, model = call.engine.runtime, model or AUTO
    route = await runtime.route(model)
    runtime.keys.check(call.caller, model, route)
    return json_response(explain(model, route, runtime.snapshot))


@router.get("/runtime")
async def runtime(call: AdminCall) -> Response:
    """The state of the runtime, its providers, MCP servers and profiles."""
    return json_response(await report(call.engine))


@router.get("/runtime/health")
async def health(call: AdminCall) -> Response:
    """What is wrong on any replica, and since when. It asks providers for their lists of models."""
    return json_response(await call.engine.health.report())


@router.post("/runtime/rebuild")
async def rebuild(call: AdminCall) -> Response:
    """Read everything again. If that fails, the last good runtime keeps serving."""
    await call.engine.parent.ask("rebuild", {})
    return await _rebuilt(call.engine)


@router.put("/runtime/model", openapi_extra=documented_body(ActiveModel))
async def set_model(call: AdminCall) -> Response:
    """Change the model behind `auto`, on this server, until it restarts."""
    engine, model = call.engine, validate(await call.json(), ActiveModel).model
    if model is not None:
        await engine.runtime.route(model)
    previous, engine.inputs.active_model = engine.inputs.active_model, model
    try:
        response = await _rebuilt(engine, is_strict=False)
    except ConfigError:
        engine.inputs.active_model = previous
        raise
    await engine.parent.ask("rebuild", {"model": model})
    return response


async def _rebuilt(engine: Engine, *, is_strict: bool = True) -> Response:
    """A broken skill or tool file is an error to report, though the rest has been applied."""
    await engine.rebuild()
    if engine.runtimes.has_failed or (is_strict and engine.runtimes.status == "error"):
        raise ConfigError(engine.runtimes.error or "The rebuild failed.", status=422)
    return json_response(await report(engine))
