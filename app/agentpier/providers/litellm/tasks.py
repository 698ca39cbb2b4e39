"""Speech, images and the other tasks through litellm, which holds each file and answer whole."""

import io
import re
from collections.abc import AsyncGenerator
from copy import deepcopy
from typing import Any, NamedTuple

import msgspec

from agentpier.core.errors import InvalidRequest, Unsupported
from agentpier.core.messages import Json
from agentpier.core.parts import Part
from agentpier.core.tasks import TaskRequest, UploadedFile
from agentpier.core.threads import in_thread_if
from agentpier.formats.codec import encode
from agentpier.formats.tasks.answer import TaskDecoder
from agentpier.formats.tasks.audio import TEXT_FORMATS, SpeechDecoder, audio_type
from agentpier.formats.tasks.request import TASKS, encode_request
from agentpier.formats.tasks.subtitles import as_text
from agentpier.providers.litellm.bridge import BridgedCall
from agentpier.providers.litellm.library import litellm


class _Function(NamedTuple):
    name: str
    arguments: str
    """The only fields of a client's request that the function gets.

    litellm takes hundreds more, and some of those name addresses.
    """


_IMAGE = "prompt n size quality response_format background output_format output_compression user"
_FUNCTIONS = {
    "transcription": _Function(
        "atranscription", "language prompt response_format temperature timestamp_granularities"
    ),
    "speech": _Function("aspeech", "input voice instructions response_format speed"),
    "image_generation": _Function("aimage_generation", f"{_IMAGE} style moderation"),
    "image_edit": _Function("aimage_edit", f"{_IMAGE} input_fidelity"),
    "rerank": _Function("arerank", "query documents top_n max_chunks_per_doc max_tokens_per_doc"),
    "moderation": _Function("amoderation", "input"),
    "text_completion": _Function(
        "atext_completion",
        "prompt suffix max_tokens n best_of echo logprobs logit_bias stop seed temperature top_p "
        "presence_penalty frequency_penalty user",
    ),
}
_ANSWERED_HERE = {"model", "stream", "stream_options", "stream_format"}
_NUMBERS = {"n", "temperature", "output_compression"}
_VOICE = re.compile(r"(?!.*\.\.)[\w .:+-]{1,200}")
"""For some providers, litellm puts the voice into an address."""
_NO_SPEECH = "Unable to map the custom llm provider"
"""litellm goes on to list all of its providers."""
_COPIES = 4


def weigh_files(request: TaskRequest) -> int:
    return _COPIES * sum(file.size for file in request.files)


async def arguments_for(request: TaskRequest, provider: str) -> Json:
    # litellm would send another provider's moderation, and its key, to OpenAI.
    has_moderation = provider == "openai" or provider in litellm.openai_compatible_providers
    if request.task not in _FUNCTIONS or (request.task == "moderation" and not has_moderation):
        raise _lacking(request)
    allowed, arguments = _FUNCTIONS[request.task].arguments.split(), deepcopy(request.options)
    for spelled, value in encode_request(request, "").items():
        if (name := spelled.removesuffix("[]")) in allowed:
            arguments[name] = _typed(spelled, value)
        elif name not in _ANSWERED_HERE and spelled in request.fields:
            request.dropped.add(name)
    if "voice" in request.fields and not _VOICE.fullmatch(str(request.fields["voice"])):
        raise InvalidRequest("Through litellm, `voice` must be a voice's name.", param="voice")
    if request.task == "image_edit" and not request.files:
        raise Unsupported("Through litellm, send the images as files in a form.", param="images")
    if request.task == "transcription" and arguments.get("response_format") in TEXT_FORMATS:
        is_timed = arguments["response_format"] != "text"
        arguments["response_format"] = "verbose_json" if is_timed else "json"
    if request.task == "text_completion" and request.stream:
        arguments |= {"stream": True, "stream_options": {"include_usage": True}}
    for file in request.files:
        name, given = file.field.removesuffix("[]"), await _in_memory(file)
        arguments[name] = [*arguments.get(name, ()), given] if name == "image" else given
    return arguments


async def task_batches(
    request: TaskRequest, arguments: Json, bridged: BridgedCall
) -> AsyncGenerator[list[Part], None]:
    decoder = TASKS[request.task].decoder(request)
    try:
        answer = await getattr(litellm, _FUNCTIONS[request.task].name)(**arguments)
    except Exception as error:
        if _NO_SPEECH in str(error):
            raise _lacking(request) from None
        raise
    if getattr(answer, "data", None) == [] and not bridged.has_sent:
        raise _lacking(request)  # litellm calls it a success with no images.
    parts: list[Part] = []
    if arguments.get("stream"):
        async for chunk in answer:
            decoder.frame(encode(_fields(chunk)), parts)
            yield [*parts, decoder.usage]
            parts = []
    elif isinstance(decoder, SpeechDecoder):
        kind = answer.response.headers.get("content-type", "")
        kind = kind if kind.startswith("audio/") else audio_type(request.fields)
        decoder.piece(await answer.aread(), kind, parts)
    else:
        await in_thread_if(request.task.startswith("image"), _read, answer, decoder, parts)
    decoder.close(parts)
    yield parts


def _lacking(request: TaskRequest) -> Unsupported:
    return Unsupported(f"Through litellm, this provider has no {request.task}.", param="model")


async def _in_memory(file: UploadedFile) -> io.BytesIO:
    content = io.BytesIO()
    async for piece in file.pieces():
        content.write(piece)
    content.name = file.filename
    content.seek(0)
    return content


def _read(answer: Any, decoder: TaskDecoder, parts: list[Part]) -> None:
    fields, format = _fields(answer), decoder.request.fields.get("response_format")
    if decoder.request.task == "transcription" and format in TEXT_FORMATS:
        decoder.note(fields)
        units = decoder.usage.units or decoder.request.extent.likely.units or {}
        decoder.whole(as_text(fields, format, units["seconds"]).encode(), parts)
    else:
        decoder.whole(encode(fields), parts)


def _fields(answer: Any) -> Json:
    fields: Json = answer.model_dump(exclude_none=True, warnings=False)
    fields.get("usage", {}).pop("cost", None)  # litellm's estimate knows nothing of `prices:`.
    return fields


def _typed(name: str, value: object) -> object:
    """The values of a form are all text."""
    if name.endswith("[]") and not isinstance(value, list):
        return [value]
    if name in _NUMBERS and isinstance(value, str):
        try:
            return msgspec.json.decode(value, type=int | float)
        except msgspec.DecodeError:
            raise InvalidRequest(f"`{name}` must be a number.", param=name) from None
    return value
