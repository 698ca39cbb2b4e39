"""Paths on which the server runs tools, or hands the run to Claude Code."""

from dataclasses import replace
from functools import cache, partial

import msgspec

from benchmarks.gateways import MODELS, TOOL_PROFILE
from benchmarks.script import WORD, Script
from benchmarks.wide.stage import Case, Job, Stage
from benchmarks.wide.traffic import ask, tool
from benchmarks.work import RESPONSES, SMALL, Client, Json, asking, conversation, prose

_ADD = Script(tool="add_0", arguments={"a": 17, "b": 25})
_TOOL = '''
@tool
async def add_{number}(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''


def _start(stage: Stage, toolset: str, config: Json, files: dict[str, str]) -> Client:
    profile = {
        "model": MODELS["openai"],
        "tools": [f"{toolset}.*"],
        "tool_search": "off",
        "max_turns": 1000,
        "max_repeats": 2000,
    }
    client = stage.start({**config, "profiles": {TOOL_PROFILE: profile}}, files)
    return replace(client, model=TOOL_PROFILE)


@cache
def with_tools(stage: Stage, count: int) -> Client:
    source = "from agentpier import tool\n" + "".join(_TOOL.format(number=n) for n in range(count))
    return _start(stage, "sums", {"python_tools": ["sums.py"]}, {"sums.py": source})


@cache
def _with_workspace(stage: Stage, count: int) -> Client:
    files = {f"workspace/{n // 1000}/{n // 20}/log{n}.txt": prose(4000) for n in range(count)}
    files["workspace/z/needle.txt"] = "a needle"
    return _start(stage, "files", {"workspace": "workspace"}, files)


def server_tools(stage: Stage, size: int) -> Job:
    return ask(with_tools(stage, size), asking(_ADD), "the last: 42")


def loop(stage: Stage, size: int) -> Job:
    script = msgspec.structs.replace(_ADD, rounds=size)
    return ask(with_tools(stage, 1), asking(script), f"{size} results, the last: 42")


def continuations(stage: Stage, size: int) -> Job:
    """The request that follows `size` turns, in each of which the server's call was kept."""
    client, tools = with_tools(stage, 1), [tool("tides")]
    question = asking(msgspec.structs.replace(_ADD, then="tides"))
    messages: list[Json] = []
    for _ in range(size):
        answer = ask(client, question, "tides", tools=tools).run()
        turn = msgspec.json.decode(answer.body)["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": turn["tool_calls"][0]["id"], "content": "noon"}
        messages += [*question, turn, result]
    return ask(client, [*messages, *SMALL], tools=tools)


def response_chain(stage: Stage, size: int) -> Job:
    job = ask(stage.shared, SMALL, dialect=RESPONSES)
    for _ in range(size):
        previous = msgspec.json.decode(job.run().body)["id"]
        job = ask(stage.shared, SMALL, dialect=RESPONSES, previous_response_id=previous)
    return job


def file_search(name: str, stage: Stage, size: int) -> Job:
    script = Script(tool=name, arguments={"pattern": "needle"})
    return ask(_with_workspace(stage, size), asking(script), "z/needle.txt")


@cache
def _with_runner(stage: Stage, runner: str) -> Client:
    profile = {"runner": runner, "model": MODELS["anthropic"]}
    config = {"profiles": {"claude": profile}, "workspace": "workspace"}
    return replace(stage.start(config, {"workspace/notes.txt": ""}), model="claude")


def claude_history(runner: str, stage: Stage, size: int) -> Job:
    return ask(_with_runner(stage, runner), conversation(size, 300), WORD)


def claude_stream(runner: str, stage: Stage, size: int) -> Job:
    return ask(_with_runner(stage, runner), asking(Script(chunks=size)), "[DONE]", stream=True)


LOOP = Case("Tool loop, whose every turn resends the earlier ones", 50, "turns", loop)
CHAINS = [
    Case("Chain of continuations", 100, "turns", continuations),
    Case("Chain of stored responses", 50, "turns", response_chain),
]
CASES = {
    "server-tools": [Case("Server tools", 500, "tools", server_tools), LOOP],
    "chains": CHAINS,
    "files": [
        Case(name, 2000, "files", partial(file_search, name))
        for name in ("search_files", "grep_files")
    ],
    "claude": [
        case
        for runner in ("claude-api", "claude-code")
        for case in (
            Case(f"{runner}, long history", 100, "messages", partial(claude_history, runner)),
            Case(f"{runner}, unpaced stream", 500, "chunks", partial(claude_stream, runner)),
        )
    ],
}
