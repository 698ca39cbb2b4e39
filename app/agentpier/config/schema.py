"""The shape of `agentpier.yaml`. Paths come out absolute."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from agentpier.config.mcp_server import McpServerConfig
from agentpier.config.moment import unix_seconds
from agentpier.config.profile import Profile
from agentpier.config.section import (
    AnyCase,
    Count,
    FilePath,
    HttpUrl,
    Names,
    OneOrMany,
    ProviderName,
    Seconds,
    Section,
    Tier,
    Usd,
    WireName,
    shorthand,
)
from agentpier.config.webhook_secret import check_secret


def _check_user_header(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9_.-]{1,100}", name):
        raise ValueError("expected a header's name, such as X-OpenWebUI-User-Email")
    if name.endswith(("authorization", "api-key", "cookie", "jwt")):
        raise ValueError("that header holds a secret, and users' names are stored")
    return name


NoticeType = Literal["agent.input.request", "agent.run.ended", "key.budget.reached"]


class EndpointConfig(Section):
    base_url: HttpUrl | None = None
    api_key: str | None = None
    headers: dict[str, str] = {}


class ProviderConfig(EndpointConfig):
    vendor: ProviderName | None = None
    """The built-in provider of which this is a further account."""
    wire: WireName | None = None
    endpoints: tuple[EndpointConfig, ...] = ()
    """Several addresses or keys. Each inherits what it leaves out from the provider."""
    retries: int = Field(default=2, ge=0, le=10)
    ca_file: FilePath | None = None
    local: bool = False
    """Its models cost nothing."""
    options: dict[str, Any] = {}
    """Settings of the wire itself, such as litellm's `api_version` or `aws_region_name`."""


class InlineSkill(Section):
    name: str
    description: str
    body: str


# Errors leave out a step in brackets, as they do pydantic's own names for a union's branches.
SkillEntry = Annotated[
    Annotated[FilePath, Tag("[path]")] | Annotated[InlineSkill, Tag("[inline]")],
    Discriminator(lambda entry: "[path]" if isinstance(entry, (str, Path)) else "[inline]"),
]


class KeyConfig(Section):
    key: Annotated[str, Field(min_length=1)] | None = None
    sha256: Annotated[str, AnyCase, Field(pattern=r"^[0-9a-f]{64}$")] | None = None
    models: Names = ("*",)
    rpm: Count | None = None
    tpm: Count | None = None
    max_concurrent: Count | None = None
    max_detached: Count | None = None
    budget_usd: Usd | None = None
    budget_period: Annotated[Literal["day", "week", "month", "total"], AnyCase] = "month"
    can_approve: bool = False
    approves: Names = ()
    """Profiles whose waiting calls it may decide, whoever made them."""
    can_scrape: bool = False
    expires_at: Annotated[float, BeforeValidator(unix_seconds)] | None = None
    user_header: Annotated[str, AnyCase, AfterValidator(_check_user_header)] | None = None

    @model_validator(mode="after")
    def _check_secret(self) -> Self:
        if (self.key is None) == (self.sha256 is None):
            raise ValueError("give either `key` or `sha256`")
        return self


class Price(Section):
    """USD for a million tokens, or else for one unit. Cache rates default to `input`."""

    input: Usd | None = None
    output: Usd = 0
    cache_read: Usd | None = None
    cache_write: Usd | None = None
    per_second: Usd | None = None
    per_character: Usd | None = None
    per_image: Usd | None = None
    per_search: Usd | None = None

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        given = self.model_dump(exclude_defaults=True)
        units = sum(name.startswith("per_") for name in given)
        if units != len(given) if units else self.input is None:
            raise ValueError(
                "give either `input` and other prices for tokens, or `per_second`, "
                "`per_character`, `per_image` or `per_search`"
            )
        return self


class HistoryConfig(Section):
    content: bool = False
    max_age_days: Seconds = 30
    max_size_mb: Seconds = 1024


class Webhook(Section):
    url: HttpUrl
    headers: dict[str, str] = {}
    secret: Annotated[tuple[Annotated[str, AfterValidator(check_secret)], ...], OneOrMany] = ()
    """Each one signs, so two can overlap in a rotation. With none, the gateway makes one."""
    events: Annotated[tuple[NoticeType, ...], OneOrMany] = get_args(NoticeType)


class Config(Section):
    providers: dict[ProviderName, ProviderConfig] = {}
    tiers: dict[ProviderName, dict[Tier, str]] = {}
    prices: dict[str, Price] = {}
    capabilities: dict[str, dict[str, Any]] = {}
    """Corrections to the catalogue by `provider/model`, such as `supports_vision: true`."""
    mcp_servers: dict[str, McpServerConfig] = {}
    python_tools: Annotated[tuple[FilePath, ...], OneOrMany] = ()
    python_gates: Annotated[tuple[FilePath, ...], OneOrMany] = ()
    skills: Annotated[tuple[SkillEntry, ...], OneOrMany] = ()
    workspace: FilePath | None = None
    webhooks: dict[str, Annotated[Webhook, shorthand("url")]] = {}
    approval_webhook: Annotated[Webhook, shorthand("url")] | None = None
    profiles: dict[str, Profile] = {}
    keys: dict[str, KeyConfig] = {}
    history: HistoryConfig = Field(default_factory=HistoryConfig)

    @property
    def all_webhooks(self) -> dict[str, Webhook]:
        short = {"approval_webhook": self.approval_webhook} if self.approval_webhook else {}
        return short | self.webhooks
