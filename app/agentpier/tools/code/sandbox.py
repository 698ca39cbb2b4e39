"""Runs one program in Monty, a Python interpreter that can reach nothing but what we answer.

Each program has a process of its own, which takes about 3 ms to start and ends with it.

A program is deterministic: its clock stands still, its random numbers are seeded, and the calls
that it waits for at one time are answered together. So when it is run again with the same
results, it makes the same calls in the same order.

This module is slow to import. `tool.py` loads it in a thread.
"""

import asyncio
import atexit
import io
import logging
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import psutil
import pydantic_monty as monty

from agentpier.core.messages import ToolCall
from agentpier.tools.code.calls import InnerCalls
from agentpier.tools.errors import ToolError

log = logging.getLogger(__name__)

# A thread of Monty's that has just woken the event loop still has to leave Python. If the
# interpreter ends first, the process aborts, and nothing can wait for that thread:
# https://github.com/PyO3/pyo3-async-runtimes/issues/40
atexit.register(time.sleep, 0.1)

COMPUTING_SECONDS = 10
MAX_MEMORY_BYTES = 128 << 20
MAX_PRINTED_CHARS = 1_000_000

_MAX_PAUSES = 10_000
_NICENESS, _NICEST = 5, 19
_LONGEST_REAP_SECONDS = 10
_MAX_ERROR_CHARS = 4000
_TEXT_OR_AWAIT = re.compile(
    r"""("{3}|'{3})(?:\\.|(?!\1).)*\1?|(["'])(?:\\.|(?!\2)[^\n])*\2?|#[^\n]*|(\bawait\b|\basyncio\.)""",
    re.DOTALL,
)


@dataclass
class ProgramResult:
    printed: str
    value: Any = None
    error: str | None = None
    unawaited: int = 0
    """How many calls were written but never made."""


async def run_program(code: str, calls: InnerCalls, now: datetime, seconds: float) -> ProgramResult:
    """`seconds` bounds its computing, and apart from that its sleeping. Neither includes calls."""
    printed = _Printed()
    # Small models forget `await`. A program that has none at all gets its results without it.
    uses_await = any(found[3] for found in _TEXT_OR_AWAIT.finditer(code))
    program = _Program(calls, uses_await, seconds)
    limits = monty.ResourceLimits(
        max_feed_duration_secs=min(seconds, COMPUTING_SECONDS),
        max_memory=MAX_MEMORY_BYTES,
        max_suspensions=_MAX_PAUSES,
    )
    policy = monty.OSPolicy(datetime=now, sleep="call_host", random_start={"seed": now.isoformat()})
    worker = None
    try:
        async with (
            monty.AsyncMonty(max_processes=1, min_processes=0) as pool,
            pool.checkout(limits=limits, os_policy=policy) as session,
        ):
            with suppress(psutil.Error):
                if worker := session.worker_pid and psutil.Process(session.worker_pid):
                    # Busy programs must leave the gateway its CPU, however nice that is itself.
                    worker.nice(min(worker.nice() + _NICENESS, _NICEST))
            async with printed.stop:
                first = await session.feed_start(code, print_callback=printed.add)
                value = await program.finish(first)
    except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
        return ProgramResult(printed.output, error=_shortened(error.display()))
    except (monty.MontyError, ToolError) as error:
        return ProgramResult(printed.output, error=_shortened(str(error)))
    except TimeoutError:
        return ProgramResult(
            printed.output, error=f"It printed over {MAX_PRINTED_CHARS} characters."
        )
    except OSError as error:
        log.error("The sandbox for `run_code` did not start: %s", error)
        return ProgramResult("", error="The sandbox did not start. Call the tools directly.")
    finally:
        if worker:
            _reap(worker)
    return ProgramResult(printed.output, value, unawaited=len(program.waiting))


def _reap(worker: psutil.Process, delay: float = 0.01) -> None:
    """Monty may not wait for a process that is stopped halfway until it starts the next."""
    try:
        worker.kill()  # This raises if it has gone, even if another has its id by now.
        worker.wait(0)
    except psutil.TimeoutExpired:  # Even a zombie cannot be reaped until its threads have ended.
        if delay < _LONGEST_REAP_SECONDS:
            asyncio.get_running_loop().call_later(delay, _reap, worker, delay * 2)
    except psutil.Error:
        pass


