"""The log: one line a run, with no prompts or keys, and the gateway's own notices."""

import logging
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from functools import lru_cache
from typing import TextIO

from msgspec import Struct, to_builtins

from agentpier.core.run import Run, RunSummary
from agentpier.formats.codec import encode_line

MAX_WAITING = 20_000
_BATCH_SECONDS = 0.1


class _Notice(Struct):
    time: float
    level: str
    message: str


class Log(logging.Handler):
    """Writes in batches from a thread, so that a blocked pipe never stalls the event loop."""

    def __init__(self, *, as_json: bool = False, stream: TextIO | None = None) -> None:
        super().__init__()
        self._render = _json_line if as_json else _text_line
        self._stream = stream or sys.stderr
        self._waiting: deque[RunSummary | _Notice] = deque()
        self._dropped = 0
        self._is_due = threading.Event()
        self._thread: threading.Thread | None = None
        self._writing = threading.Lock()

    def add_run(self, run: Run) -> None:
        self._add(run.summary())

    def emit(self, record: logging.LogRecord) -> None:
        # A file's name can hold lone surrogates, and one of those would cost the whole batch.
        message = self.format(record).encode(errors="backslashreplace").decode()
        self._add(_Notice(record.created, record.levelname.lower(), message))

    def flush(self) -> None:
        with self._writing, suppress(OSError, ValueError):
            entries = [self._waiting.popleft() for _ in range(len(self._waiting))]
            if dropped := self._dropped:
                self._dropped -= dropped
                message = f"{dropped} lines were dropped, because nothing was reading the log."
                entries.append(_Notice(time.time(), "warning", message))
            self._stream.write("".join(map(self._render, entries)))
            self._stream.flush()

    def _add(self, entry: RunSummary | _Notice) -> None:
        if len(self._waiting) < MAX_WAITING:
            self._waiting.append(entry)
        else:
            self._dropped += 1
        if sys.is_finalizing():
            self.flush()  # No thread can start any more.
        elif not self._is_due.is_set():
            self._is_due.set()
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._drain, name="agentpier-log", daemon=True
                )
                self._thread.start()

    def _drain(self) -> None:
        while self._is_due.wait():
            time.sleep(_BATCH_SECONDS)
            self._is_due.clear()
            self.flush()


def _json_line(entry: RunSummary | _Notice) -> str:
    if isinstance(entry, _Notice):
        return encode_line(entry).decode() + "\n"
    ended = entry.started + (entry.duration_ms or 0) / 1000
    line = {"time": ended, "level": "info", "message": "run", **to_builtins(entry)}
    return encode_line(line).decode() + "\n"


def _text_line(entry: RunSummary | _Notice) -> str:
    if isinstance(entry, _Notice):
        message = "\n         ".join(map(_printable, entry.message.split("\n")))
        return f"{_clock(int(entry.time))} {entry.level}: {message}\n"
    line = f"{_clock(int(entry.started))} {entry.id} {entry.outcome} {_word(entry.model)}"
    if entry.provider:
        line += " -> " + _word(f"{entry.provider}/{entry.served_model}")
    line += f" ({entry.runner_source}) key={entry.key} {entry.duration_ms:.0f}ms"
    if entry.input_tokens is not None:
        line += f" tokens={entry.input_tokens}+{entry.output_tokens}"
    if entry.cost_usd:
        line += f" ${entry.cost_usd:.6f}"
    if entry.error_code:
        line += f" {entry.error_code}"
    return _printable(line) + "\n"


@lru_cache(maxsize=16)
def _clock(second: int) -> str:
    return time.strftime("%H:%M:%S", time.localtime(second))


def _word(name: str) -> str:
    """A caller chooses the model's name, and must not forge a line or a field with it."""
    return name if name and name.isprintable() and " " not in name else repr(name)


def _printable(text: str) -> str:
    return text if text.isprintable() else text.encode("unicode_escape").decode()
