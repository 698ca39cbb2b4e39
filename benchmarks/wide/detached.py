"""Runs that are kept in the store, and the approvals that they wait for."""

import time
from functools import cache

import msgspec

from benchmarks.load import once, repeat
from benchmarks.processes import BenchmarkError
from benchmarks.script import ANSWER, WORD, Script
from benchmarks.wide.agents import ADD, start_with_tools, with_tools
from benchmarks.wide.operations import get
from benchmarks.wide.stage import Case, Job, Stage
from benchmarks.wide.traffic import ask
from benchmarks.work import RESPONSES, Client, Json, asking, conversation

_WAIT_SECONDS = 30
_PAUSE_SECONDS = 0.005


def _submit(client: Client, messages: list[Json]) -> str:
    """Starts a background response, and gives its path."""
    answer = ask(client, messages, "resp_", RESPONSES, background=True).run()
    return f"{RESPONSES.path}/{msgspec.json.decode(answer.body)['id']}"


def _wait_for(client: Client, path: str, expect: str) -> None:
    call, end = client.get(path, bool), time.monotonic() + _WAIT_SECONDS
    while expect.encode() not in (body := once(call).body):
        if time.monotonic() > end:
            raise BenchmarkError(f"{path} never had {expect!r}: {body[:300]!r}")
        time.sleep(_PAUSE_SECONDS)


def _gated(stage: Stage) -> Client:
    """A new gateway, on which `add_1` waits for an approval and `add_0` does not."""
    return start_with_tools(stage, 2, approve=["sums.add_1"], show_tools=True)


def _continuing(stage: Stage) -> Client:
    return with_tools(stage, 1, on_disconnect="continue")


@cache
def _streamed(stage: Stage, chunks: int) -> str:
    """The path of a background response that has ended."""
    script = asking(Script(chunks=chunks))
    job = ask(stage.shared, script, "response.completed", RESPONSES, background=True, stream=True)
    first = job.run().body.partition(b"data: ")[2].partition(b"\n")[0]
    return f"{RESPONSES.path}/{msgspec.json.decode(first)['response']['id']}"


def large_prompt(stage: Stage, size: int) -> Job:
    client, messages = stage.shared, conversation(size, 300)
    return Job(lambda: _wait_for(client, _submit(client, messages), ANSWER), client)


def replay(stage: Stage, size: int) -> Job:
    path = f"{_streamed(stage, size)}?stream=true&starting_after={size // 2}"
    return get(stage.shared, path, "response.completed")


def poll_ended(stage: Stage, size: int) -> Job:
    return get(stage.shared, _streamed(stage, size), WORD)


def poll_waiting(stage: Stage, size: int) -> Job:
    client = _gated(stage)
    path = _submit(client, asking(msgspec.structs.replace(ADD, rounds=size, then="add_1")))
    _wait_for(client, "/approvals", "add_1")
    return get(client, path, "mcp_call")


def continuing_history(stage: Stage, size: int) -> Job:
    return ask(_continuing(stage), conversation(size, 300))


def continuing_stream(stage: Stage, size: int) -> Job:
    return ask(_continuing(stage), asking(Script(chunks=size)), "[DONE]", stream=True)


def continuing_loop(stage: Stage, size: int) -> Job:
    script = msgspec.structs.replace(ADD, rounds=size)
    return ask(_continuing(stage), asking(script), f"{size} results, the last: 42")


def approvals(stage: Stage, size: int) -> Job:
    client = _gated(stage)
    body = RESPONSES.body(asking(msgspec.structs.replace(ADD, tool="add_1")))
    repeat(client.call(RESPONSES.path, body | {"background": True}, bool), size)
    total = f'"total":{size}'
    _wait_for(client, "/approvals?limit=1", total)
    return get(client, "/approvals", total)


CASES = {
    "background": [
        Case("Background response, long history", 1000, "messages", large_prompt),
        Case("Background response, replay of its second half", 2000, "chunks", replay),
        Case("Background response, a poll after its end", 2000, "chunks", poll_ended),
        Case("Background response, a poll while it waits", 20, "turns", poll_waiting),
    ],
    "continue": [
        Case("`on_disconnect: continue`, long history", 1000, "messages", continuing_history),
        Case("`on_disconnect: continue`, unpaced stream", 2000, "chunks", continuing_stream),
        Case("`on_disconnect: continue`, tool loop", 20, "turns", continuing_loop),
    ],
    "approvals": [Case("GET /approvals", 100, "approvals", approvals)],
}
