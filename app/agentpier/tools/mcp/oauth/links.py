"""A person's way through a sign-in: a link, the provider's pages, and the way back.

All of it is in the store, so each step may reach another replica.
"""

import secrets
import time
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from agentpier.core.errors import InvalidRequest, NotFound, RateLimited, ToolsetUnavailable
from agentpier.core.request import ADMIN
from agentpier.telemetry.hushing import hushed
from agentpier.tools.mcp.oauth.accounts import Account, missing_scopes, short_digest
from agentpier.tools.mcp.oauth.paths import START
from agentpier.tools.mcp.oauth.sign_ins import SignIns

if TYPE_CHECKING:
    from mcp.client.oauth import OAuthError, UserAuth

LINK_SECONDS = 30 * 60
_WANTED_SECONDS = 24 * 3600
_STARTS_PER_MINUTE = 120
"""One key's limit. Each start is stored for an hour, and may register a client at the provider."""


class Invitation(Struct, frozen=True):
    """What a link stands for."""

    account: Account
    challenge: dict[str, str] | None
    """What the server said when it refused, such as the scopes that it wants."""
    replaces: float | None
    """The account's sign-in at the time. After any other, the link is spent."""
    secret_digest: str


class SignInLinks:
    def __init__(self, sign_ins: SignIns) -> None:
        self._sign_ins = sign_ins
        self._values = sign_ins.state.values

    async def issue(
        self,
        account: Account,
        challenge: dict[str, str] | None = None,
        seconds: float = LINK_SECONDS,
    ) -> tuple[str, float]:
        """A new link, and when it expires."""
        secret, replaces = secrets.token_hex(24), await self._sign_ins.signed_in_at(account)
        if challenge is None:
            (wanted,) = await self._values.get([_wanted_name(account, replaces)])
            challenge = msgspec.json.decode(wanted) if wanted else None
        invitation = Invitation(account, challenge, replaces, short_digest(secret))
        await self._keep(invitation.secret_digest, invitation, seconds)
        return f"{self._sign_ins.surroundings().public_url}{START}/{secret}", time.time() + seconds

    async def note_wanted(self, account: Account, challenge: dict[str, str]) -> None:
        """The server wants more of this sign-in, so one that is started by hand asks for it too."""
        name = _wanted_name(account, await self._sign_ins.signed_in_at(account))
        owner = account.key or ADMIN.name
        await self._values.put(name, msgspec.json.encode(challenge), _WANTED_SECONDS, owner)

    async def begin(self, secret: str, session: str) -> tuple[Account, str]:
        """Whom a link signs in, and the provider's page. Only `session` can finish."""
        invitation = await self._find(short_digest(secret))
        from mcp.client.oauth import Challenge, OAuthError

        account, asked = invitation.account, invitation.challenge
        rates = self._sign_ins.state.rates
        allowance = await rates.take(f"sign_in:{account.key}", 1, _STARTS_PER_MINUTE)
        if not allowance.granted:
            message = "Too many sign-ins have been started. Try again shortly."
            raise RateLimited(message, retry_after=allowance.reset_seconds)
        await self._sign_ins.check_room(account)
        challenge = None if asked is None else Challenge(server_url=account.url, params=asked)
        try:
            auth = await self._auth(account)
            with hushed():
                request = await auth.start_authorization(challenge, session_id=session)
        except OAuthError as error:
            raise ToolsetUnavailable(_failure(account, error), status=502) from None
        await self._keep(short_digest("state", request.state), invitation, LINK_SECONDS)
        return account, request.url

    async def finish(self, state: str, callback_url: str, session: str) -> Account:
        invitation = await self._find(short_digest("state", state))
        from mcp.client.oauth import OAuthError

        account = invitation.account
        try:
            auth = await self._auth(account)
            with hushed():
                result = await auth.finish_authorization(callback_url, session_id=session)
        except OAuthError as error:
            raise InvalidRequest(_failure(account, error), code="sign_in_failed") from None
        if not result.repeated:
            adds_scopes = missing_scopes(invitation.challenge) is not None
            await self._sign_ins.add(account, adds_scopes=adds_scopes)
        for name in (invitation.secret_digest, short_digest("state", state)):
            await self._values.delete(f"sign_in:{name}")
        if self._sign_ins.settings_of(account) is None:  # Its key was revoked meanwhile.
            await self._sign_ins.revoke(account)
            raise _spent()
        return account

    async def _keep(self, name: str, invitation: Invitation, seconds: float) -> None:
        sealed = (await self._sign_ins.vault()).seal(name, msgspec.json.encode(invitation))
        owner = invitation.account.key or ADMIN.name
        # Any request can get a short-lived link anew, but a waiting run has only the one.
        put = self._values.put if seconds == LINK_SECONDS else self._values.put_durably
        await put(f"sign_in:{name}", sealed, seconds, owner)

    async def _find(self, name: str) -> Invitation:
        (sealed,) = await self._values.get([f"sign_in:{name}"])
        if not (value := sealed and (await self._sign_ins.vault()).open(name, sealed)):
            raise _spent()
        invitation = msgspec.json.decode(value, type=Invitation)
        if await self._sign_ins.signed_in_at(invitation.account) != invitation.replaces:
            raise _spent()
        return invitation

    async def _auth(self, account: Account) -> "UserAuth":
        settings = self._sign_ins.settings_of(account)
        if settings is None or not settings.needs_person:
            raise _spent()
        return await self._sign_ins.auth(account, settings)


def _wanted_name(account: Account, signed_in_at: float | None) -> str:
    return f"sign_in:{short_digest(account.id, account.url, str(signed_in_at))}"


def _spent() -> NotFound:
    return NotFound(
        "This link has expired or has been used. Send your request again, or run "
        "`agentpier login`, to get a new one.",
        code="sign_in_not_found",
    )


def _failure(account: Account, error: "OAuthError") -> str:
    from agentpier.tools.mcp.oauth.client import explain

    return f"Signing in to the MCP server `{account.server}` failed: {explain(error)}."
