"""Makes an engine, or a runner around one, from arguments."""

import asyncio
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, Unpack

from agentpier.config.schema import Config
from agentpier.config.settings import Settings
from agentpier.config.setup import Setup, Sources
from agentpier.core.context import Runner
from agentpier.core.errors import InvalidArgument
from agentpier.core.messages import Json
from agentpier.core.models import Model
from agentpier.library.agent import Agent
from agentpier.library.arguments import (
    Arguments,
    Function,
    cause_of,
    checked,
    checked_model,
    checked_runner,
)
from agentpier.library.planning import toolset_of
from agentpier.library.routing import destination
from agentpier.providers.helper_process import HelperProcess
from agentpier.routing.route import Route
from agentpier.runs.engine import Engine
from agentpier.runtime.discovery import LoginProbe, look_for_ollama_once
from agentpier.runtime.loading import BuildInputs, first_snapshot
from agentpier.telemetry.bus import EventBus
from agentpier.telemetry.logs import Log
from agentpier.tools.gates import GateFunction
from agentpier.tools.prompts import PromptSource

AnyPath = str | os.PathLike[str]


class Selection(NamedTuple):
    runner: Agent
    source: str
    reason: str


class Options(TypedDict, total=False):
    """What sets an engine up. Each wins over the variable or the config key of the same meaning."""

    runner: Runner | str | None
    model: Model | str | None
    provider: str | None
    model_id: str | None
    tier: str | None
    event_bus: EventBus | None
    verbose: bool
    fallback_to_mock: bool | None
    config: AnyPath | None
    data_dir: AnyPath | None
    workspace: AnyPath | None


def create_engine(**options: Unpack[Options]) -> Engine:
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        message = (
            f"There is no argument `{unknown[0]}` here. An app's profiles are in its config. Code "
            "adds tools, gates and prompts through `app.state.engine.contributions`."
        )
        raise InvalidArgument(message, param=unknown[0])
    runner, model = checked_runner(options.get("runner")), checked_model(options.get("model"))
    given = {key: value for key, value in options.items() if key in Settings.model_fields}
    given |= {"runner": runner if isinstance(runner, str) else None, "model": None}
    settings = checked(Settings, {key: value for key, value in given.items() if value is not None})
    if chosen := _chosen_name(options):
        settings["model"] = chosen[1]
    engine = Engine(
        Sources(overrides=settings),
        runner=None if isinstance(runner, str) else runner,
        model=None if isinstance(model, str) else model,
        bus=options.get("event_bus"),
    )
    engine.transport.helper = HelperProcess()
    engine.inputs.workspace = checked(Config, {"workspace": options.get("workspace")})["workspace"]
    if options.get("verbose"):
        engine.observers.append(Log().add_run)
    return engine


def create_runner(
    *,
    model: Model | str | None = None,
    runner: Runner | str | None = None,
    provider: str | None = None,
    model_id: str | None = None,
    tier: str | None = None,
    fallback_to_mock: bool | None = None,
    system_prompt: PromptSource | Json | Iterable[PromptSource | Json] | None = None,
    tools: bool | str | Function | Iterable[str | Function | Json] = (),
    gates: GateFunction | Iterable[GateFunction] = (),
    fallbacks: str | Model | Iterable[str | Model] | None = None,
    workspace: AnyPath | None = None,
    config: AnyPath | None = None,
    data_dir: AnyPath | None = None,
    event_bus: EventBus | None = None,
    verbose: bool = False,
    **more: Any,
) -> Selection:
    """Climb the ladder, or raise an error that lists every way to get a provider.

    `more` are a profile's other keys, such as `max_turns` or `deny`, and a chat's fields, such as
    `temperature`. They apply to every run.
    """
    more |= {"system_prompt": system_prompt, "tools": tools, "gates": gates, "fallbacks": fallbacks}
    if more.get("base_url") or more.get("api_key"):  # Then it needs no key among the variables.
        more["provider"], provider = provider, None
    arguments = Arguments.read(more, [*Options.__optional_keys__])
    toolset_of(arguments.functions)
    options = Options(
        runner=runner, model=model, provider=provider, model_id=model_id, tier=tier, config=config,
        fallback_to_mock=fallback_to_mock, data_dir=data_dir, workspace=workspace,
        event_bus=event_bus, verbose=verbose,
    )  # fmt: skip
    engine = create_engine(**options)
    if chosen := _chosen_name(options):
        arguments = replace(arguments, cause=cause_of(f"the argument `{chosen[0]}`", chosen[1]))
    setup = engine.inputs.sources.read()
    # In a thread with a loop of its own, because the caller may or may not be inside one.
    with ThreadPoolExecutor(1) as pool:
        route = pool.submit(asyncio.run, _route(setup, engine.inputs, arguments)).result()
    _keep_folder_clean(engine, setup)
    agent = Agent(engine, arguments, Log() if verbose else None)
    agent.announce(route)
    return Selection(agent, route.source, route.reason)


def _chosen_name(options: Mapping[str, object]) -> tuple[str, str] | None:
    """The argument that names the default model, and that name."""
    found = ((key, options.get(key)) for key in ("model", "model_id", "tier"))
    return next(((key, name) for key, name in found if name and isinstance(name, str)), None)


async def _route(setup: Setup, inputs: BuildInputs, arguments: Arguments) -> Route:
    where = destination(arguments, await look_for_ollama_once(first_snapshot(setup, inputs)))
    if "base_url" in where.keys or "api_key" in where.keys:
        return where.route()
    snapshot = await LoginProbe().look(where.snapshot, is_asked_for=False)
    return replace(where, snapshot=snapshot).route()


def _keep_folder_clean(engine: Engine, setup: Setup) -> None:
    """Unless a data folder was asked for or is there already, the state is temporary."""
    settings, sources = setup.settings, engine.inputs.sources
    if "data_dir" in settings.model_fields_set or settings.valkey_url or setup.data_dir.exists():
        return
    folder = tempfile.mkdtemp(prefix="agentpier-")
    weakref.finalize(engine, _remove, Path(folder), os.getpid())
    engine.inputs.sources = replace(sources, overrides={**sources.overrides, "data_dir": folder})


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child that ends must leave its parent's state alone.
        shutil.rmtree(folder, ignore_errors=True)
