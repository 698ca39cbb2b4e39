"""Speech to text, and text to speech."""

import base64
import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, BinaryIO, Literal

from msgspec import Meta
from msgspec.structs import replace

from agentpier.core.messages import Json
from agentpier.core.parts import Part, Payload, Usage
from agentpier.core.tasks import Extent
from agentpier.formats.codec import encode, present, unreadable
from agentpier.formats.tasks.answer import DONE, EVENTS, TaskDecoder, has_finish, named
from agentpier.formats.tasks.task import (
    Attached,
    AudioLength,
    ModelTask,
    TaskFields,
    Words,
    likely_tokens,
    size_of,
)

TEXT_FORMATS = ("text", "srt", "vtt")

# Bytes for a second of sound: at 32 kbit/s, and at Opus's lowest rate of 6 kbit/s.
_USUAL_RATE, _LOWEST_RATE = 4000, 750
# Tokens that a model hears and writes in a second. OpenAI hears about 17, and Gemini 32.
_USUAL_TOKENS, _MOST_TOKENS = (17, 4), (32, 16)
# Tokens of sound for a byte of text. OpenAI's prices imply 21 a second, in which 15 letters pass.
_USUAL_SPOKEN, _MOST_SPOKEN = 1.4, 6


class TranscriptionRequest(TaskFields, kw_only=True):
    prompt: str | None = None
    response_format: (
        Literal["json", "text", "srt", "verbose_json", "vtt", "diarized_json"] | None
    ) = None
    temperature: float | None = None
    stream: bool | None = None


class SpeechRequest(TaskFields, kw_only=True):
    input: Words
    voice: str | Json | None = None
    instructions: str | None = None
    response_format: str | None = None
    speed: Annotated[float, Meta(ge=0.1, le=10)] | None = None
    stream_format: Literal["sse", "audio"] | None = None

    @property
    def stream(self) -> bool:
        return self.stream_format == "sse"


def length_of(file: BinaryIO, size: int) -> AudioLength:
    """This reads the file, so call it off the loop."""
    from tinytag import TinyTag, TinyTagException

    file.seek(0)
    with suppress(TinyTagException):
        tag = TinyTag.get(file_obj=file, tags=False)
        if str(tag.mime_type).startswith("audio/wav") and tag.is_lossless and tag.bitrate:
            # A recorder that writes as it goes leaves a made-up length in the header.
            most = size / (tag.bitrate * 125)
            return AudioLength(min(tag.duration or most, most), most, True)
        if tag.duration:
            # A compressed file can be far longer than its header says.
            return AudioLength(tag.duration, max(tag.duration, size / _LOWEST_RATE), True)
    return AudioLength(size / _USUAL_RATE, size / _LOWEST_RATE, False)


def audio_type(fields: Json) -> str:
    """The media type of the speech that a request asks for, where no provider has named it."""
    format = fields.get("response_format")
    return f"audio/{format}" if format in ("opus", "aac", "flac", "wav", "pcm") else "audio/mpeg"


def _measure_transcription(asked: TranscriptionRequest, attached: Attached) -> Extent:
    def usage(seconds: float, prompt: int, tokens: tuple[int, int]) -> Usage:
        heard, written = (math.ceil(seconds * rate) for rate in tokens)
        return Usage(
            prompt + heard, written, media={"audio_input": heard}, units={"seconds": seconds}
        )

    audio, prompt = attached.audio, size_of([asked.prompt])
    return Extent(
        likely=usage(round(audio.seconds, 2), likely_tokens(prompt), _USUAL_TOKENS),
        most=usage(math.ceil(audio.most), prompt, _MOST_TOKENS),
        exact=frozenset({"seconds"} if audio.is_known else ()),
    )


def _measure_speech(asked: SpeechRequest, _: Attached) -> Extent:
    def usage(read: int, rate: float) -> Usage:
        spoken = math.ceil(size_of([asked.input]) * rate / (asked.speed or 1))
        return Usage(
            read, spoken, media={"audio_output": spoken}, units={"characters": len(asked.input)}
        )

    size = size_of([asked.input, asked.instructions])
    likely, most = usage(likely_tokens(size), _USUAL_SPOKEN), usage(size, _MOST_SPOKEN)
    return Extent(likely, most, exact=frozenset({"characters"}))


class TranscriptDecoder(TaskDecoder):
    required = "text"
    last_events = ("transcript.text.done", "transcription.done")  # The second is Mistral's.

    def note(self, answer: Json) -> None:
        super().note(answer)
        self.count("seconds", answer.get("duration"))
        if isinstance(usage := answer.get("usage"), dict):
            self.count("seconds", usage.get("seconds", usage.get("prompt_audio_seconds")))

    def whole(self, body: bytes, parts: list[Part], /) -> None:
        if self.request.fields.get("response_format") not in TEXT_FORMATS:
            super().whole(body, parts)
        elif self.request.stream:
            super().whole(encode({"text": body.decode(errors="replace")}), parts)
        else:
            parts.append(Payload(body, "text/plain; charset=utf-8", is_last=True))
            self.is_finished = True

    def passed_on(self, event: Json) -> bytes:
        self.is_finished |= has_finish(event)  # vLLM streams in the shape of a chat.
        return super().passed_on(event)

    def as_stream(self, answer: Json) -> Iterable[bytes]:
        text, usage = answer["text"], answer.get("usage")
        yield named({"type": "transcript.text.delta", "delta": text})
        yield named(present(type="transcript.text.done", text=text, usage=usage))
        yield DONE


class SpeechDecoder(TaskDecoder):
    last_events = ("speech.audio.done",)
    output = "audio_output"

    def whole(self, body: bytes, parts: list[Part], /) -> None:
        """Mistral wraps its audio in JSON."""
        try:
            audio = base64.b64decode(self.read(body)["audio_data"])
        except (KeyError, TypeError, ValueError):
            raise unreadable("It is JSON, and not audio") from None
        self.piece(audio, audio_type(self.request.fields), parts)

    def piece(self, data: bytes, content_type: str, parts: list[Part]) -> None:
        """The next bytes of the audio."""
        self.is_finished = True
        if self.request.stream:
            event = {"type": "speech.audio.delta", "audio": base64.b64encode(data).decode()}
            data, content_type = named(event), EVENTS
        parts.append(Payload(data, content_type))

    def close(self, parts: list[Part]) -> None:
        if self.request.stream and self.is_finished and not self.done:
            parts.append(Payload(named({"type": "speech.audio.done"}), EVENTS, is_last=True))
        super().close(parts)


TRANSCRIPTION = ModelTask(
    name="transcription",
    path="/audio/transcriptions",
    summary="Turn speech into text.",
    shape=TranscriptionRequest,
    measure=_measure_transcription,
    decoder=TranscriptDecoder,
    file_fields=("file",),
    hears_audio=True,
)
TRANSLATION = replace(
    TRANSCRIPTION,
    name="translation",
    path="/audio/translations",
    summary="Turn speech into English text.",
)
SPEECH = ModelTask(
    name="speech",
    path="/audio/speech",
    summary="Turn text into speech.",
    shape=SpeechRequest,
    measure=_measure_speech,
    decoder=SpeechDecoder,
)
