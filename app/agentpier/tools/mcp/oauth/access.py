"""One instance's side of a sign-in: its credentials, and what to say when it has none."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from agentpier.config.schema import McpServerConfig, OAuthConfig
from agentpier.core.errors import AgentpierError, SignInRequired, ToolsetUnavailable
from agentpier.core.request import Caller
from agentpier.tools.mcp.oauth.accounts import Account
from agentpier.tools.mcp.oauth.links import SignInLinks
from agentpier.tools.mcp.oauth.sign_ins import SignIns

if TYPE_CHECKING:
    from mcp.client.oauth import UserAuth

_RECENT_SECONDS = 300


class SignedOut(ToolsetUnavailable):
    """The server wants a sign-in, or more scopes, and has not acted on the request."""

    def __init__(self, account: Account, challenge: dict[str, str] | None) -> None:
        need = "more access" if _missing_scopes(challenge) is not None else "a sign-in"
        super().__init__(f"The MCP server `{account.server}` needs {need} for {account.who}.")
        self.account, self.challenge = account, challenge

    def again(self) -> "SignedOut":
        """A copy to raise, since one error would gather the frames of every request."""
        return SignedOut(self.account, self.challenge)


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

    async def signed_in_at(self) -> float | None:
        return (
            await self.sign_ins.signed_in_at(self.account) if self.settings.needs_person else None
        )

    async def refusal(self, cause: SignedOut, caller: Caller) -> AgentpierError:
        account = self.account
        if await self._has_just_asked_for(_missing_scopes(cause.challenge)):
            return ToolsetUnavailable(
                f"{cause} The last sign-in asked for that, and the server still refuses."
            )
        if account.key is None and not caller.is_admin:
            # With a link, any key could make all the others act as an account of its choice.
            advice = f"Ask the operator to run `agentpier login {account.server}`."
            return SignInRequired(f"{cause} {advice}", account.server, account.id, None)
        link, _ = await SignInLinks(self.sign_ins).issue(account, cause.challenge)
        message = f"{cause} Open this link to sign in, and then try again: {link}"
        return SignInRequired(message, account.server, account.id, link)

    async def _has_just_asked_for(self, scopes: set[str] | None) -> bool:
        """Sending the person round again would then get the same answer."""
        if scopes is None or time.time() - (await self.signed_in_at() or 0) > _RECENT_SECONDS:
            return False
        tokens = await (await self.auth()).get_tokens()
        return tokens is not None and scopes <= {*tokens.requested_scopes}


def _missing_scopes(challenge: dict[str, str] | None) -> set[str] | None:
    if challenge and challenge.get("error") == "insufficient_scope":
        return {*challenge.get("scope", "").split()}
    return None
