"""Reads a `multipart/form-data` body. Its files wait on disk, so that they can be sent again."""

import asyncio
import tempfile
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from agentpier.api.call import Call, over_limit, too_slow
from agentpier.api.compression import encoding_of
from agentpier.core.errors import InvalidRequest, RunAborted, Unavailable
from agentpier.core.messages import Json
from agentpier.formats.codec import too_large
from agentpier.formats.tasks.task import ModelTask
from agentpier.providers.http.body import PIECE_BYTES

T = TypeVar("T")

_MOST_PARTS = 1000
_MOST_FILES = 32
_SLOWEST_RATE = 32 * 1024
"""An upload of fewer bytes a second than this runs out of AP_BODY_TIMEOUT."""
_DISK_FACTOR = 8
"""An eighth of an upload counts as memory, which also bounds the disk that all of them take."""
_COPIES_OF_TEXT = 4


class Spool:
    """One nameless file for a request's uploads, which vanishes even if the process is killed."""

    def __init__(self) -> None:
        self._file: BinaryIO | None = None
        self._is_closed = False
        self._turn = threading.Lock()  # A cancelled task leaves its thread at work.

    async def use(self, work: Callable[..., T], *args: object) -> T:
        """Do something with the file, off the loop."""
        try:
            return await asyncio.to_thread(self._use, work, args)
        except OSError as error:
            message = f"The upload could not be kept on the server's disk: {error.strerror}."
            raise Unavailable(message, retry_after=1) from error

    async def aclose(self) -> None:
        self._is_closed = True
        if self._file or self._turn.locked():
            await asyncio.shield(asyncio.to_thread(self._close))

    def _use(self, work: Callable[..., T], args: tuple[object, ...]) -> T:
        with self._turn:
            if self._is_closed:
                raise RunAborted("The request has ended.")
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 - `aclose` ends it
            return work(self._file, *args)

    def _close(self) -> None:
        with self._turn, suppress(OSError):  # A full disk would refuse the last bytes again.
            if self._file:
                self._file.close()


@dataclass
class SpooledFile:
    field: str
    filename: str
    content_type: str
    spool: Spool
    start: int
    size: int = 0

    async def pieces(self) -> AsyncIterator[bytes]:
        end = self.start + self.size
        for position in range(self.start, end, PIECE_BYTES):
            yield await self.spool.use(_read_at, position, min(PIECE_BYTES, end - position))


class FormReader:
    """After `read`, `fields` has each text, or a list of them for a name that came again."""

    def __init__(self, call: Call, task: ModelTask, spool: Spool) -> None:
        self.fields: Json = {}
        self.files: list[SpooledFile] = []
        self._call = call
        self._task = task
        self._spool = spool
        self._unwritten = bytearray()
        self._parts = self._file_bytes = self._text_bytes = 0
        self._is_complete = False
        self._on_part_begin()

    async def read(self) -> None:
        if encoding_of(self._call.headers.get("content-encoding", "")):
            message = "A form cannot be compressed. Send it without `Content-Encoding`."
            raise InvalidRequest(message, status=415, code="unsupported_encoding")
        try:
            await self._receive(self._parser().write)
        except FormParserError as error:
            raise _malformed(str(error)) from None
        except TimeoutError:
            message = f"The upload stalled, or came at under {_SLOWEST_RATE >> 10} KB a second."
            raise too_slow(message) from None
        if not self._is_complete:
            raise _malformed("It ends before its last boundary")

    async def _receive(self, parse: Callable[[bytes], object]) -> None:
        call, settings, clock = self._call, self._call.settings, asyncio.get_running_loop().time
        declared = call.headers.get("content-length", "")
        size, received = int(declared) if declared.isdecimal() else 0, 0
        started, has_more = clock(), True
        while (size := max(size, received)) <= settings.max_body_mb * 2**20:
            call.hold(size // _DISK_FACTOR + self._text_bytes * _COPIES_OF_TEXT)
            if len(self._unwritten) >= (PIECE_BYTES if has_more else 1):
                data, self._unwritten = self._unwritten, bytearray()
                await self._spool.use(_append, data)
            if not has_more:
                return
            since = min(clock(), started + received / _SLOWEST_RATE)
            async with asyncio.timeout_at(since + settings.body_timeout):
                message = await call.receive()
            if message["type"] == "http.disconnect":
                raise RunAborted("The client went away.")
            parse(body := message.get("body", b""))
            received, has_more = received + len(body), message.get("more_body", False)
        raise over_limit(settings.max_body_mb)

    def _parser(self) -> MultipartParser:
        if not (boundary := _options(self._call.headers["content-type"]).get("boundary")):
            raise _malformed("Its `Content-Type` names no boundary")
        names = "part_begin header_field header_value header_end headers_finished part_data"
        callbacks: Any = {
            f"on_{name}": getattr(self, f"_on_{name}") for name in f"{names} part_end end".split()
        }
        return MultipartParser(boundary, callbacks)

    # The parser calls these.

    def _on_part_begin(self) -> None:
        self._headers: dict[bytes, bytes] = {}
        self._header = self._value = b""
        self._text = bytearray()
        self._name = ""
        self._file: SpooledFile | None = None

    def _on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def _on_header_end(self) -> None:
        self._headers[self._header.lower()], self._header, self._value = self._value, b"", b""

    def _on_headers_finished(self) -> None:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise too_large(f"The form has more than {_MOST_PARTS} parts, which is the limit.")
        options = _options(self._headers.get(b"content-disposition", b""))
        if not (name := options.get("name")):
            raise _malformed("A part has no name")
        self._name, task = name, self._task
        if "filename" not in options:
            return
        if name.removesuffix("[]") not in task.file_fields:
            places = " or ".join(f"`{field}`" for field in task.file_fields)
            raise InvalidRequest(f"A file belongs in {places}, not in `{name[:100]}`.")
        if len(self.files) == (most := 1 if task.hears_audio else _MOST_FILES):
            raise InvalidRequest(f"This route takes no more files than {most}.", param=name)
        kind = self._headers.get(b"content-type", b"application/octet-stream").decode("latin-1")
        self._file = SpooledFile(name, options["filename"], kind, self._spool, self._file_bytes)
        self.files.append(self._file)

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._file:
            self._unwritten += data[start:end]
            self._file.size += end - start
            self._file_bytes += end - start
        else:
            self._text += data[start:end]
            self._text_bytes += end - start

    def _on_part_end(self) -> None:
        name, text = self._name, self._text.decode(errors="replace")
        if self._file:
            if not self._file.size:
                raise InvalidRequest(f"The file in `{name}` is empty.", param=name)
        elif (earlier := self.fields.get(name)) is not None:
            self.fields[name] = [*earlier, text] if type(earlier) is list else [earlier, text]
        elif text:  # A browser's form sends what was left blank.
            self.fields[name] = text

    def _on_end(self) -> None:
        self._is_complete = True


def _options(header: str | bytes) -> dict[str, str]:
    found = parse_options_header(header)[1].items()
    return {name.decode("latin-1"): value.decode(errors="replace") for name, value in found}


def _malformed(cause: str) -> InvalidRequest:
    return InvalidRequest(f"The body is not valid `multipart/form-data`. {cause}.")


def _append(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()


def _read_at(file: BinaryIO, position: int, size: int) -> bytes:
    file.seek(position)
    return file.read(size)
