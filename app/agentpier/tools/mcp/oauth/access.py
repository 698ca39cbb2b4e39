"""One instance's side of a sign-in: its credentials, and what to say when it has none."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from agentpier.config.mcp_server import McpServerConfig, OAuthConfig
from agentpier.core.errors import AgentpierError, SignInRequired, ToolsetUnavailable
from agentpier.core.request import Caller
from agentpier.tools.mcp.oauth.accounts import Account, missing_scopes
from agentpier.tools.mcp.oauth.links import LINK_SECONDS, SignInLinks
from agentpier.tools.mcp.oauth.sign_ins import SignIn, SignIns

if TYPE_CHECKING:
    from mcp.client.oauth import UserAuth

_RECENT_SECONDS = 300


class SignedOut(ToolsetUnavailable):
    """The server wants a sign-in, or more scopes, and has not acted on the request."""

    def __init__(
        self, account: Account, challenge: dict[str, str] | None, signed_in_at: float | None
    ) -> None:
        need = "a sign-in" if missing_scopes(challenge) is None else "more access"
        super().__init__(f"The MCP server `{account.server}` needs {need} for {account.who}.")
        self.account, self.challenge, self.signed_in_at = account, challenge, signed_in_at

    def again(self) -> "SignedOut":
        """A copy to raise, since one error would gather the frames of every request."""
        return SignedOut(self.account, self.challenge, self.signed_in_at)


class SignInRefusal(SignInRequired):
    """What a run is told. There is no `link` if only the operator may sign in."""

    def __init__(self, access: "ServerAccess", cause: SignedOut, link: str | None) -> None:
        if link:
            message = f"{cause} Open this link to sign in, and then try again: {link}"
        else:
            message = f"{cause} Ask the operator to run `agentpier login {access.server}`."
        super().__init__(message, headers={"x-agentpier-sign-in-url": link} if link else None)
        self.access, self.cause, self.link = access, cause, link


@dataclass(frozen=True)
class ServerAccess:
    sign_ins: SignIns
    server: str
    config: McpServerConfig
    key: str
    user: str | None

    @cached_property
    def account(self) -> Account:
        """A server's first instance is made while its runtime is built, before keys are known."""
        return self.sign_ins.account(self.server, self.config, self.key, self.user)

    @property
    def settings(self) -> OAuthConfig:
        assert self.config.oauth
        return self.config.oauth

    async def auth(self) -> "UserAuth":
        return await self.sign_ins.auth(self.account, self.settings)

    async def sign_in(self) -> SignIn | None:
        return await self.sign_ins.current(self.account) if self.settings.needs_person else None

    async def signed_in_at(self) -> float | None:
        sign_in = await self.sign_in()
        return sign_in.signed_in_at if sign_in else None

    async def refusal(self, cause: SignedOut, caller: Caller) -> AgentpierError:
        if await self._has_just_asked_for(missing_scopes(cause.challenge)):
            return ToolsetUnavailable(
                f"{cause} The last sign-in asked for that, and the server still refuses."
            )
        if cause.challenge and missing_scopes(cause.challenge):
            await SignInLinks(self.sign_ins).note_wanted(self.account, cause.challenge)
        # With a link to a shared sign-in, any key could choose the account that all act as.
        may_sign_in = self.account.key is not None or caller.is_admin
        return SignInRefusal(self, cause, await self.link(cause) if may_sign_in else None)

    async def link(self, cause: SignedOut, seconds: float = LINK_SECONDS) -> str:
        link, _ = await SignInLinks(self.sign_ins).issue(self.account, cause.challenge, seconds)
        return link

    async def _has_just_asked_for(self, scopes: set[str] | None) -> bool:
        """Sending the person round again would then get the same answer."""
        if scopes is None or time.time() - (await self.signed_in_at() or 0) > _RECENT_SECONDS:
            return False
        tokens = await (await self.auth()).get_tokens()
        return tokens is not None and scopes <= {*tokens.requested_scopes}
