"""The log: one line a run, with no prompts or keys, and the gateway's own notices."""

import logging
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from functools import lru_cache
from typing import TextIO

from msgspec import to_builtins

from agentpier.core.run import Run, RunSummary
from agentpier.core.text import whole_characters
from agentpier.formats.codec import encode_line

MAX_WAITING = 20_000
_BATCH_SECONDS = 0.1


class Log(logging.Handler):
    """Writes in batches from a thread, so that a blocked pipe never stalls the event loop."""

    def __init__(self, *, as_json: bool = False, stream: TextIO | None = None) -> None:
        super().__init__()
        self._run_line = _run_as_json if as_json else _run_as_text
        self._notice_line = _notice_as_json if as_json else _notice_as_text
        self._stream = stream or sys.stderr
        self._waiting: deque[str] = deque()
        """Lines are made at once, while what they tell of is still in the processor's caches."""
        self._dropped = 0
        self._is_due = threading.Event()
        self._thread: threading.Thread | None = None
        self._writing = threading.Lock()

    def add_run(self, run: Run) -> None:
        self._add(self._run_line(run.summary()))

    def emit(self, record: logging.LogRecord) -> None:
        # A file's name can hold lone surrogates, and one of those would cost the whole batch.
        message = self.format(record).encode(errors="backslashreplace").decode()
        self._add(self._notice_line(record.created, record.levelname.lower(), message))

    def flush(self) -> None:
        with self._writing, suppress(OSError, ValueError):
            lines = [self._waiting.popleft() for _ in range(len(self._waiting))]
            if dropped := self._dropped:
                self._dropped -= dropped
                message = f"{dropped} lines were dropped, because nothing was reading the log."
                lines.append(self._notice_line(time.time(), "warning", message))
            self._stream.write("".join(lines))
            self._stream.flush()

    def _add(self, line: str) -> None:
        if len(self._waiting) < MAX_WAITING:
            self._waiting.append(line)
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


def _notice_as_json(at: float, level: str, message: str) -> str:
    return encode_line({"time": at, "level": level, "message": message}).decode() + "\n"


def _notice_as_text(at: float, level: str, message: str) -> str:
    message = "\n         ".join(map(_printable, message.split("\n")))
    return f"{_clock(at // 1)} {level}: {message}\n"


def _run_as_json(run: RunSummary) -> str:
    ended = run.started + (run.duration_ms or 0) / 1000
    line = {"time": ended, "level": "info", "message": "run", **to_builtins(run)}
    try:
        return encode_line(line).decode() + "\n"
    except UnicodeError:  # A name can hold half a character.
        mended = {k: whole_characters(v) for k, v in line.items() if isinstance(v, str)}
        return encode_line(line | mended).decode() + "\n"


def _run_as_text(run: RunSummary) -> str:
    line = (
        f"{_clock(run.started // 1)} {run.id} {run.outcome} "
        f"{_route(run.model, run.provider, run.served_model)} "
        f"({run.runner_source}) key={run.key} {round(run.duration_ms or 0)}ms"
    )
    if run.input_tokens is not None:
        line += f" tokens={run.input_tokens}+{run.output_tokens}"
    if run.cost_usd:
        line += f" ${run.cost_usd:.6f}"
    if run.error_code:
        line += f" {run.error_code}"
    return _printable(line) + "\n"


@lru_cache(maxsize=256)
def _route(model: str, provider: str | None, served_model: str | None) -> str:
    return f"{_word(model)} -> {_word(f'{provider}/{served_model}')}" if provider else _word(model)


@lru_cache(maxsize=16)
def _clock(second: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(second))


def _word(name: str) -> str:
    """A caller chooses the model's name, and must not forge a line or a field with it."""
    return name if name and name.isprintable() and " " not in name else repr(name)


def _printable(text: str) -> str:
    return text if text.isprintable() else text.encode("unicode_escape").decode()