class _Printed:
    """Monty's own collector would let a program that prints for ever use up its time first."""

    def __init__(self) -> None:
        self.stop = asyncio.timeout(None)
        self._text = io.StringIO()

    @property
    def output(self) -> str:
        return self._text.getvalue()

    def add(self, _stream: str, text: str) -> None:
        if self.stop.when() is None:
            self._text.write(text)
            if self._text.tell() > MAX_PRINTED_CHARS:
                self.stop.reschedule(0)


class _Program:
    def __init__(self, calls: InnerCalls, uses_await: bool, sleep_seconds: float) -> None:
        self.waiting: dict[int, ToolCall] = {}
        """The calls that start when the program next waits, by Monty's numbers for them."""
        self._calls = calls
        self._uses_await = uses_await
        self._sleep_seconds = sleep_seconds
        self._slept = 0.0
        self._alarms: dict[int, float] = {}

    async def finish(self, pause: monty.AsyncSnapshot) -> Any:
        while not isinstance(pause, monty.MontyComplete):
            if isinstance(pause, monty.AsyncNameLookupSnapshot):
                pause = await self._look_up(pause)
            elif isinstance(pause, monty.AsyncFutureSnapshot):
                pause = await pause.resume(await self._settle(pause.pending_call_ids))
            elif pause.is_os_function:
                pause = await self._ask_system(pause)
            else:
                pause = await pause.resume(await self._call(pause))
        return pause.output

    async def _look_up(self, pause: monty.AsyncNameLookupSnapshot) -> monty.AsyncSnapshot:
        """The program uses a tool as a value. Monty knows a function of ours by its name alone."""
        if pause.variable_name not in self._calls:
            return await pause.resume()

        def function() -> None: ...

        function.__name__ = pause.variable_name
        return await pause.resume(value=function)

    async def _call(self, pause: monty.AsyncFunctionSnapshot) -> monty.ExternalResult:
        try:
            call = await self._calls.prepare(pause.function_name, pause.args, pause.kwargs)
        except (NameError, TypeError, ValueError) as error:
            return {"exception": error}
        if self._uses_await or pause.allow_eager_await:
            self.waiting[pause.call_id] = call
            return {"future": ...}
        return _settled(*await self._calls.make([call]))

    async def _settle(self, numbers: list[int]) -> dict[int, monty.ExternalSettledResult]:
        if due := sorted(self.waiting.keys() & numbers):
            outcomes = await self._calls.make([self.waiting.pop(number) for number in due])
            return dict(zip(due, map(_settled, outcomes), strict=True))
        await self._sleep_until(min(self._alarms[number] for number in numbers))
        return {n: {"return_value": None} for n in numbers if self._alarms[n] <= self._slept}

    async def _ask_system(self, pause: monty.AsyncFunctionSnapshot) -> monty.AsyncSnapshot:
        """Of files, variables, imports and all else that it may ask for, it gets only sleep."""
        if pause.function_name == "asyncio.sleep":
            self._alarms[pause.call_id] = self._slept + pause.args[0]
            return await pause.resume({"future": ...})
        if pause.function_name == "time.sleep":
            await self._sleep_until(self._slept + pause.args[0])
            return await pause.resume({"return_value": None})
        return await pause.resume_not_handled()

    async def _sleep_until(self, alarm: float) -> None:
        if not alarm <= self._sleep_seconds:
            raise ToolError(f"A program can sleep for at most {self._sleep_seconds:g} s in all.")
        await asyncio.sleep(alarm - self._slept)
        self._slept = max(alarm, self._slept)


def _settled(outcome: object) -> monty.ExternalSettledResult:
    return {"exception": outcome} if isinstance(outcome, Exception) else {"return_value": outcome}


def _shortened(error: str) -> str:
    half = _MAX_ERROR_CHARS // 2
    return error if len(error) <= _MAX_ERROR_CHARS else f"{error[:half]}\n…\n{error[-half:]}"
