"""The litellm wire as a host program sees it: each call is made by the helper process."""

import os
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from agentpier.core.errors import AgentpierError, UpstreamError
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo
from agentpier.core.parts import Embeddings, Write
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.core.tasks import TaskRequest, UploadedFile
from agentpier.providers.litellm.request import encode_body, litellm_name
from agentpier.providers.spec import Endpoint, ProviderSpec
from agentpier.providers.wire import Wire


@dataclass(frozen=True)
class WireCall:
    """It is answered by any number of lists of parts, and then by a `CallOutcome`."""

    method: str
    arguments: Json
    provider: ProviderSpec
    mark: str
    variables: dict[str, str]
    """The host's environment at the time of the call, since some logins are read from it."""


@dataclass(frozen=True)
class CallOutcome:
    dropped: set[str]
    value: Any = None
    error: tuple[type[AgentpierError], Json] | None = None
    """The error's class and attributes.

    Pickle cannot rebuild an error with arguments of its own.
    """


@dataclass
class _WholeFile:
    field: str
    filename: str
    content_type: str
    size: int
    data: bytes

    async def pieces(self) -> AsyncIterator[bytes]:
        yield self.data


class HelperWire(Wire):
    writes_out_references = True
    does_tasks = True

    def encode(self, request: Request, model: ModelInfo, dropped: set[str]) -> Json:
        name, quirks = litellm_name(self.provider), self.provider.vendor.quirks
        return encode_body(request, model, name, quirks, dropped)

    async def send(
        self,
        body: Json,
        request: Request,
        model: ModelInfo,
        endpoint: Endpoint,
        write: Write,
        dropped: set[str],
    ) -> None:
        # The body already holds the messages and the tools.
        rest = replace(request, messages=[], tools=[], has_large_body=request.is_large)
        given = {"body": body, "request": rest, "model": model, "endpoint": endpoint}
        await self._call("send", given | {"dropped": set()}, dropped, write, request.is_large)

    async def embed(
        self, request: EmbeddingRequest, model: ModelInfo, endpoint: Endpoint
    ) -> Embeddings:
        given = {"request": request, "model": model, "endpoint": endpoint}
        result: Embeddings = await self._call("embed", given, request.dropped)
        return result

    async def do_task(
        self, request: TaskRequest, model: ModelInfo, endpoint: Endpoint, write: Write
    ) -> None:
        with self.transport.borrow(2 * sum(file.size for file in request.files)):
            whole = replace(request, files=[await _read(file) for file in request.files])
            given = {"request": whole, "model": model, "endpoint": endpoint}
            await self._call("do_task", given, request.dropped, write)

    async def _call(
        self,
        method: str,
        arguments: Json,
        dropped: set[str],
        write: Write | None = None,
        is_large: bool = True,
    ) -> Any:
        assert self.transport.helper
        call = WireCall(method, arguments, self.provider, self.transport.mark, dict(os.environ))
        with closing(await self.transport.helper.open()) as channel:
            with suppress(ConnectionError):  # Reading will say that it has gone.
                await channel.send(call, is_large=is_large)
            while True:
                try:
                    message = await channel.receive()
                except (EOFError, ConnectionError):
                    raise UpstreamError("The process that runs litellm has ended.") from None
                if isinstance(message, CallOutcome):
                    break
                assert write
                await write(message)
        dropped |= message.dropped
        if message.error:
            kind, attributes = message.error
            error = kind.__new__(kind, attributes["message"])
            vars(error).update(attributes)
            raise error
        return message.value


async def _read(file: UploadedFile) -> _WholeFile:
    data = b"".join([piece async for piece in file.pieces()])
    return _WholeFile(file.field, file.filename, file.content_type, file.size, data)
