"""Reads a client's request for a task, and writes the fields that a provider gets."""

from collections.abc import Sequence

from msgspec import Struct

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import Json, Native
from agentpier.core.tasks import FORMAT, TaskRequest, UploadedFile
from agentpier.formats.codec import present, set_fields, validate
from agentpier.formats.options import forwarded, with_defaults
from agentpier.formats.tasks import audio, completion, images, moderation, rerank
from agentpier.formats.tasks.task import Attached, AudioLength, ModelTask, TaskFields

TASKS = {
    task.name: task
    for task in (
        audio.TRANSCRIPTION,
        audio.TRANSLATION,
        audio.SPEECH,
        images.IMAGE_GENERATION,
        images.IMAGE_EDIT,
        rerank.RERANK,
        moderation.MODERATION,
        completion.COMPLETION,
    )
}

_NAMES_A_MODEL = ("svg",)
"""These name a further model, for which the key's permissions and budget were not checked."""


class Submission(Struct, frozen=True):
    """A request as its client sent it. The values of a form are all text."""

    task: ModelTask
    fields: Json
    files: Sequence[UploadedFile] = ()
    audio: AudioLength = Attached().audio

    def checked(self, defaults: Json) -> TaskFields:
        task, given = self.task, set_fields(self.fields)
        if task.file_fields:
            needed = task.file_fields[0]
            names = {file.field.removesuffix("[]") for file in self.files}
            if needed not in names and (task.hears_audio or self.files or "images" not in given):
                message = f"`{needed}` is required, as a file in a `multipart/form-data` body."
                raise InvalidRequest(message, param=needed)
        return validate(defaults | given, task.shape, is_text=bool(self.files))

    def request(self, params: Json, options: Json, dropped: set[str]) -> TaskRequest:
        """With a profile's `params` and `options`, which can change what the request costs."""
        known = self.task.shape.__struct_fields__
        shared = {name: value for name, value in (params | options).items() if name in known}
        asked = self.checked(shared)
        fields = {name: value for name, value in params.items() if name in shared}
        for name, value in set_fields(self.fields, ["model"]).items():
            # A server written in Go takes `N` for `n`, which was neither checked nor paid for.
            plain = name.casefold().partition("[")[0]
            if plain in _NAMES_A_MODEL or (plain != name and plain in known):
                dropped.add(name)
            else:
                fields[name] = value
        extent = self.task.measure(asked, Attached(len(self.files), self.audio))
        return TaskRequest(
            task=self.task.name,
            model=asked.model,
            native=Native(FORMAT, fields),
            params=present(max_tokens=getattr(asked, "max_tokens", None)),
            options=options,
            dropped=dropped,
            extent=extent,
            stream=bool(getattr(asked, "stream", False)),
            files=self.files,
        )


def encode_request(request: TaskRequest, model: str) -> Json:
    fields = {"model": model} | forwarded(request.native, FORMAT, request.dropped) | request.params
    fields = with_defaults(fields, request.options)
    return prepare(fields) if (prepare := TASKS[request.task].prepare) else fields
