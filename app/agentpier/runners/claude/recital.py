"""Stands in for the model, to have a new Claude Code process make calls that an earlier one saw.

Claude Code runs its own tools only for a model's answer. The process that got that answer is gone
when a detached run wakes, so the answer is recited to another one, from loopback and for nothing.
"""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import Message, ToolCall, ToolResult
from agentpier.core.parts import CallDelta, CallStart, Finish, Part
from agentpier.core.run import Run
from agentpier.formats.anthropic.client_answer import MessagesEncoder
from agentpier.formats.codec import encode, read_object
from agentpier.providers.spec import Endpoint
from agentpier.tools.claude import WRITING

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_ANSWER = b"HTTP/1.1 %b\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n%b"


def reads_before(
    calls: Sequence[ToolCall], transcript: Sequence[Message], workspace: Path
) -> list[ToolCall]:
    """Claude Code changes only files that it has read. These are those that the run already has."""
    blocks = [block for turn in transcript for block in turn.content]
    done = {block.call_id for block in blocks if type(block) is ToolResult and not block.is_error}
    seen = _files([b for b in blocks if type(b) is ToolCall and b.id in done], workspace)
    changed = _files([call for call in calls if call.name in WRITING], workspace)
    return [
        ToolCall(f"toolu_again{n}", "Read", encode({"file_path": str(path), "limit": 1}).decode())
        for n, path in enumerate(seen & changed)
    ]


def _files(calls: Sequence[ToolCall], workspace: Path) -> set[Path]:
    found = set()
    for call in calls:
        with suppress(InvalidRequest):
            arguments = read_object(call.arguments.encode())
            path = arguments.get("file_path") or arguments.get("notebook_path")
            if call.name in ("Read", *WRITING) and isinstance(path, str):
                found.add(workspace / path)
    return found


@asynccontextmanager
async def reciting(run: Run, calls: Sequence[ToolCall]) -> AsyncIterator[Endpoint]:
    parts: list[Part] = []
    for index, call in enumerate(calls):
        parts += [CallStart(index, call.id, call.name), CallDelta(index, call.arguments)]
    encoder = MessagesEncoder()
    stream = encoder.frames(run, [*parts, Finish("tool_calls")]) + encoder.end(run)
    path = f"/{secrets.token_hex(16)}"  # Other programs on this machine can reach the port.

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
            head = await reader.readuntil(b"\r\n\r\n")
            if not head.startswith(f"POST {path}/v1/messages".encode()):
                writer.write(_ANSWER % (b"404 Not Found", b""))
                return
            if length := _LENGTH.search(head):
                await reader.readexactly(int(length[1]))
            writer.write(_ANSWER % (b"200 OK", stream))

    with closing(await asyncio.start_server(answer, "127.0.0.1", 0)) as server:
        port = server.sockets[0].getsockname()[1]
        yield Endpoint(base_url=f"http://127.0.0.1:{port}{path}", api_key="none")
