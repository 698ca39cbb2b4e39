"""The shape of `agentpier.yaml`. Paths come out absolute."""

import difflib
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StringConstraints,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from agentpier.config.caller import for_caller, names_caller
from agentpier.config.moment import unix_seconds
from agentpier.config.webhook_secret import check_secret
from agentpier.core.key_ids import id_in_config


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _switch(value: object) -> object:
    return {"true": "on", "false": "off"}.get(str(value).lower()) or _lower(value)


def _transport(value: object) -> object:
    return "streamable-http" if spelling(value) == "streamablehttp" else _lower(value)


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


def _check_user_header(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9_.-]{1,100}", name):
        raise ValueError("expected a header's name, such as X-OpenWebUI-User-Email")
    if name.endswith(("authorization", "api-key", "cookie", "jwt")):
        raise ValueError("that header holds a secret, and users' names are stored")
    return name


def spelling(name: object) -> str:
    return re.sub(r"[-_\s]", "", str(name)).lower()


@cache
def _spellings(section: type[BaseModel]) -> dict[str, str]:
    return {spelling(name): name for name in section.model_fields}


AnyCase = BeforeValidator(_lower)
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
McpTransport = Annotated[
    Literal["stdio", "http", "streamable-http", "sse", "local", "remote"],
    BeforeValidator(_transport),
]
WireName = Annotated[
    Literal["openai", "openai-responses", "anthropic", "google", "ollama", "litellm"], AnyCase
]
NoticeType = Literal["agent.input.request", "agent.run.ended", "key.budget.reached"]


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


class IdentityProvider(Section):
    """An organisation's own provider, which trades an ID token for access to a server."""

    token_url: HttpUrl
    client_id: str
    client_secret: str | None = None
    id_token_file: FilePath


class OAuthConfig(Section):
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    client_id: str | None = None
    client_secret: str | None = None
    private_key: str | None = None
    signing_algorithm: str = "RS256"
    client_metadata_url: Annotated[str, Field(pattern=r"^https://[^/@#\s]+/[^#\s]+$")] | None = None
    issuer: HttpUrl | None = None
    resource: Annotated[str, Field(pattern=r"^[^@#\s]+$")] | None = None
    scopes: Names | None = None
    params: dict[str, str] = {}
    identity_provider: IdentityProvider | None = None
    allow_http: bool = False

    @property
    def needs_person(self) -> bool:
        return self.grant == "authorization_code" and not self.identity_provider

    @model_validator(mode="after")
    def _check_client(self) -> Self:
        if not self.client_id and (self.client_secret or self.private_key or not self.needs_person):
            raise ValueError("these settings need a `client_id`")
        if "resource" in self.params:
            raise ValueError("give `resource` beside `params`, not in it")
        return self


class McpServerConfig(Section):
    command: str | None = None
    args: Names = ()
    env: dict[str, str] = {}
    cwd: FilePath = Field(Path(), validate_default=True)
    url: HttpUrl | None = None
    headers: dict[str, str] = {}
    headers_by_key: dict[str, dict[str, str]] = {}
    auth: Annotated[Literal["oauth"], AnyCase] | None = None
    oauth: OAuthConfig | None = Field(None, validate_default=True)
    """Always set with `auth: oauth`."""
    optional: bool = False
    type: McpTransport | None = None
    disabled: bool = False
    disabled_tools: Names = ()
    startup_timeout: Seconds = 60
    scope: Annotated[Literal["key", "user", "conversation", "shared"], AnyCase] = "key"
    """Who shares an instance, which is one process or one HTTP session."""
    idle_timeout: Seconds = 3600
    max_instances: Count | None = None
    max_instances_per_key: Count | None = None

    @field_validator("oauth")
    @classmethod
    def _imply_oauth(cls, given: OAuthConfig | None, info: ValidationInfo) -> OAuthConfig | None:
        return given or (OAuthConfig() if info.data.get("auth") else None)

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        return self

    @model_validator(mode="after")
    def _check_auth(self) -> Self:
        if not self.url and (self.oauth or self.headers_by_key):
            raise ValueError("`auth`, `oauth` and `headers_by_key` need a `url`")
        named = [name for each in (self.headers, *self.headers_by_key.values()) for name in each]
        if self.oauth and "authorization" in map(str.lower, named):
            raise ValueError("give either `auth: oauth` or an `Authorization` header")
        return self

    @model_validator(mode="after")
    def _check_scope(self) -> Self:
        if self.scope == "shared" and self.differs_by_key:
            raise ValueError(
                "with `scope: shared` all keys use one server, so `${caller}` names nobody "
                "and `headers_by_key` cannot apply; take out one of the two"
            )
        return self

    @property
    def differs_by_key(self) -> bool:
        texts = [self.command, self.url, self.cwd, *self.args]
        texts += [*self.env.values(), *self.headers.values()]
        if self.oauth and self.oauth.identity_provider:
            texts.append(self.oauth.identity_provider.id_token_file)
        return bool(self.headers_by_key) or any(names_caller(str(text)) for text in texts)

    def for_key(self, name: str) -> Self:
        """These settings, with a key's name in place of `${caller}`."""
        headers = {key.lower(): value for key, value in self.headers.items()}
        own = self.headers_by_key.get(id_in_config(name), {})
        headers |= {key.lower(): value for key, value in own.items()}
        filled = {
            "command": self.command and for_caller(self.command, name),
            "args": tuple(for_caller(argument, name) for argument in self.args),
            "env": {key: for_caller(value, name) for key, value in self.env.items()},
            "cwd": Path(for_caller(str(self.cwd), name)),
            "url": self.url and for_caller(self.url, name),
            "headers": {key: for_caller(value, name) for key, value in headers.items()},
        }
        return self.model_copy(update=filled)


