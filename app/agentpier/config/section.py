"""What every section of the config is made of: its base class, and the kinds of value."""

import difflib
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    model_validator,
)


def lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _one_or_many(value: object) -> object:
    return value if isinstance(value, (list, tuple)) else [value]


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    base: Path = (info.context or {}).get("base", Path.cwd())
    try:
        return (base / path.expanduser()).absolute()
    except RuntimeError:
        raise ValueError(f"`{path.parts[0]}` is nobody's home folder; yours is `~/`") from None


def check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an address that starts with http:// or https://")
    return url


def _check_regex(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError("between double quotes `\\b` is a backspace; use single quotes")
    pattern = pattern.strip("\n")  # A block of YAML ends with one.
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def spelling(name: object) -> str:
    return re.sub(r"[-_\s]", "", str(name)).lower()


@cache
def _spellings(section: type[BaseModel]) -> dict[str, str]:
    return {spelling(name): name for name in section.model_fields}


AnyCase = BeforeValidator(lower_case)
OneOrMany = BeforeValidator(_one_or_many)
FilePath = Annotated[Path, AfterValidator(_resolve_path)]
HttpUrl = Annotated[str, AfterValidator(check_url)]
Regex = Annotated[str, StringConstraints(strip_whitespace=False), AfterValidator(_check_regex)]
Names = Annotated[tuple[str, ...], OneOrMany]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(gt=0)]
Usd = Annotated[float, Field(ge=0, allow_inf_nan=False)]
ProviderName = Annotated[str, AnyCase]
RunnerName = Annotated[Literal["agent", "claude-api", "claude-code", "mock"], AnyCase]
Tier = Annotated[Literal["opus", "sonnet", "haiku"], AnyCase]
WireName = Annotated[
    Literal["openai", "openai-responses", "anthropic", "google", "ollama", "litellm"], AnyCase
]


class Section(BaseModel):
    """Keys match in any case style, so `mcpServers` works. A key with no value is left out."""

    model_config = ConfigDict(
        frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        known = _spellings(cls)
        matched: dict[str, Any] = {}
        for key, value in data.items():
            name = known.get(spelling(key))
            if name is None:
                nearest = difflib.get_close_matches(str(key).lower(), cls.model_fields, 1, 0.5)
                hint = f"did you mean `{nearest[0]}`?" if nearest else None
                raise ValueError(
                    f"unknown key `{key}`; {hint or 'valid keys are ' + ', '.join(known.values())}"
                )
            if name in matched:
                raise ValueError(f"`{name}` is given twice")
            if value is not None:
                matched[name] = value
        return matched


def shorthand(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)
