"""The blocking half of a build: reads and checks everything that a runtime is made from."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from agentpier.config.profile import Profile
from agentpier.config.setup import Setup, Sources
from agentpier.core.addresses import is_loopback
from agentpier.core.context import Runner
from agentpier.core.errors import ConfigError, InvalidRequest
from agentpier.core.models import Model
from agentpier.formats.chat.client_schema import Tuning
from agentpier.formats.codec import validate
from agentpier.providers import catalogue
from agentpier.providers.configured import configured_providers, refuse_own_address
from agentpier.providers.vendors import VENDORS
from agentpier.routing import ladder
from agentpier.routing.resolver import AUTO, resolve
from agentpier.routing.route import CUSTOM, DEMO, MOCK, Route, Snapshot
from agentpier.runners.mock import MockRunner
from agentpier.runtime.key_store import has_stored_keys
from agentpier.runtime.keys import Keyring
from agentpier.tools.contributions import Contributions
from agentpier.tools.toolkit import Toolkit, source_files
from agentpier.tools.user_code import ModuleNames, UserCode

_DEMO_PROFILE = Profile(
    runner="mock", model=DEMO, tools=("clock.*",), description="A script, not a model."
)


@dataclass
class BuildInputs:
    """What stays the same from one build to the next."""

    sources: Sources
    contributions: Contributions
    runner: Runner | None = None
    model: Model | None = None
    listening: tuple[str, int] | None = None
    """Where the server listens, if there is one of our own."""
    active_model: str | None = None
    workspace: Path | None = None
    """In place of the config's."""
    default_route: Callable[[Snapshot], Route] = field(default=partial(resolve, AUTO))
    """Where a run goes that names no model. A library's arguments can change that."""
    module_names: ModuleNames = field(default_factory=ModuleNames)


@dataclass(frozen=True)
class LoadedSetup:
    snapshot: Snapshot
    toolkit: Toolkit
    keys: Keyring


def load_setup(
    inputs: BuildInputs,
    watch: Callable[[Iterable[Path]], None],
    previous: LoadedSetup | None = None,
) -> LoadedSetup:
    """`watch` hears of each file before it is read, so that no later edit goes unnoticed."""
    setup = inputs.sources.read(watch)
    watch(source_files(setup.config))
    snapshot = first_snapshot(setup, inputs)
    # The store is not open yet. Beyond loopback, a server stays closed whatever it then shows.
    is_closed = bool(previous and previous.keys.has_stored) or (
        _is_exposed(inputs, setup) and has_stored_keys(setup.data_dir)
    )
    keys = Keyring(snapshot.setup, may_be_open=not is_closed)
    if previous:
        _refuse_loss(previous, setup, keys)
    if inputs.listening:
        refuse_own_address(snapshot.providers, *inputs.listening)
        if keys.is_open and _is_exposed(inputs, setup):
            raise ConfigError(
                f"Listening on {inputs.listening[0]} without a key would let anyone use your "
                "providers and tools. Set AP_API_KEY, add `keys:` to the config, or say "
                "AP_ALLOW_ANONYMOUS=true."
            )
    for name, profile in setup.config.profiles.items():
        _check_profile(f"{setup.config_path}: profiles.{name}", profile, snapshot)
    catalogue.entries()
    setup, code = snapshot.setup, UserCode(inputs.module_names, watch)
    if inputs.workspace:
        config = setup.config.model_copy(update={"workspace": inputs.workspace})
        setup = dataclasses.replace(setup, config=config)
    toolkit = Toolkit(setup, inputs.contributions, previous.toolkit if previous else None, code)
    return LoadedSetup(snapshot, toolkit, keys)


def with_demo(setup: Setup) -> Setup:
    if not setup.settings.demo:
        return setup
    profiles = {DEMO: _DEMO_PROFILE} | setup.config.profiles
    return dataclasses.replace(setup, config=setup.config.model_copy(update={"profiles": profiles}))


def first_snapshot(setup: Setup, inputs: BuildInputs) -> Snapshot:
    """All that routing needs, but for what has to be discovered."""
    setup = with_demo(setup)
    runner, model = inputs.runner, inputs.model
    snapshot = Snapshot(
        setup,
        configured_providers(setup),
        active_model=inputs.active_model,
        runner_object=MOCK if isinstance(runner, MockRunner) else CUSTOM if runner else None,
        model=model,
    )
    if not snapshot.runner:
        ladder.provider_rung(snapshot)  # An AP_PROVIDER that cannot be used is an error now.
    return snapshot


def _refuse_loss(previous: LoadedSetup, after: Setup, keys: Keyring) -> None:
    before = previous.snapshot.setup
    # Some editors empty or remove a file while they save it. No other file may take its place.
    path, is_meant = before.config_path, after.settings.config != before.settings.config
    if path and not before.is_blank and (after.is_blank or not (is_meant or path.is_file())):
        raise ConfigError(
            f"{path} is empty or gone. To do without its settings, restart, or write `{{}}` in it."
        )
    if keys.is_open and not previous.keys.is_open:
        raise ConfigError(
            "No key is left, and a reload never opens a server that had keys. Set AP_API_KEY or "
            "add `keys:` to the config. To serve without a key, restart."
        )


def _is_exposed(inputs: BuildInputs, setup: Setup) -> bool:
    """Whether strangers could reach the server, and the operator has not said that they may."""
    if inputs.listening is None or setup.settings.allow_anonymous:
        return False
    return not is_loopback(inputs.listening[0])


def _check_profile(at: str, profile: Profile, snapshot: Snapshot) -> None:
    if profile.provider and profile.provider not in (*VENDORS, *snapshot.providers):
        raise ConfigError(f"{at}.provider: {ladder.why_absent(profile.provider, snapshot)}")
    try:
        validate(profile.params, Tuning, "params")
    except InvalidRequest as error:
        raise ConfigError(f"{at}: {error}") from error
