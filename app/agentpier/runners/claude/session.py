"""One Claude Code process, read a model call at a time."""

import asyncio
import logging
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    Message,
    ResultMessage,
    StreamEvent,
)
from msgspec.structs import replace

from agentpier.core.answer import Answer
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo
from agentpier.core.parts import Part, Write
from agentpier.core.run import Run
from agentpier.formats.anthropic.provider_answer import AnthropicDecoder
from agentpier.formats.codec import encode
from agentpier.runners.claude.hooks import Hooks
from agentpier.runners.claude.launch import SERVER, Launch
from agentpier.runners.claude.process import Process
from agentpier.runners.claude.spending import total_cost
from agentpier.runners.claude.translation import failure_of, notice_of, results_of

log = logging.getLogger(__name__)

# The stop reasons after which Claude Code waits or ends, given what the turn holds.
_RESTFUL = {"text": ("end_turn", "stop_sequence"), "tool_use": ("end_turn", "tool_use")}


class Session:
    """The SDK's client must be opened, read and closed by one task, so it has its own."""

    def __init__(self, launch: Launch, prompt: Json, calls: Hooks, run: Run) -> None:
        self.launch = launch
        self.calls = calls
        calls.on_runaway = self.stop
        self._run = run
        self._priced = 0.0
        self._restful: set[str] = set()
        self._inbox: asyncio.Queue[Json | ResultMessage | Exception | None] = asyncio.Queue()
        self._process: Process | None = None
        self._is_stopped = False
        self._task = asyncio.create_task(self._live(prompt), name="agentpier-claude")

    async def read_turn(self, model: ModelInfo, write: Write, *, has_own_price: bool) -> None:
        """Write the parts of the next model call. Unless it calls tools, that is the last."""
        decoder, turn = AnthropicDecoder(), Answer()
        while not decoder.done and isinstance(event := await self._next(), dict):
            if event["type"] == "message_start" and turn.usage:
                break  # Claude Code has given up on a stream and begun again.
            parts: list[Part] = []
            decoder.frame(encode(event), parts)
            turn.add(parts)
            if parts:
                await write(parts)
        decoder.close(parts := [])
        if turn.first.message().calls:
            self._priced += (turn.usage and model.cost(turn.usage)) or 0
        elif decoder.done and isinstance(result := await self._next(), ResultMessage):
            self._check_count(result)
            total = total_cost(result, model, has_own_price=has_own_price)
            if turn.usage and total is not None:
                parts.append(replace(turn.usage, cost_usd=max(total - self._priced, 0)))
        else:
            self.stop()
        await write(parts)

    def stop(self) -> None:
        if self._process and not self._is_stopped:
            self._process.stop()
            self._task.cancel()
        self._is_stopped = True

    async def aclose(self) -> None:
        self.stop()
        try:
            await asyncio.wait([self._task])
        except asyncio.CancelledError:
            await self.aclose()  # A shutdown cancels again, and must not outrun the clean-up.
            raise

    async def _next(self) -> Json | ResultMessage | None:
        item = await self._inbox.get()
        if isinstance(item, Exception):
            raise item
        if isinstance(item, ResultMessage) and (failure := failure_of(item)):
            raise failure
        return item

    def _check_count(self, result: ResultMessage) -> None:
        # Claude Code counts the prompt and each tool result as a turn.
        if result.num_turns != (seen := self.calls.count + 1):
            message = "Run %s: Claude Code counted %d turns where %d were seen."
            log.warning(message, self._run.id, result.num_turns, seen)

    async def _live(self, prompt: Json) -> None:
        scratch = None
        try:
            scratch = Path(await asyncio.to_thread(tempfile.mkdtemp, prefix="agentpier-claude-"))
            command = await asyncio.to_thread(self.launch.prepare, scratch)
            if not self._is_stopped:
                self._process = Process(command, scratch)
                await self._converse(self._process, prompt)
        except Exception as error:
            self._inbox.put_nowait(error)
        finally:
            self._is_stopped = True
            self._inbox.put_nowait(None)
            await self.calls.aclose()
            if scratch:
                await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)

    async def _converse(self, process: Process, prompt: Json) -> None:
        sdk_options = ClaudeAgentOptions(
            # Otherwise `@/some/path` in a prompt sends that file upstream, and `/commands` run.
            verbatim_prompts=True,
            hooks=self.calls.hooks(),
            mcp_servers={SERVER: {"type": "sdk", "name": SERVER, "instance": self.calls.server()}},
        )
        client = ClaudeSDKClient(sdk_options, process)
        try:
            await client.connect()
            await client.query(_once({"type": "user", "message": prompt}))
            async for message in client.receive_response():
                if not self._take(message):
                    break
        finally:
            self._is_stopped = True  # From here on, nothing interrupts.
            process.stop()
            await client.disconnect()
            await process.close()

    def _take(self, message: Message) -> bool:
        """False when Claude Code would call the model again with no hook before it."""
        if isinstance(message, StreamEvent) and message.parent_tool_use_id is None:
            self._inbox.put_nowait(message.event)
            return self._will_rest(message.event)
        if isinstance(message, ResultMessage):
            self._inbox.put_nowait(message)
        elif notice := notice_of(message):
            self._run.emit(notice)
        for result in results_of(message):
            self.calls.observe(result)
        return True

    def _will_rest(self, event: Json) -> bool:
        """It asks again by itself at the token limit, and after a turn that shows nothing."""
        block = event.get("content_block") or event.get("delta") or {}
        if event["type"] == "message_start":
            self._restful.clear()
        elif block.get("type") == "tool_use":
            self._restful.update(_RESTFUL["tool_use"])
        elif block.get("text", "").strip():
            self._restful.update(_RESTFUL["text"])
        return (reason := block.get("stop_reason")) is None or reason in self._restful


async def _once(message: Json) -> AsyncIterator[Json]:
    yield message
