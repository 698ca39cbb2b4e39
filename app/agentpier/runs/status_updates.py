"""Turns a run's tool events into status lines for a chat UI."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agentpier.core.errors import Suspended
from agentpier.core.events import (
    Event,
    InputRequest,
    ToolEnd,
    ToolProgress,
    ToolRejected,
    ToolStart,
)
from agentpier.core.parts import Part, Status, Write
from agentpier.core.run import Run


@asynccontextmanager
async def status_updates(run: Run, write: Write) -> AsyncIterator[Write]:
    """A `Write` that sends status lines as they happen, and always ahead of later output."""
    waiting: list[Part] = []
    has_news = asyncio.Event()

    def listen(event: Event) -> None:
        if status := _status(event):
            waiting.append(status)
            has_news.set()

    async def write_in_order(parts: list[Part]) -> None:
        batch, waiting[:] = [*waiting, *parts], []
        await write(batch)

    async def send_news() -> None:
        while await has_news.wait():
            has_news.clear()
            if waiting:
                await write_in_order([])

    run.listeners.append(listen)
    task = asyncio.create_task(send_news())
    try:
        yield write_in_order
    except Suspended:
        await write_in_order([])  # Its viewers should see what it waits for.
        raise
    finally:
        task.cancel()


def _status(event: Event) -> Status | None:
    match event:
        case InputRequest(message=str(message)):
            return Status(f"Waiting for a person: {message} {event.url or ''}".rstrip())
        case InputRequest():
            return Status(f"Waiting for approval to run {event.tool_name}")
        case ToolStart():
            return Status(f"Running {event.tool_name}")
        case ToolProgress():
            share = f"{event.progress or 0:g} of {event.total:g}" if event.total else "working"
            return Status(f"{event.tool_name}: {event.message or share}")
        case ToolEnd():
            return Status(f"{event.tool_name} {'failed' if event.error else 'finished'}", done=True)
        case ToolRejected():
            return Status(f"{event.tool_name} was not run", done=True)
    return None
