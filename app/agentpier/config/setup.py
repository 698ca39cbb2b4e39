"""Everything that an operator has said, read in one go."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agentpier.config.environment import Environment
from agentpier.config.file import DEFAULT_PATHS, find_config, read_config
from agentpier.config.schema import Config
from agentpier.config.settings import PREFIX, Settings


@dataclass(frozen=True)
class Setup:
    environment: Environment
    settings: Settings
    config: Config
    directory: Path
    config_path: Path | None = None
    is_blank: bool = False
    """The config file is missing, or holds nothing."""
    arguments: frozenset[str] = frozenset()
    """The settings that came from flags or arguments."""

    def origin(self, setting: str) -> str:
        """What a message should call a setting."""
        return (
            f"the argument `{setting}`" if setting in self.arguments else PREFIX + setting.upper()
        )

    @property
    def data_dir(self) -> Path:
        return self.directory / self.settings.data_dir.expanduser()

    @property
    def files(self) -> list[Path]:
        """The files that this came from, or would come from if they existed."""
        return [*_usual_files(self.directory), *filter(None, [self.config_path])]


@dataclass(frozen=True)
class Sources:
    """Where a `Setup` comes from. Each rebuild of the runtime reads it again."""

    directory: Path = field(default_factory=Path.cwd)
    variables: Mapping[str, str] | None = None
    """In place of the process's environment."""
    overrides: Mapping[str, object] = field(default_factory=dict)
    """Settings from flags or arguments, which win over variables."""

    def read(self, watch: Callable[[Iterable[Path]], None] = lambda _: None) -> Setup:
        """`watch` hears of each file that matters, before it is read."""
        watch(_usual_files(self.directory))
        environment = Environment(self.variables, self.directory / ".env")
        settings = Settings.read(environment, **self.overrides)
        path = find_config(settings.config, self.directory)
        watch([path] if path else [])
        config = read_config(path, environment) if path else None
        given = frozenset(name for name, value in self.overrides.items() if value is not None)
        return Setup(
            environment, settings, config or Config(), self.directory, path, not config, given
        )


def _usual_files(directory: Path) -> list[Path]:
    return [directory / path for path in (".env", *DEFAULT_PATHS)]
