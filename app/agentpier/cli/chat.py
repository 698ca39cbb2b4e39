"""`run`: one answer, or a chat."""

import importlib
import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from queue import SimpleQueue

import typer

from agentpier.cli import prompts, terminal
from agentpier.cli.engine_thread import EngineThread
from agentpier.cli.preflight import preflight
from agentpier.cli.questions import answer_to
from agentpier.config.setup import Sources
from agentpier.core import events
from agentpier.core.errors import AgentpierError, ConfigError, NoProviders
from agentpier.core.messages import Json, Message, ToolResult, text_of
from agentpier.core.run import Run
from agentpier.library import RunResult

_HELP = "/new starts over; /exit or Ctrl-D leaves."


def run(
    sources: Sources,
    words: list[str],
    model: str,
    *,
    system: str | None,
    approved: Sequence[str],
    as_json: bool,
) -> None:
    prompt = prompts.given(words)
    if not (prompt or "").strip() and (as_json or prompt is not None):
        raise ConfigError("The prompt is empty. Give it as an argument, or on standard input.")
    preflight(sources, [model])
    with EngineThread(sources, approved) as session:
        opening = [{"role": "system", "content": system}] if system else []
        chat = TerminalChat(session, model, opening, as_json)
        try:
            if prompt is None:
                chat.converse()
            else:
                chat.answer(prompt)
        except NoProviders:
            raise NoProviders("No provider is set up.") from None  # The preflight said how.


@dataclass
class TerminalChat:
    session: EngineThread
    model: str
    opening: list[Json]
    as_json: bool
    _said: list[Json] = field(default_factory=list)
    _is_mid_line: bool = False
    _follows_aside: bool = False

    def converse(self) -> None:
        self.session.submit(self.session.agent.engine.runtime.route(self.model)).result()
        with suppress(ImportError):
            importlib.import_module("readline")  # Gives `input` editing and history.
        self.session.agent.engine.observers.append(self._remember)
        terminal.note(f"Chatting with {self.model}. {_HELP}")
        while True:
            line = None
            try:
                if (line := prompts.next_typed()) in (None, "/exit", "/quit"):
                    return
                if line == "/new":
                    self._said.clear()
                    terminal.note("Starting over.")
                elif line and re.fullmatch(r"/[a-z?]+", line):
                    terminal.note(_HELP)
                elif line:
                    self.answer(line)
            except AgentpierError as error:
                terminal.complain(error)
            except KeyboardInterrupt:
                terminal.note("\nStopped." if line else f"\n{_HELP}")

    def answer(self, prompt: str) -> None:
        # Bytes that are not UTF-8 arrive as surrogates, which JSON cannot carry.
        asked = {"role": "user", "content": prompt.encode(errors="replace").decode()}
        queue: SimpleQueue[events.Event | None] = SimpleQueue()
        messages, started = [*self.opening, *self._said, asked], time.monotonic()
        running = self.session.submit(
            self.session.agent.run(messages, model=self.model, stream=True, on_event=queue.put)
        )
        running.add_done_callback(lambda _: queue.put(None))
        calls: list[Json] = []
        try:
            for event in iter(queue.get, None):
                self._show(event)
                if isinstance(event, events.ToolIntent):
                    calls.append({"tool": _name(event), "arguments": event.arguments})
        finally:
            running.cancel()
            self._end_line()
        result = running.result()
        if self.as_json:
            shown = {name: value for name, value in vars(result).items() if name != "_output"}
            terminal.show_json(shown | {"tool_calls": calls})
        else:
            terminal.note(_summary(result, time.monotonic() - started))

    def _remember(self, run: Run) -> None:
        """A run that failed or was stopped counts too, as far as it got: its tools did run."""
        if turns := list(_as_chat(run.transcript)):
            self._said += [{"role": "user", "content": run.request.messages[-1].text}, *turns]

    def _show(self, event: events.Event) -> None:
        match event:
            case events.MessageChunk() if not self.as_json:
                text = event.delta.replace("\r\n", "\n")
                if self._follows_aside:  # The aside has ended the last turn's line.
                    text, self._follows_aside = text.removeprefix("\n"), False
                terminal.show(text, end="")
                self._is_mid_line = bool(text) and not text.endswith("\n")
            case events.ThinkingStart():
                self._aside("thinking...")
            case events.LlmRetry():
                self._aside(f"{event.reason}; trying {event.model} at {event.provider}")
            case events.ToolIntent():
                self._aside(f"-> {_name(event)} {json.dumps(event.arguments, ensure_ascii=False)}")
            case events.ToolEnd():
                self._aside(f"<- {_name(event)} {event.error or event.result or ''}")
            case events.ToolRejected():
                self._aside(f"<- {_name(event)} was not run. {event.reason}")
            case events.InputRequest():
                self._settle(event)

    def _settle(self, request: events.InputRequest) -> None:
        setup = self.session.agent.engine.runtime.setup
        may_prompt = terminal.may_prompt(setup.environment, setup.settings.no_prompt)
        if self.session.is_approved(request) or not may_prompt:
            self.session.decide_unattended(request)
        elif request.message is not None:
            approvals = self.session.agent.engine.state.approvals
            if question := self.session.submit(approvals.get(request.approval_id)).result():
                values = answer_to(question)
                self.session.decide(request, values is not None, arguments=values)
        elif (seconds := request.expires_at - time.time()) > 0:
            # In full: what is cut off could be the part that matters.
            arguments = json.dumps(request.arguments, ensure_ascii=False, indent=2)
            terminal.note(f"{request.tool} needs approval within {seconds:.0f} s:", "yellow")
            terminal.note(arguments, "yellow")
            is_approved = terminal.confirm("Run it?")
            if not self.session.decide(request, is_approved).result():
                terminal.warn("That came too late: the call had already been denied.")

    def _aside(self, text: str) -> None:
        if sys.stdout.isatty():
            self._end_line()
            self._follows_aside = True
        terminal.note(terminal.one_line(text))

    def _end_line(self) -> None:
        if self._is_mid_line:
            self._is_mid_line = False
            typer.echo()


def _as_chat(transcript: list[Message]) -> Iterator[Json]:
    """The turns as a chat client would send them back. Calls that got no result are left out."""
    for turn, following in pairwise([*transcript, Message("user", [])]):
        if turn.role != "assistant":
            continue
        if results := [block for block in following.content if type(block) is ToolResult]:
            calls = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": c.arguments},
                }
                for c in turn.calls
            ]
            yield {"role": "assistant", "content": turn.text or None, "tool_calls": calls}
            for result in results:
                text = text_of(result.content)
                yield {"role": "tool", "tool_call_id": result.call_id, "content": text}
        elif turn.text:
            yield {"role": "assistant", "content": turn.text}


def _name(event: events.ToolEvent) -> str:
    return event.tool or event.tool_name


def _summary(result: RunResult, seconds: float) -> str:
    facts = [result.model, f"{seconds:.1f} s"]
    if result.input_tokens is not None:
        facts.append(f"{result.input_tokens}+{result.output_tokens} tokens")
    if result.cost_usd:
        facts.append(terminal.dollars(result.cost_usd))
    if result.finish_reason != "stop":
        facts.append(f"ended by {result.finish_reason}")
    return f"[{', '.join(filter(None, facts))}]"
