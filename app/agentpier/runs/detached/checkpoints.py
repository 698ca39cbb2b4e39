"""The stored shape of a run: how it began, and then what each checkpoint changed.

A later version must read what this one has written, so a new field needs a default. Anything else
needs a new `VERSION`, and code here that reads the older ones.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from msgspec import Raw, Struct, convert, json

from agentpier.core.errors import AgentpierError, ContextOverflow, RunAborted
from agentpier.core.events import Event
from agentpier.core.messages import Json, Message
from agentpier.core.run import Publish, Run
from agentpier.formats.codec import encode
from agentpier.runs.stored_responses import Turn

VERSION = 1

_LISTS = ("transcript", "events")
_TABLES = ("results", "pending")
_WHOLE = [f.name for f in dataclasses.fields(Run) if f.name not in ("request", *_LISTS, *_TABLES)]
_CHARGES = ("usage", "cost_usd", "partial", "unpriced")


class WrittenByNewerVersion(Exception):
    """During a rolling upgrade, such a run is left to the replicas that can read it."""


class Failure(Struct, omit_defaults=True):
    """An error as plain data."""

    code: str
    status: int
    message: str
    param: str | None = None
    retry_after: float | None = None
    headers: dict[str, str] = {}
    overflow: tuple[int | None, int | None] | None = None

    @classmethod
    def of(cls, error: AgentpierError) -> Self:
        overflow = (error.tokens, error.limit) if isinstance(error, ContextOverflow) else None
        details = (error.param, error.retry_after, error.headers, overflow)
        return cls(error.code, error.status, error.message, *details)

    def error(self) -> AgentpierError:
        kind = RunAborted if self.code == RunAborted.code else AgentpierError
        error = (
            ContextOverflow(self.message, *self.overflow) if self.overflow else kind(self.message)
        )
        error.code, error.status, error.param = self.code, self.status, self.param
        error.retry_after, error.headers = self.retry_after, dict(self.headers)
        return error


class Marks(Struct):
    """The values by which a resend finds a run. The last is the run's own."""

    names: list[str]
    seconds: float
    """How long after its end the run can be joined."""


class Start(Struct, kw_only=True):
    """The first entry."""

    version: int
    run: Json
    key_digest: str | None
    turn: Turn | None
    """What is stored with the response, if there is to be one."""
    keep_seconds: float
    """How long the output can be read once the run has ended."""
    marks: Marks | None = None
    # `load` gathers these from the later entries.
    recalled: dict[str, bytes | None] = {}
    """By name, the values that the run has read of its conversation's past."""
    setbacks: int = 0
    """How often in a row it has woken, and found something unavailable."""


class _Versioned(Struct):
    version: int


class _Checkpoint(Struct, omit_defaults=True):
    fields: Json = {}
    appended: dict[str, list[Any]] = {}
    patched: dict[str, Json] = {}
    """By table and key. None removes the key."""
    error: Failure | None = None
    recalled: dict[str, bytes | None] = {}
    setbacks: int | None = None


def first_entry(
    run: Run,
    key_digest: str | None,
    turn: Turn | None,
    keep_seconds: float,
    marks: Marks | None = None,
) -> bytes:
    fields = {field.name: getattr(run, field.name) for field in dataclasses.fields(run)}
    return encode(
        Start(
            version=VERSION,
            run=fields,
            key_digest=key_digest,
            turn=turn,
            keep_seconds=keep_seconds,
            marks=marks,
        )
    )


def recalled_entry(values: dict[str, bytes | None]) -> bytes:
    return encode(_Checkpoint(recalled=values))


def setbacks_entry(count: int) -> bytes:
    return encode(_Checkpoint(setbacks=count))


def read_start(entry: bytes) -> Start:
    if json.decode(entry, type=_Versioned).version > VERSION:
        raise WrittenByNewerVersion
    return json.decode(entry, type=Start)


def load(entries: Sequence[bytes], publish: Publish, now: float) -> tuple[Start, Run]:
    start, error = read_start(entries[0]), None
    fields: Json = start.run | {"events": []}
    start.run = {}
    for entry in entries[1:]:
        checkpoint = json.decode(entry, type=_Checkpoint)
        fields |= checkpoint.fields
        for name, items in checkpoint.appended.items():
            fields[name] += items
        for name, patch in checkpoint.patched.items():
            fields[name] |= patch
        error = checkpoint.error or error
        start.recalled |= checkpoint.recalled
        if checkpoint.setbacks is not None:
            start.setbacks = checkpoint.setbacks
    for name in _TABLES:
        fields[name] = {key: value for key, value in fields[name].items() if value is not None}
    run = convert(fields, Run)
    run.attach(publish, max(now - run.started, 0))
    kinds = dict(_event_kinds(Event))
    run.events += [convert(e, kinds[e["type"]]) for e in fields["events"] if e["type"] in kinds]
    run.error = error.error() if error else None
    return start, run


class Differ:
    """Makes each checkpoint from what has changed, so that its cost does not grow with the run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._fields = {name: encode(getattr(run, name)) for name in _WHOLE}
        self._lengths = {name: len(getattr(run, name)) for name in _LISTS}
        self._tables = {name: dict(getattr(run, name)) for name in _TABLES}

    @property
    def unsaved_turns(self) -> list[Message]:
        return self._run.transcript[self._lengths["transcript"] :]

    def everything(self) -> bytes:
        run = self._run
        error = Failure.of(run.error) if run.error else None
        patched = {name: patch for name in _TABLES if (patch := self._patch(name))}
        return encode(_Checkpoint(self._changed(_WHOLE), self._appended(_LISTS), patched, error))

    def charges(self) -> bytes:
        """For a run that was stopped within a turn, and goes back to its last checkpoint."""
        return encode(_Checkpoint(self._changed(_CHARGES), self._appended(["events"])))

    def _changed(self, names: Sequence[str]) -> Json:
        now = {name: encode(getattr(self._run, name)) for name in names}
        changed = {name: Raw(data) for name, data in now.items() if data != self._fields[name]}
        self._fields |= now
        return changed

    def _appended(self, names: Sequence[str]) -> dict[str, list[Any]]:
        news = {name: getattr(self._run, name)[self._lengths[name] :] for name in names}
        for name, items in news.items():
            self._lengths[name] += len(items)
        return {name: items for name, items in news.items() if items}

    def _patch(self, name: str) -> Json:
        table: Mapping[str, object] = getattr(self._run, name)
        saved, self._tables[name] = self._tables[name], dict(table)
        changed = {key: value for key, value in table.items() if saved.get(key) is not value}
        return dict.fromkeys(saved.keys() - table.keys()) | changed


def _event_kinds(base: type[Event]) -> Iterator[tuple[object, type[Event]]]:
    for kind in base.__subclasses__():
        yield kind.__struct_config__.tag, kind
        yield from _event_kinds(kind)
