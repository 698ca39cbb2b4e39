"""One attempt at a task on a server that has OpenAI's routes."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from agentpier.core.parts import Part, Write
from agentpier.core.tasks import TaskRequest
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.formats.chat.quirks import Quirks
from agentpier.formats.codec import encode, unreadable
from agentpier.formats.tasks.answer import TaskDecoder
from agentpier.formats.tasks.audio import SpeechDecoder, audio_type
from agentpier.formats.tasks.completion import COMPLETION, fit_to_vendor
from agentpier.formats.tasks.request import TASKS, encode_request
from agentpier.providers.http.body import Form, Upload
from agentpier.providers.http.relay import StreamRelay
from agentpier.providers.http.response import Response
from agentpier.providers.spec import Endpoint
from agentpier.providers.transport import Transport


class SuffixIgnored(Exception):
    """The server has begun an answer that takes no account of the `suffix`."""


class TaskAddress(NamedTuple):
    endpoint: Endpoint
    path: str
    headers: Mapping[str, str]


async def send_task(
    transport: Transport,
    address: TaskAddress,
    request: TaskRequest,
    model: str,
    quirks: Quirks,
    write: Write,
) -> None:
    fields = encode_request(request, model)
    if request.task == COMPLETION.name:
        fields = fit_to_vendor(fields, quirks, request.dropped)
    body = Form([*_texts(fields), *_uploads(request)]) if request.files else fields
    decoder = TASKS[request.task].decoder(request)
    prepared = transport.prepare(*address, body, request.hints.via)
    response = await transport.request(prepared, body, decoder.failure)
    parts: list[Part] = []
    try:
        if has_suffix(request) and response.header(b"server") == "llama.cpp":
            raise SuffixIgnored
        await _read(transport, response, decoder, write, parts)
        decoder.close(parts)
    finally:
        transport.release(response)
    await write(parts)


def has_suffix(request: TaskRequest) -> bool:
    return request.task == COMPLETION.name and bool(request.fields.get("suffix"))


def address_of(
    task: str, endpoint: Endpoint, quirks: Quirks, headers: Mapping[str, str]
) -> TaskAddress:
    path = quirks.completions_path if task == COMPLETION.name else TASKS[task].path
    if path.startswith(".."):
        endpoint = replace(endpoint, base_url=endpoint.base_url.removesuffix("/v1"))
    return TaskAddress(endpoint, path.removeprefix(".."), headers)


async def _read(
    transport: Transport, response: Response, decoder: TaskDecoder, write: Write, parts: list[Part]
) -> None:
    kind = response.header(b"content-type").lower()
    if kind.startswith("text/html"):
        raise unreadable("It is HTML: check the base URL")
    if kind.startswith("text/event-stream"):
        await StreamRelay(response, decoder, write, transport.sizes).run()
    elif isinstance(decoder, SpeechDecoder) and not kind.startswith("application/json"):
        kind = kind if kind.startswith("audio/") else audio_type(decoder.request.fields)
        while data := await response.read_some():
            audio: list[Part] = []
            decoder.piece(data, kind, audio)
            await write(audio)
    else:
        answer = await transport.read(response)
        await in_thread_if(len(answer) > LARGE_BYTES, decoder.whole, answer, parts)


def _texts(fields: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """A form's text fields.

    A name that came several times has a list of values, and a value from a profile may be any JSON.
    """
    for name, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            yield name, value if isinstance(value, str) else encode(value).decode()


def _uploads(request: TaskRequest) -> Iterator[tuple[str, Upload]]:
    for file in request.files:
        yield file.field, Upload(file.filename, file.content_type, file.pieces(), file.size)
