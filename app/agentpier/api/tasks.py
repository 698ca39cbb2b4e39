"""The routes for speech, images, reranking, moderation and plain completions."""

from collections.abc import Awaitable
from functools import partial

from agentpier.api.call import Call, header_text
from agentpier.api.model_route import ModelRoute
from agentpier.api.uploads import FormReader, Spool
from agentpier.api.viewer import STREAM_HEADERS, Viewer
from agentpier.core.errors import as_error
from agentpier.core.parts import WRITTEN, Part, Payload
from agentpier.core.request import Request
from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.chat.client_answer import envelope
from agentpier.formats.codec import present
from agentpier.formats.framing import sse
from agentpier.formats.tasks.answer import EVENTS
from agentpier.formats.tasks.audio import length_of
from agentpier.formats.tasks.request import TASKS, Submission
from agentpier.formats.tasks.task import ModelTask
from agentpier.runs.lifecycle import perform
from agentpier.runs.operations import DoTask


async def answer_task(task: ModelTask, call: Call) -> None:
    viewer, spool, response = Viewer(call), Spool(), _TaskResponse(call)
    viewer.run.operation = task.name

    async def read() -> DoTask:
        submission = await _read(task, call, spool)
        asked = await call.translate(submission.checked, {})
        viewer.begin(Request(messages=[], model=asked.model, params=present(user=asked.user)))
        return DoTask(submission, response.write)

    try:
        with viewer:
            await perform(call.engine, viewer.run, read)
    except Exception as error:
        if not response.has_begun:
            raise
        await response.break_off(error)
    else:
        await response.end()
    finally:
        await spool.aclose()


async def _read(task: ModelTask, call: Call, spool: Spool) -> Submission:
    is_form = call.headers.get("content-type", "").lower().startswith("multipart/form-data")
    if not (is_form and task.file_fields):
        # A route that can only take a form says so, whatever the body is.
        return Submission(task, {} if task.hears_audio else await call.json())
    form = FormReader(call, task, spool)
    await form.read()
    if task.hears_audio and form.files:
        audio = await spool.use(length_of, form.files[0].size)
        return Submission(task, form.fields, form.files, audio)
    return Submission(task, form.fields, form.files)


class _TaskResponse:
    """The end of an answer waits until its run is settled, so a client never outruns its bill."""

    def __init__(self, call: Call) -> None:
        self.has_begun = False
        self._call = call
        self._content_type = ""
        self._ending: list[bytes] = []

    def write(self, parts: list[Part]) -> Awaitable[None]:
        now: list[bytes] = []
        for part in parts:
            if type(part) is Payload:
                self._content_type = part.content_type
                (self._ending if part.is_last else now).append(part.data)
        return self._send(b"".join(now)) if now else WRITTEN

    async def end(self) -> None:
        body = b"".join(self._ending)
        if self.has_begun or self._content_type == EVENTS:
            await self._send(body, is_last=True)
        else:
            self._hold(body)
            await self._call.respond(body, more=[self._type_header()])

    async def break_off(self, error: Exception) -> None:
        """Audio has no place for an error. Left unfinished, its connection is closed."""
        if self._content_type == EVENTS:
            await self._send(sse(envelope(as_error(error))), is_last=True)

    async def _send(self, data: bytes, *, is_last: bool = False) -> None:
        call = self._call
        self._hold(data)
        if not self.has_begun:
            self.has_begun = True
            headers = [self._type_header(), *STREAM_HEADERS, *call.run_headers()]
            await call.send({"type": "http.response.start", "status": 200, "headers": headers})
        if len(data) > LARGE_BYTES:
            await call.send_large(data, is_last=is_last)
        else:
            await call.send({"type": "http.response.body", "body": data, "more_body": not is_last})

    def _hold(self, data: bytes) -> None:
        if len(data) > LARGE_BYTES:
            self._call.hold_answer(len(data))

    def _type_header(self) -> tuple[bytes, bytes]:
        return b"content-type", header_text(self._content_type).encode()


def _route(path: str, task: ModelTask) -> ModelRoute:
    handler = partial(answer_task, task)
    handler.__name__ = path.strip("/").replace("/", "_")  # type: ignore[attr-defined]
    handler.__doc__ = task.summary
    return ModelRoute(path, handler, task.shape, files=task.file_fields)


model_routes = [
    *(_route(f"/v1{task.path}", task) for task in TASKS.values()),
    # Cohere's newer clients and vLLM's add these to a bare address.
    *(_route(path, TASKS["rerank"]) for path in ("/v2/rerank", "/rerank")),
]
