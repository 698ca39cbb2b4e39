"""The `AP_*` variables."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from agentpier.config.environment import Environment
from agentpier.config.section import AnyCase, HttpUrl, RunnerName, Tier
from agentpier.core.errors import ConfigError

PREFIX = "AP_"
DATA_DIR = Path(".agentpier")


def _split_commas(value: object) -> object:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


CommaList = Annotated[list[str], BeforeValidator(_split_commas)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore")

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: int = Field(1, ge=1, le=256)
    public_url: HttpUrl | None = None
    config: Path | None = None
    data_dir: Path = DATA_DIR
    valkey_url: str | None = None

    api_key: str | None = None
    encryption_key: CommaList = Field(default_factory=list)
    allow_anonymous: bool = False
    allowed_hosts: CommaList = Field(default_factory=list)
    cors_origins: CommaList = Field(default_factory=list)

    runner: RunnerName | None = None
    provider: str | None = None
    model: str | None = None
    tier: Tier | None = None
    fallback_to_mock: bool = False
    demo: bool = False
    discover_ollama: bool = True
    discover_claude_login: bool = True

    gateway_base_url: HttpUrl | None = None
    gateway_model_prefix: str | None = None
    gateway_api_key: str | None = None
    gateway_basic_user: str | None = None
    gateway_basic_pass: str | None = None

    max_body_mb: float = Field(32, gt=0)
    max_in_flight_mb: float = Field(420, gt=0)
    body_timeout: float = Field(30, gt=0)
    max_concurrent_runs: int = Field(10_000, gt=0)
    max_detached_runs: int = Field(25_000, gt=0)
    ping_interval: float = Field(15, gt=0)
    drain_seconds: float = Field(25, ge=0)
    continuation_ttl: float = Field(24 * 3600, gt=0)
    response_ttl: float = Field(24 * 3600, gt=0)
    claude_max_children: int = Field(4, gt=0)
    claude_max_queue: int = Field(16, ge=0)

    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    log_format: Annotated[Literal["text", "json"], AnyCase] = "text"
    trace_content: bool = False
    no_prompt: bool = False

    @classmethod
    def read(cls, environment: Environment, **overrides: object) -> Self:
        variables = {name: environment.get(PREFIX + name) for name in cls.model_fields}
        given = (*variables.items(), *overrides.items())
        values: dict[str, Any] = {name: value for name, value in given if value is not None}
        try:
            return cls(**values)
        except ValidationError as error:
            problems = (
                (f"{PREFIX}{str(e['loc'][0]).upper()}: " if e["loc"] else "")
                + e["msg"].removeprefix("Value error, ")
                for e in error.errors()
            )
            raise ConfigError("\n".join(problems)) from None

    @field_validator("encryption_key")
    @classmethod
    def _check_length(cls, keys: list[str]) -> list[str]:
        if any(len(key) < 32 for key in keys):
            raise ValueError("use 32 characters or more, as from `openssl rand -hex 32`")
        return keys

    @field_validator("cors_origins")
    @classmethod
    def _check_origins(cls, origins: list[str]) -> list[str]:
        if not all("://" in origin and "*" not in origin for origin in origins):
            raise ValueError("name each origin in full, as in https://app.example.com")
        return [origin.lower().rstrip("/") for origin in origins]

    @field_validator("public_url")
    @classmethod
    def _check_public_url(cls, url: str | None) -> str | None:
        if url and set(url) & set("@?# "):
            raise ValueError("expected an address with no login, query, fragment or space")
        return url and url.rstrip("/").removesuffix("/v1")

    @model_validator(mode="after")
    def _check_gateway_auth(self) -> Self:
        user, password = self.gateway_basic_user, self.gateway_basic_pass
        if self.gateway_api_key and (user or password):
            raise ValueError(
                "AP_GATEWAY_API_KEY and AP_GATEWAY_BASIC_USER/AP_GATEWAY_BASIC_PASS are both set. "
                "Keep one kind."
            )
        if bool(user) != bool(password):
            missing = "AP_GATEWAY_BASIC_PASS" if user else "AP_GATEWAY_BASIC_USER"
            raise ValueError(f"Basic auth for the gateway needs {missing} too.")
        return self
