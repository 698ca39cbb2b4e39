"""The work of `approvals`."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from agentpier.cli import terminal
from agentpier.cli.server_client import ServerClient, segment
from agentpier.config.environment import read_text
from agentpier.core.errors import ConfigError, InvalidRequest
from agentpier.core.messages import Json
from agentpier.formats.codec import present, read_object

_PAGE = 1000
_FACTS = ("id", "tool", "key", "profile", "run_id", "message", "url")


@dataclass(frozen=True)
class WaitingCalls:
    server: ServerClient
    as_json: bool

    def show_all(self, limit: int | None) -> None:
        calls: list[Json] = []
        query: Json = {}
        while True:
            query["limit"] = min(_PAGE, limit - len(calls)) if limit else _PAGE
            page = self.server.json("GET", "/approvals", query)
            calls += page["data"]
            query["cursor"] = page.get("next_cursor")
            if not query["cursor"] or len(calls) == limit:
                break
        if self.as_json:
            terminal.show_json(page | {"data": calls})
        elif calls:
            headings = ("ID", "KEY", "PROFILE", "TOOL", "EXPIRES IN", "ARGUMENTS")
            terminal.show_table(headings, map(_row, calls))
        else:
            terminal.note("Nothing is waiting.")

    def show(self, id: str) -> None:
        call = self.server.json("GET", _path(id))
        if self.as_json:
            terminal.show_json(call)
            return
        facts = {name: call[name] for name in _FACTS if name in call} | {"expires in": _left(call)}
        for name, value in facts.items():
            terminal.show(f"{name:11} {terminal.one_line(value, len(value))}")
        terminal.show(_spelled_out(call["arguments"], indent=2))

    def edit(self, id: str) -> str:
        """The arguments as the editor leaves them. Leaving without a change approves nothing."""
        if not terminal.is_terminal():
            raise ConfigError("There is no terminal for an editor. Give the JSON as --arguments.")
        before = _spelled_out(self.server.json("GET", _path(id))["arguments"], indent=2)
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "arguments.json")
            path.write_text(f"{before}\n", encoding="utf-8")
            ended = subprocess.run(f"{editor} {shlex.quote(str(path))}", shell=True, check=False)
            after = read_text(path).strip()
        if ended.returncode or after == before:
            raise InvalidRequest("No change was saved, so the call still waits.")
        return after

    def decide(
        self, id: str, decision: str, reason: str | None, arguments: str | None = None
    ) -> None:
        edited = None if arguments is None else _read_arguments(arguments)
        body = present(decision=decision, reason=reason, arguments=edited)
        answer = self.server.json("POST", _path(id), body=body)
        if self.as_json:
            terminal.show_json(answer)
        else:
            terminal.show(f"{'Approved' if decision == 'approve' else 'Denied'} {answer['id']}.")


def _path(id_or_link: str) -> str:
    return f"/approvals/{segment(id_or_link.strip().rpartition('/')[2] or '-')}"


def _read_arguments(given: str) -> Json:
    data = sys.stdin.buffer.read() if given == "-" else os.fsencode(given)
    try:
        return read_object(data)
    except InvalidRequest as error:
        message = f"The call still waits, because the arguments are no JSON object. {error}"
        raise ConfigError(message) from None


def _row(call: Json) -> tuple[object, ...]:
    arguments = call.get("message") or _spelled_out(call["arguments"])
    return call["id"], call["key"], call.get("profile"), call["tool"], _left(call), arguments


def _left(call: Json) -> str:
    return str(timedelta(seconds=max(round(min(call["expires_at"] - time.time(), 1e9)), 0)))


def _spelled_out(arguments: Json, indent: int | None = None) -> str:
    """JSON in which every invisible character is an escape, so that an approver sees all of it."""
    text = json.dumps(arguments, indent=indent, ensure_ascii=False)
    hidden = {ord(char): json.dumps(char)[1:-1] for char in set(text) if not char.isprintable()}
    return text.translate(hidden | {ord("\n"): "\n"})
