"""Makes sure that an SDK's automatic retry never runs a server tool a second time."""

import asyncio
import hashlib

from agentpier.core.errors import AgentpierError, ResendRefused
from agentpier.core.run import Run
from agentpier.formats.codec import encode
from agentpier.state.interface import Values

MARK_SECONDS = 3600
KEYED_MARK_SECONDS = 24 * 3600


class ResendGuard:
    """Marks a request in the store just before its first tool starts."""

    def __init__(self, values: Values, run: Run) -> None:
        self._values = values
        self._run = run
        hints = run.request.hints
        self._is_marked_resend = hints.is_resend or hints.idempotency_key is not None
        self._marking = asyncio.Lock()

    async def admit(self) -> None:
        if self._is_marked_resend and (earlier := (await self._values.get([self._key()]))[0]):
            raise _refusal(f"as {earlier.decode()}")

    async def before_tool(self) -> None:
        run = self._run
        async with self._marking:
            if run.tool_has_started:
                return
            ttl = KEYED_MARK_SECONDS if run.request.hints.idempotency_key else MARK_SECONDS
            key, mark = self._key(), run.id.encode()
            if not self._is_marked_resend:  # The same words may be asked anew on purpose.
                await self._values.put_durably(key, mark, ttl, run.caller.name)
            elif not await self._values.claim(key, mark, ttl, run.caller.name):
                raise _refusal("in another run")
            run.tool_has_started = True

    def _key(self) -> str:
        request = self._run.request
        identity = request.hints.idempotency_key or [
            request.model,
            request.messages,
            request.tools,
            sorted(request.params.items()),
        ]
        return f"started:{hashlib.sha256(encode([self._run.caller.name, identity])).hexdigest()}"


def forbid_resend(error: AgentpierError) -> None:
    """SDKs resend on these statuses, some of them whatever the headers say."""
    if error.status in (408, 409, 429) or error.status >= 500:
        error.status, error.retry_after = 424, None
        error.message += " A server tool had already run, so do not simply send this again."


def _refusal(where: str) -> ResendRefused:
    return ResendRefused(
        f"This is a resend of a request that has already run a server tool, {where}. "
        "To run it again on purpose, send it as a new request."
    )
