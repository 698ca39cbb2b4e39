"""The models that a caller can name. Providers are asked in the background."""

import asyncio
import math
import re
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

from agentpier.core.errors import AgentpierError
from agentpier.core.messages import Json
from agentpier.core.request import Caller
from agentpier.formats.codec import present
from agentpier.providers import catalogue
from agentpier.providers.configured import GATEWAY_NAME, own_endpoint
from agentpier.providers.provider import Provider
from agentpier.providers.vendors import TIERS
from agentpier.routing import families
from agentpier.routing.resolver import AUTO, NO_TOOLS, resolve
from agentpier.routing.route import Route, Snapshot
from agentpier.runtime.runtime import Runtime

REFRESH_SECONDS = 300
_ASK_SECONDS = 10
_FIRST_ANSWER_SECONDS = 0.15
"""The one wait: long enough for a server nearby, so that the very first list has its models."""
_NOT_FOR_CHAT = re.compile(
    r"embed|rerank|moderation|whisper|transcribe|dall-e|gpt-image|minilm|\b(bge|e5|gte|tts)\b",
    re.IGNORECASE,
)


class _Offered:
    def __init__(self) -> None:
        self.names: list[str] | None = None
        self.asked = -math.inf
        self.task: asyncio.Task[None] | None = None

    async def ask(self, provider: Provider) -> None:
        with suppress(AgentpierError, TimeoutError):
            self.names = await asyncio.wait_for(provider.list_models(), _ASK_SECONDS)


class ModelListing:
    def __init__(self) -> None:
        self._offered: WeakKeyDictionary[Provider, _Offered] = WeakKeyDictionary()

    async def entries(
        self, runtime: Runtime, caller: Caller, only_chat: bool = False
    ) -> list[Json]:
        own = set(map(own_endpoint, runtime.setup.config.profiles))
        # Behind a gateway every id goes there, whichever other keys are set.
        keys = {GATEWAY_NAME} & runtime.providers.keys() or runtime.providers.keys() - own
        providers = [provider for key, provider in runtime.providers.items() if key in keys]
        if first_asks := [task for provider in providers if (task := self._refresh(provider))]:
            await asyncio.wait(first_asks, timeout=_FIRST_ANSWER_SECONDS)
        return await asyncio.to_thread(self._describe_all, runtime, providers, caller, only_chat)

    def _refresh(self, provider: Provider) -> asyncio.Task[None] | None:
        is_first = provider not in self._offered
        offered = self._offered.setdefault(provider, _Offered())
        interval = (
            _ASK_SECONDS if offered.names is None or provider.spec.is_local else REFRESH_SECONDS
        )
        if time.monotonic() - offered.asked > interval:
            offered.asked = time.monotonic()
            offered.task = asyncio.create_task(offered.ask(provider))
        return offered.task if is_first else None

    def _describe_all(
        self, runtime: Runtime, hosts: list[Provider], caller: Caller, only_chat: bool
    ) -> list[Json]:
        snapshot, profiles = runtime.snapshot, runtime.setup.config.profiles
        # Open WebUI ignores a task model that is not listed, and runs the tools for each title.
        plain = [name + NO_TOOLS for name, profile in profiles.items() if profile.tools]
        names = [*profiles, AUTO, *TIERS, *plain]
        for host in hosts:
            spec, models = host.spec, self._offered[host].names
            if models is None and spec.name == "ollama":
                models = sorted(snapshot.ollama_models or ())
            elif models is None:
                models = (
                    catalogue.live_models(spec.vendor.catalogue) if spec.vendor.catalogue else []
                )
            for model in models:
                is_own = not families.named_provider(model, snapshot)
                is_bare = is_own and families.family(model, snapshot) == spec.name
                names.append(
                    model if is_bare or spec.name == GATEWAY_NAME else f"{spec.name}/{model}"
                )
        entries = []
        for name in dict.fromkeys(names):
            with suppress(AgentpierError):
                route = resolve(name, snapshot)
                if runtime.keys.allows(caller, name, route) and (
                    not only_chat or _chats(route, snapshot)
                ):
                    entries.append(describe(name, route, runtime))
        return entries


def _chats(route: Route, snapshot: Snapshot) -> bool:
    """The catalogue knows. Of any other model, only its name gives a hint."""
    target = route.targets[0]
    spec = snapshot.providers.get(target.provider)
    facts = catalogue.describe(spec, target.model, snapshot.setup.config).facts if spec else {}
    if "mode" in facts:
        return facts["mode"] in ("chat", "responses")
    return not _NOT_FOR_CHAT.search(target.model)


def common_facts(route: Route, snapshot: Snapshot) -> Json:
    """What a client can count on, whichever deployment serves it."""
    described = [
        catalogue.describe(spec, target.model, snapshot.setup.config).facts
        for target in route.deployments
        if (spec := snapshot.providers.get(target.provider))
    ]
    return {
        name: min((facts[name] for facts in described if facts.get(name) is not None), default=None)
        for name in ("max_input_tokens", "max_output_tokens", "supports_vision")
    }


def describe(name: str, route: Route, runtime: Runtime) -> Json:
    config, target = runtime.setup.config, route.targets[0]
    facts = common_facts(route, runtime.snapshot)
    return present(
        id=name,
        object="model",
        created=0,
        owned_by="agentpier" if route.profile else target.provider,
        context_length=facts.get("max_input_tokens"),
        description=config.profiles[route.profile].description if route.profile else None,
    )