class InlineSkill(Section):
    name: str
    description: str
    body: str


# Errors leave out a step in brackets, as they do pydantic's own names for a union's branches.
SkillEntry = Annotated[
    Annotated[FilePath, Tag("[path]")] | Annotated[InlineSkill, Tag("[inline]")],
    Discriminator(lambda entry: "[path]" if isinstance(entry, (str, Path)) else "[inline]"),
]


class PromptBlock(Section):
    """Text, a file's text, or a Python function of the run's context (`prompts.py:name`)."""

    text: str | None = None
    file: FilePath | None = None
    python: FilePath | None = None

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("give one of `text`, `file` and `python`")
        return self


class ToolRule(Section):
    """The tools that fit a pattern and have all of the annotations that are given."""

    tool: str = "*"
    read_only: bool | None = None
    destructive: bool | None = None
    idempotent: bool | None = None
    open_world: bool | None = None

    @model_validator(mode="after")
    def _check_subject(self) -> Self:
        if self.model_fields_set.isdisjoint(ToolRule.model_fields):
            raise ValueError("give `tool`, or an annotation such as `read_only: false`")
        return self


class DenyRule(ToolRule):
    """Refuses a tool; with `matches`, only when an argument matches that regular expression."""

    argument: str | None = None
    matches: Regex | None = None

    @model_validator(mode="after")
    def _check_pair(self) -> Self:
        if self.argument is not None and self.matches is None:
            raise ValueError("`argument` needs `matches`")
        return self


def _shorthand(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class Deployment(Section):
    model: Annotated[str, Field(min_length=1)]
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1
    """Its share of new conversations. With 0, it serves only when the others fail."""


class Profile(Section):
    model: str | None = None
    models: Annotated[tuple[Annotated[Deployment, _shorthand("model")], ...], OneOrMany] = ()
    provider: ProviderName | None = None
    wire: WireName | None = None
    base_url: HttpUrl | None = None
    api_key: str | None = None
    runner: RunnerName | None = None
    description: str | None = None
    fallbacks: Names = ()
    system_prompt: Annotated[tuple[Annotated[PromptBlock, _shorthand("text")], ...], OneOrMany] = ()
    params: dict[str, Any] = {}
    tools: Names = ()
    deny: Annotated[tuple[Annotated[DenyRule, _shorthand("tool")], ...], OneOrMany] = ()
    approve: Annotated[tuple[Annotated[ToolRule, _shorthand("tool")], ...], OneOrMany] = ()
    rate_limits: dict[str, Count] = {}
    """Calls a minute for each tool that a pattern matches."""
    client_tools: bool = True
    tool_search: Annotated[Literal["auto", "on", "off"], BeforeValidator(_switch)] = "auto"
    tool_search_model: str | None = None
    code_mode: bool = False
    status_updates: bool = False
    on_disconnect: Annotated[Literal["cancel", "continue"], AnyCase] = "cancel"
    show_tools: bool = False
    compaction: Annotated[Literal["auto", "off"], AnyCase] = "auto"
    max_turns: Count = 50
    max_repeats: Annotated[int, Field(ge=2)] = 20
    token_budget: Count | None = None
    max_result_chars: Count = 100_000
    turn_timeout: Seconds = 600
    tool_timeout: Seconds = 60
    approval_timeout: Seconds = 120
    """Unless it is given, a detached run waits for a day."""

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        if self.model and self.models:
            raise ValueError("give either `model` or `models`")
        return self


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
    webhooks: dict[str, Annotated[Webhook, _shorthand("url")]] = {}
    approval_webhook: Annotated[Webhook, _shorthand("url")] | None = None
    profiles: dict[str, Profile] = {}
    keys: dict[str, KeyConfig] = {}
    history: HistoryConfig = Field(default_factory=HistoryConfig)

    @property
    def all_webhooks(self) -> dict[str, Webhook]:
        short = {"approval_webhook": self.approval_webhook} if self.approval_webhook else {}
        return short | self.webhooks
