"""OpenAI's routes for speech, images, moderation and completions, and servers that rerank."""

import base64
import hashlib
import io
import wave
from dataclasses import dataclass

from aiohttp import web

from tests.support.fake_openai import FakeOpenAI
from tests.support.upstream import Failure, Raw, Refused, require, sse

AUDIO = b"ID3" + bytes(range(256)) * 40
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
PICTURE = base64.b64encode(PNG).decode()
HEARD = "Hello there."
SUBTITLES = {
    "text": f"{HEARD}\n",
    "srt": f"1\n00:00:00,000 --> 00:00:01,500\n{HEARD}\n\n",
    "vtt": f"WEBVTT\n\n00:00:00.000 --> 00:00:01.500\n{HEARD}\n\n",
}
IMAGE_USAGE = {
    "input_tokens": 50,
    "input_tokens_details": {"text_tokens": 10, "image_tokens": 40},
    "output_tokens": 200,
    "total_tokens": 250,
}

_AUDIO_ENDINGS = (".flac", ".mp3", ".mp4", ".mpeg", ".mpga", ".m4a", ".ogg", ".wav", ".webm")
_HEARING = "file model prompt response_format temperature"
_DRAWING = "model prompt n size quality response_format stream partial_images user background"
_FIELDS = {
    "audio/transcriptions": f"{_HEARING} language stream timestamp_granularities[] include[]",
    "audio/translations": _HEARING,
    "audio/speech": "model input voice instructions response_format speed stream_format",
    "images/generations": f"{_DRAWING} style output_format",
    "images/edits": f"{_DRAWING} image image[] images mask",
    "moderations": "model input",
    "completions": "model prompt suffix max_tokens n stop seed stream stream_options temperature "
    "user n_predict",
    "fim/completions": "model prompt suffix max_tokens stop random_seed stream temperature",
    "rerank": "model query documents top_n",
}


def wav(seconds):
    data = io.BytesIO()
    with wave.open(data, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(int(seconds * 16000)))
    return data.getvalue()


@dataclass
class Received:
    """A file in a form."""

    filename: str
    content_type: str
    size: int
    sha256: str

    def holds(self, data):
        return (self.size, self.sha256) == (len(data), hashlib.sha256(data).hexdigest())


