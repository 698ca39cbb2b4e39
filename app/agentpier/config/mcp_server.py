"""An entry of `mcp_servers:`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from agentpier.config.caller import for_caller, names_caller
from agentpier.config.section import (
    AnyCase,
    Count,
    FilePath,
    HttpUrl,
    Names,
    Seconds,
    Section,
    lower_case,
    spelling,
)
from agentpier.core.key_ids import id_in_config


def _transport(value: object) -> object:
    return "streamable-http" if spelling(value) == "streamablehttp" else lower_case(value)


McpTransport = Annotated[
    Literal["stdio", "http", "streamable-http", "sse", "local", "remote"],
    BeforeValidator(_transport),
]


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
