"""What routing knows, and what it decides."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from msgspec import Struct

from agentpier.config.setup import Setup
from agentpier.core.models import Model
from agentpier.providers.spec import ProviderSpec

MOCK = "mock"
CUSTOM = "custom"
"""The runner, or the provider of the model, that was passed in as an object."""
CLAUDE_RUNNERS = ("claude-api", "claude-code")
DEMO = "demo"


@dataclass(frozen=True)
class Snapshot:
    setup: Setup
    providers: Mapping[str, ProviderSpec]
    ollama_models: frozenset[str] | None = None
    """What Ollama held when it last answered; None until it has."""
    has_claude_login: bool = False
    active_model: str | None = None
    """The model behind `auto`, if it was changed while running."""
    runner_object: str | None = None
    """`mock` or `custom`, if a runner was passed in."""
    model: Model | None = None
    """A model that was passed in."""
    fallback_objects: Mapping[str, Model] = field(default_factory=dict)
    """Fallbacks that were passed in, by the names that stand for them in a profile."""

    @property
    def model_object(self) -> str | None:
        return self.model.info.name if self.model else None

    def with_ollama(self, models: frozenset[str] | None) -> "Snapshot":
        return replace(self, ollama_models=models)

    @property
    def runner(self) -> str | None:
        return self.runner_object or self.setup.settings.runner

    def is_undiscovered(self, provider: str) -> bool:
        """Whether it is a provider that is only looked for, and has not been found."""
        return provider == "ollama" and not self.has_ollama

    @property
    def has_ollama(self) -> bool:
        return self.is_ollama_configured or self.ollama_models is not None

    @property
    def is_ollama_configured(self) -> bool:
        return "ollama" in self.setup.config.providers or "OLLAMA_HOST" in self.setup.environment


class Target(Struct, frozen=True, omit_defaults=True):
    provider: str
    model: str
    wire: str | None = None

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"


class Route(Struct, frozen=True, kw_only=True):
    name: str
    """The profile or model that was meant, once `auto` and tiers are resolved."""
    targets: tuple[Target, ...]
    """The model or its deployments, then the fallbacks."""
    source: str
    reason: str
    route: str = "default"
    runner: str = "agent"
    profile: str | None = None
    server_tools: bool = True
    weights: tuple[float, ...] = ()
    """One for each deployment, where a profile has `models`."""
    skips: frozenset[str] = frozenset()
    """`models` or `fallbacks`, if one of those could not be resolved. `reason` says which."""

    @property
    def deployments(self) -> tuple[Target, ...]:
        return self.targets[: len(self.weights) or 1]