class FakeTasks(FakeOpenAI):
    """A task with no step in the script gets the answer that its request calls for.

    `vendor` may also be `azure`. Reranking follows `cohere`, `vllm` or else llama.cpp.
    """

    seconds = 3
    """How long any audio is said to be."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.paths = []

    def routes(self):
        bases = ["/v1", "/v2", "/beta", "/openai/v1", "/openai/deployments/{deployment}"]
        paths = [f"{base}/{{task:{'|'.join(_FIELDS)}}}" for base in bases]
        return [*super().routes(), *(web.post(path, self._task) for path in paths)]

    async def _task(self, request):
        task, is_form = request.match_info["task"], request.content_type == "multipart/form-data"
        body = await _form(request) if is_form else await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        self.paths.append(request.raw_path)
        try:
            self._check_task(request, task, body, is_form)
            usual = getattr(self, f"_{task.rpartition('/')[2]}")(body)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return self._fail(Failure(refusal.status, str(refusal)))
        step = self._steps.popleft() if self._steps else usual
        if callable(step):
            step = await step(request) or usual
        if isinstance(step, web.StreamResponse):
            return step
        if isinstance(step, Failure):
            return self._fail(step)
        return await self._play(step if isinstance(step, Raw) else Raw(step), request, body)

    def _check_task(self, request, task, body, is_form):
        if self.vendor == "azure":
            require(request.headers.get("api-key") == self.key, "Invalid subscription key.", 401)
            require(request.query.get("api-version"), "Resource not found", 404)
        else:
            sent = request.headers.get("authorization")
            require(sent == f"Bearer {self.key}", f"Incorrect API key: {sent}", 401)
        require(not is_form or request.content_length, "Length required.", 411)
        require(is_form == ("audio/t" in task) or task == "images/edits", "Wrong content type.")
        unknown = body.keys() - _FIELDS[task].split()
        require(not unknown, f"Unknown parameter: {unknown}")
        require(None not in body.values(), "A field is null.")
        require(body.get("model"), "You must provide a model parameter.")

    def _transcriptions(self, body):
        require(body["file"].filename.endswith(_AUDIO_ENDINGS), "Invalid file format.")
        require(body["file"].size <= 25 << 20, "Maximum content size limit exceeded.", 413)
        format = body.get("response_format", "json")
        if "whisper" not in body["model"]:
            require(format in ("json", "text"), f"{format} is not compatible with this model.")
            details = {"audio_tokens": 50, "text_tokens": 10}
            usage = {"type": "tokens", "input_tokens": 60, "output_tokens": 4, "total_tokens": 64}
            answer = {"text": HEARD, "usage": usage | {"input_token_details": details}}
            if body.get("stream") != "true":
                return answer
            deltas = [{"type": "transcript.text.delta", "delta": d} for d in ("Hello", " there.")]
            return _events(*deltas, {"type": "transcript.text.done", **answer}, done=True)
        if format in SUBTITLES:  # Whisper ignores `stream`.
            return Raw(SUBTITLES[format], content_type="text/plain; charset=utf-8")
        answer = {"text": HEARD, "usage": {"type": "duration", "seconds": self.seconds}}
        if format == "verbose_json":
            segments = [{"id": 0, "start": 0.0, "end": 1.5, "text": HEARD}]
            return answer | {"duration": self.seconds, "language": "english", "segments": segments}
        return answer

    _translations = _transcriptions

    def _speech(self, body):
        require(body.get("voice"), "`voice` is required.")
        require(len(body["input"]) <= 4096, "`input` is too long.")
        if body.get("stream_format") == "sse" and not body["model"].startswith("tts-1"):
            usage = {"input_tokens": 5, "output_tokens": 100, "total_tokens": 105}
            delta = {"type": "speech.audio.delta", "audio": base64.b64encode(AUDIO).decode()}
            return _events(delta, {"type": "speech.audio.done", "usage": usage})
        format = body.get("response_format", "mp3")
        return Raw(AUDIO, content_type=f"audio/{format.replace('mp3', 'mpeg')}", seed=1)

    def _generations(self, body, event="image_generation"):
        count = int(body.get("n", 1))
        if "gpt-image" not in body["model"]:
            image = {"url": "https://images.example/1.png"}
            image = {"b64_json": PICTURE} if body.get("response_format") == "b64_json" else image
            return {"created": 1, "data": [image] * count}
        require("response_format" not in body, "Unknown parameter: 'response_format'.")
        if body.get("stream") not in (True, "true"):
            return {"created": 1, "data": [{"b64_json": PICTURE}] * count, "usage": IMAGE_USAGE}
        partial = {"type": f"{event}.partial_image", "b64_json": PICTURE, "partial_image_index": 0}
        last = {"type": f"{event}.completed", "b64_json": PICTURE, "usage": IMAGE_USAGE}
        return _events(*[partial] * int(body.get("partial_images", 0)), *[last] * count)

    def _edits(self, body):
        require(body.keys() & {"image", "image[]", "images"}, "Missing parameter: 'image'.")
        require(not isinstance(body.get("image"), list), "Duplicate parameter: 'image'.")
        return self._generations(body, "image_edit")

    def _moderations(self, body):
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        flags = ["kill" in str(text) for text in texts]
        results = [{"flagged": flag, "categories": {"violence": flag}} for flag in flags]
        return {"id": "modr-1", "model": body["model"], "results": results}

    def _completions(self, body):
        require(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
        head = {"id": "cmpl-1", "object": "text_completion", "created": 1, "model": body["model"]}
        usage = {"usage": {"prompt_tokens": 8, "completion_tokens": 2, "total_tokens": 10}}

        def saying(text, reason=None):
            said = {"text": text}
            if self.vendor == "mistral":
                said = {"delta" if body.get("stream") else "message": {"content": text}}
            return head | {"choices": [{"index": 0, "finish_reason": reason, **said}]}

        if not body.get("stream"):
            return saying("a + b", "stop") | usage
        chunks = [saying("a +"), saying(" b", "stop")]
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append(head | {"choices": []} | usage)
        return _events(*chunks, done=True)

    def _rerank(self, body):
        documents, wanted = body["documents"], set(body["query"].split())
        require(all(type(each) is str for each in documents), "documents must be strings", 422)
        results = [
            {"index": index, "relevance_score": len(wanted & set(text.split())) / len(wanted)}
            for index, text in enumerate(documents)
        ]
        results.sort(key=lambda result: -result["relevance_score"])
        results = results[: body.get("top_n")]
        if self.vendor == "cohere":
            return {"id": "r-1", "results": results, "meta": {"billed_units": {"search_units": 1}}}
        if self.vendor == "vllm":
            results = [r | {"document": {"text": documents[r["index"]]}} for r in results]
        return {"model": body["model"], "usage": {"total_tokens": 30}, "results": results}


def _events(*events, done=False):
    frames = b"".join(sse(event, event.get("type")) for event in events)
    return Raw(frames + b"data: [DONE]\n\n" * done, seed=2)


async def _form(request):
    """A name that ends in `[]`, or comes again, has a list."""
    fields = {}
    async for part in await request.multipart():
        if part.filename is None:
            value = await part.text()
        else:
            digest, size = hashlib.sha256(), 0
            while piece := await part.read_chunk(1 << 18):
                digest.update(piece)
                size += len(piece)
            value = Received(part.filename, part.headers["content-type"], size, digest.hexdigest())
        fields.setdefault(part.name, []).append(value)
    return {k: v if k.endswith("[]") or len(v) > 1 else v[0] for k, v in fields.items()}
