"""The runs that are under way in this process, and the means to stop them."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakValueDictionary

from agentpier.core.errors import RunAborted
from agentpier.core.run import Run

BUSY = 3
"""A run that finds this many under way keeps in step with them."""
CROWD = 256
"""With this many runs under way, new ones `take_turn`."""
_STARTS_PER_TURN = 25
_ABORTS_PER_TURN = 50
"""Ending 10,000 runs takes a second, so other work gets its turns of the loop in between."""


def cancelled_by(scope: str | None) -> RunAborted:
    """Only the admin has no scope, and any other key's is its name."""
    who = "the admin" if scope is None else f"the key `{scope}`"
    return RunAborted(f"The run was cancelled on request by {who}.")


class ActiveRuns:
    def __init__(self) -> None:
        self.runs: dict[str, tuple[Run, asyncio.Task[Any]]] = {}
        self.stoppers: dict[tuple[str | None, str], Callable[[], None]] = {}
        """For runs that their client knows by an id of its own: by the key's name and that id."""
        self._aborts: dict[str, RunAborted] = {}
        self._doomed: dict[str, RunAborted] = {}
        """Aborts that wait for a later turn of the loop."""
        self._aborted_in_turn = 0
        self._gates: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def __len__(self) -> int:
        return len(self.runs)

    def __contains__(self, run_id: object) -> bool:
        return run_id in self.runs

    def __iter__(self) -> Iterator[Run]:
        return iter([run for run, _ in self.runs.values()])

    def count(self, key: str) -> int:
        return [run.caller.name for run, _ in self.runs.values()].count(key)

    def add(self, run: Run) -> None:
        task = asyncio.current_task()
        assert task
        run.keeps_in_step = len(self.runs) >= BUSY and not run.journal
        self.runs[run.id] = (run, task)

    async def take_turn(self, key: str) -> None:
        """Of a key's flood of runs, a few start in each turn of the loop, beside other keys'."""
        async with self._gates.setdefault(key, asyncio.Semaphore(_STARTS_PER_TURN)):
            await asyncio.sleep(0)

    def remove(self, run: Run) -> RunAborted | None:
        """Returns why the run was aborted, if it was and nobody else has cancelled its task."""
        _, task = self.runs.pop(run.id)
        reason = self._aborts.pop(run.id, None)
        return reason if reason and task.uncancel() == 0 else None

    def abort(self, run_id: str, reason: RunAborted) -> None:
        if run_id not in self.runs or run_id in self._aborts:
            return
        if self._aborted_in_turn == _ABORTS_PER_TURN:
            self._doomed.setdefault(run_id, reason)
            return
        self._aborts[run_id], task = reason, self.runs[run_id][1]
        task.cancel()
        if not self._aborted_in_turn:
            task.get_loop().call_soon(self._abort_more)
        self._aborted_in_turn += 1

    def _abort_more(self) -> None:
        """The newest go first, so that a lone abort does not wait behind a crowd."""
        self._aborted_in_turn = 0
        while self._doomed and self._aborted_in_turn < _ABORTS_PER_TURN:
            self.abort(*self._doomed.popitem())

    def abort_where(self, is_doomed: Callable[[Run], bool], message: str, status: int) -> None:
        for run in filter(is_doomed, self):
            self.abort(run.id, RunAborted(message, status=status))

    def cancel(self, run_id: str, scope: str | None) -> bool:
        """Stop a run at someone's request, if it is here and theirs to stop."""
        if stop := self.stoppers.get((scope, run_id)):
            stop()
            return True
        if run_id not in self.runs or scope not in (None, self.runs[run_id][0].caller.name):
            return False
        self.abort(run_id, cancelled_by(scope))
        return True

    async def drained(self, is_hurried: Callable[[], bool] = lambda: False) -> None:
        while self.runs and not is_hurried():  # noqa: ASYNC110 - an event would tax every run
            await asyncio.sleep(0.02)
