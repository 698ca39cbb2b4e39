"""Sets up the SDK's OAuth client from a server's settings."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import quote

import httpx2
from mcp.client.auth.extensions.client_credentials import SignedJWTParameters
from mcp.client.oauth import (
    Discovery,
    Grant,
    GrantContext,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    UserAuth,
    client_credentials,
    jwt_bearer,
)

from agentpier.config.caller import for_caller
from agentpier.config.mcp_server import IdentityProvider, OAuthConfig
from agentpier.state.interface import Records
from agentpier.telemetry.hushing import hushed
from agentpier.tools.mcp.libraries import trusted_authorities
from agentpier.tools.mcp.oauth.accounts import Account, short_digest
from agentpier.tools.mcp.oauth.network import AddressGuard, origin_of
from agentpier.tools.mcp.oauth.paths import CALLBACK, CLIENT_DOCUMENT
from agentpier.tools.mcp.oauth.token_store import TokenStore

_ISSUERS = "oauth_issuers"
_TOKEN_TYPE = "urn:ietf:params:oauth:token-type"
_ADVICE = {
    "unsafe_url": "If that is your own authorization server, name it as `oauth.issuer`",
    "issuer_not_listed": "If the client's authorization server has moved, set `oauth.issuer`",
    "resource_mismatch": "If that is as it should be, set `oauth.resource`",
    "insecure_server_url": "Use HTTPS, or set `oauth.allow_http: true`",
    "client_rejected": "Check `oauth.client_id` and its secret",
}


async def auth_for(
    account: Account, config: OAuthConfig, records: Records, store: TokenStore, public_url: str
) -> UserAuth:
    """The SDK keeps tokens under the server's exact address, and sends them to no other."""
    configured = filter(None, [account.url, config.issuer])
    guard = AddressGuard(configured, await asyncio.to_thread(trusted_authorities))
    own_document = f"{public_url}{CLIENT_DOCUMENT}" if public_url.startswith("https:") else None

    def auth_with(settings: ServerSettings) -> UserAuth:
        app = OAuthApp(
            # The page that asks for consent shows this, and so tells whom the person lets in.
            "Agentpier" + (f" ({account.key})" if account.key else ""),
            store=store,
            redirect_uri=f"{public_url}{CALLBACK}/{{issuer_hash}}",
            client_metadata_url=config.client_metadata_url or own_document,
            server_settings={account.url: settings},
            steps=_Steps(prefers_document=bool(config.client_metadata_url)),
            http_client_factory=guard.client,
        )
        return app.auth(account.url, user_id=account.id)

    settings = ServerSettings(
        issuer=config.issuer,
        resource=config.resource,
        scopes=config.scopes,
        authorization_params=config.params,
        allow_fixed_redirect_uri=bool(config.client_id or config.client_metadata_url),
        allow_insecure_http=config.allow_http,
    )
    if config.client_id:
        pin = short_digest(account.server, config.client_id)
        issuer = config.issuer or await _first_issuer(records, pin, auth_with(settings))
        settings = replace(
            settings,
            client=_registered_client(config, config.client_id, issuer),
            redirect_uri=f"{public_url}{CALLBACK}/{quote(account.server, safe='')}",
            grant=_grant(config, account.key or "", guard),
            scopes=config.scopes if config.needs_person else config.scopes or (),
        )
    return auth_with(settings)


def explain(error: OAuthError) -> str:
    """The SDK's messages hold no secret, but their advice names its own arguments."""
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"{error.issuer} does not let clients register themselves. Register one there, and "
            "give it as `oauth.client_id`"
        )
    sentences = [part for part in str(error).split(". ") if "ServerSettings" not in part]
    return ". ".join(filter(None, [*sentences, _ADVICE.get(error.reason)])) or error.reason


@dataclass
class _Steps(OAuthSteps):
    prefers_document: bool
    """The gateway's own document is the second choice: it may be out of a provider's reach."""

    async def discover(self, ctx: StepContext, /) -> Discovery:
        """An older server is its own provider, and may call itself by one of its paths."""
        try:
            return await super().discover(ctx)
        except OAuthError as error:
            if error.reason != "issuer_mismatch":
                raise
            lenient = replace(ctx.settings, skip_issuer_metadata_validation=True)
            found = await super().discover(replace(ctx, settings=lenient))
            issuer, server = map(httpx2.URL, (found.authorization_server.issuer, ctx.server_url))
            if issuer.path != "/" or origin_of(issuer) != origin_of(server):
                raise
            return found

    async def get_client(
        self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /
    ) -> RegisteredClient:
        if discovery.authorization_server.registration_endpoint and not self.prefers_document:
            ctx = replace(ctx, client_metadata_url=None)
        return await super().get_client(ctx, discovery, scopes)


async def _first_issuer(records: Records, pin: str, auth: UserAuth) -> str:
    """A server that later names another issuer must not get the client's secret sent there."""
    while (known := await records.get(_ISSUERS, pin)) is None:
        with hushed():
            issuer = (await auth.discover()).authorization_server.issuer
        await records.put(_ISSUERS, pin, issuer.encode(), expected=None)
    return known.decode()


def _registered_client(config: OAuthConfig, client_id: str, issuer: str) -> RegisteredClient:
    sign = None
    if config.private_key:
        sign = SignedJWTParameters(
            issuer=client_id,
            subject=client_id,
            signing_key=config.private_key,
            signing_algorithm=config.signing_algorithm,
        ).create_assertion_provider()
    return RegisteredClient(
        issuer=issuer,
        client_id=client_id,
        client_secret=config.client_secret,
        assertion_provider=sign,
    )


def _grant(config: OAuthConfig, key: str, guard: AddressGuard) -> Grant | None:
    if config.identity_provider:
        return jwt_bearer(partial(_exchange_identity, config.identity_provider, key, guard))
    return None if config.needs_person else client_credentials


async def _exchange_identity(
    provider: IdentityProvider, key: str, guard: AddressGuard, wanted: GrantContext
) -> str:
    """Trade an ID token for a grant that the server's own issuer accepts (RFC 8693)."""
    path = Path(for_caller(str(provider.id_token_file), key))
    try:
        id_token = await asyncio.to_thread(path.read_text, "utf-8-sig")
    except OSError as error:
        raise OAuthError(f"`id_token_file` cannot be read: {error.strerror}") from None
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": f"{_TOKEN_TYPE}:id-jag",
        "subject_token_type": f"{_TOKEN_TYPE}:id_token",
        "subject_token": id_token.strip(),
        "audience": wanted.issuer,
        "resource": wanted.resource,
        "scope": " ".join(wanted.scopes),
        "client_id": provider.client_id,
        "client_secret": provider.client_secret,
    }
    async with httpx2.AsyncClient(verify=guard.authorities) as http:
        response = await http.post(provider.token_url, data={k: v for k, v in form.items() if v})
    if not response.is_success:
        raise OAuthError(f"The identity provider answered HTTP {response.status_code}")
    return str(response.json()["access_token"])
