"""The engine in a thread of its own, so that it lives on while the terminal waits for a line."""

import asyncio
import logging
import signal
import threading
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from agentpier.config.setup import Sources
from agentpier.core.approvals import Decision
from agentpier.core.events import InputRequest
from agentpier.core.messages import Json
from agentpier.library import Agent
from agentpier.runs.engine import Engine
from agentpier.runtime import supervisor
from agentpier.telemetry.logs import Log
from agentpier.tools.tool_list import matches

T = TypeVar("T")

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class EngineThread:
    def __init__(self, sources: Sources, approved: Sequence[str]) -> None:
        self.agent = Agent(Engine(sources))
        self._approved = approved
        self._log = Log()
        self._is_leaving = False
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._is_over = asyncio.Event()
        self._thread = threading.Thread(target=self._live, daemon=True)

    def __enter__(self) -> Self:
        logging.basicConfig(handlers=[self._log], level=logging.WARNING, format="%(message)s")
        supervisor.log.setLevel(logging.ERROR)  # It warns about `auto`, which may go unused.
        for ending in _ENDINGS:
            if signal.getsignal(ending) == signal.SIG_DFL:  # Under `nohup` it is not.
                signal.signal(ending, self._leave)
        self._thread.start()
        try:
            self.submit(self.agent.engine.start()).result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._is_leaving = True
        self._loop.call_soon_threadsafe(self._is_over.set)
        self._thread.join()
        logging.getLogger().removeHandler(self._log)
        self._log.flush()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def is_approved(self, request: InputRequest) -> bool:
        """Whether `--approve` covers the request.

        It lets a tool run, but answers none of its questions.
        """
        return request.message is None and matches(request.tool or "", self._approved)

    def decide(
        self,
        request: InputRequest,
        is_approved: bool,
        reason: str | None = None,
        arguments: Json | None = None,
    ) -> Future[bool]:
        """False if the approval had already ended."""
        decision = Decision(
            decision="approve" if is_approved else "deny",
            settled_by="terminal",
            reason=reason,
            arguments=arguments,
        )
        return self.submit(self.agent.engine.state.approvals.decide(request.approval_id, decision))

    def decide_unattended(self, request: InputRequest) -> None:
        is_approved = self.is_approved(request)
        reason = f"Nobody can be asked, and `--approve {request.tool}` was not given."
        reason = reason if request.message is None else "Nobody can be asked."
        self.decide(request, is_approved, None if is_approved else reason)

    def _leave(self, number: int, _: object) -> None:
        """Exit through `__exit__`, or Claude Code and its commands would go on without us."""
        if not self._is_leaving:
            self._is_leaving = True
            raise SystemExit(128 + number)

    def _live(self) -> None:
        with self._runner:
            self._runner.run(self._is_over.wait())
            self._runner.run(self.agent.aclose())
