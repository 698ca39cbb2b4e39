"""Routes that are a plain function of a `Call`, and still appear in `/docs`."""

from collections.abc import Awaitable, Callable

from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from agentpier.api.call import SCOPE_KEY, Call

Handler = Callable[[Call], Awaitable[None]]


class _Endpoint:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call: Call = scope[SCOPE_KEY]
        call.scope, call.send = scope, send
        await self._handler(call)


class PlainRoute(Route):
    """The handler's docstring, and the msgspec types `body` and `answer`, document the route."""

    def __init__(
        self,
        method: str,
        path: str,
        handler: Handler,
        *,
        body: type | None = None,
        answer: type | None = None,
        tag: str = "models",
    ) -> None:
        super().__init__(path, _Endpoint(handler), methods=[method], name=handler.__name__)
        self.method = method
        self.description = handler.__doc__ or ""
        self.tag = tag
        self.body = body
        self.answer = answer
