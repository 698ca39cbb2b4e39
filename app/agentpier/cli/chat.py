"""`run`: one answer, or a chat."""

import importlib
import json
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue

import typer

from agentpier.cli import terminal
from agentpier.cli.preflight import preflight
from agentpier.cli.session import Session
from agentpier.config.setup import Sources
from agentpier.core import events
from agentpier.core.errors import AgentpierError, ConfigError, NoProviders
from agentpier.core.messages import Json
from agentpier.engine.library import RunResult


def run(
    sources: Sources,
    prompt: str | None,
    model: str,
    *,
    system: str | None,
    approved: Sequence[str],
    as_json: bool,
) -> None:
    if prompt == "-" or (prompt is None and not sys.stdin.isatty()):
        prompt = sys.stdin.read()
    if not (prompt or "").strip() and (as_json or prompt is not None):
        raise ConfigError("The prompt is empty. Give it as an argument, or on standard input.")
    preflight(sources, [model])
    with Session(sources, approved) as session:
        opening = [{"role": "system", "content": system}] if system else []
        chat = Chat(session, model, opening, as_json)
        try:
            if prompt is None:
                chat.converse()
            else:
                chat.answer(prompt)
        except NoProviders:
            raise NoProviders("No provider is set up.") from None  # The preflight said how.


@dataclass
class Chat:
    session: Session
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
        terminal.note(f"Chatting with {self.model}. /new starts over; /exit or Ctrl-D leaves.")
        while (line := _next_line()) not in ("/exit", "/quit"):
            try:
                if line == "/new":
                    self._said.clear()
                elif line:
                    self.answer(line)
            except AgentpierError as error:
                terminal.complain(error)
            except KeyboardInterrupt:
                terminal.note("\nStopped.")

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
        if result.text:
            self._said += [asked, {"role": "assistant", "content": result.text}]
        if self.as_json:
            terminal.show_json(vars(result) | {"tool_calls": calls})
        else:
            terminal.note(_summary(result, time.monotonic() - started))

    def _show(self, event: events.Event) -> None:
        match event:
            case events.MessageChunk() if not self.as_json:
                text = event.delta.replace("\r\n", "\n")
                if self._follows_aside:  # Which has already ended the last turn's line.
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
        elif (seconds := request.expires_at - time.time()) > 0:
            # In full: what is cut off could be the part that matters.
            arguments = json.dumps(request.arguments, ensure_ascii=False, indent=2)
            terminal.note(f"{request.tool} needs approval within {seconds:.0f} s:", "yellow")
            terminal.note(arguments, "yellow")
            is_approved = terminal.ask("Run it? [y/N]").lower() in ("y", "yes")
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


def _next_line() -> str:
    try:
        return input("> ").strip()
    except EOFError:
        typer.echo()
        return "/exit"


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
