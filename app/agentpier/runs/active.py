"""The runs that are under way in this process, and the means to stop them."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

from agentpier.core.errors import RunAborted
from agentpier.core.run import Run


class ActiveRuns:
    def __init__(self) -> None:
        self.runs: dict[str, tuple[Run, asyncio.Task[Any]]] = {}
        self._aborts: dict[str, RunAborted] = {}

    def __len__(self) -> int:
        return len(self.runs)

    def __contains__(self, run_id: object) -> bool:
        return run_id in self.runs

    def __iter__(self) -> Iterator[Run]:
        return iter([run for run, _ in self.runs.values()])

    def add(self, run: Run) -> None:
        task = asyncio.current_task()
        assert task
        self.runs[run.id] = (run, task)

    def remove(self, run: Run) -> RunAborted | None:
        """Returns why the run was aborted, if it was and nobody else has cancelled its task."""
        _, task = self.runs.pop(run.id)
        reason = self._aborts.pop(run.id, None)
        return reason if reason and task.uncancel() == 0 else None

    def abort(self, run_id: str, reason: RunAborted) -> None:
        if run_id in self.runs and run_id not in self._aborts:
            self._aborts[run_id] = reason
            self.runs[run_id][1].cancel()

    def abort_where(self, is_doomed: Callable[[Run], bool], message: str, status: int) -> None:
        for run in filter(is_doomed, self):
            self.abort(run.id, RunAborted(message, status=status))

    def cancel(self, run_id: str, scope: str | None) -> bool:
        """Stop a run at someone's request, if it is here and theirs to stop."""
        if run_id not in self.runs or scope not in (None, self.runs[run_id][0].caller.name):
            return False
        self.abort(run_id, RunAborted("The run was cancelled on request."))
        return True

    async def drained(self, is_hurried: Callable[[], bool] = lambda: False) -> None:
        while self.runs and not is_hurried():  # noqa: ASYNC110 - an event would tax every run
            await asyncio.sleep(0.02)
