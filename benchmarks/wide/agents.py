"""Paths on which the server runs tools, or hands the run to Claude Code."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import msgspec

from benchmarks.gateways import MODELS, TOOL_PROFILE
from benchmarks.load import once
from benchmarks.script import WORD, Script
from benchmarks.wide.stage import Case, Job, Stage
from benchmarks.wide.traffic import ask, post, tool
from benchmarks.work import RESPONSES, SMALL, Client, Json, asking, conversation, prose

ADD = Script(tool="add_0", arguments={"a": 17, "b": 25})
_MCP_HEADERS = {
    "accept": "application/json, text/event-stream",
    "mcp-protocol-version": "2025-11-25",
}
_TOOL = '''
@tool
async def add_{number}(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''
_TEXT_TOOLS = '''
from agentpier import tool

@tool
async def echo(text: str) -> str:
    """Repeat a text."""
    return text

@tool
async def read_log(characters: int) -> str:
    """Read the harbour's log."""
    return "ebb " * (characters // 4)
'''


def _start(
    stage: Stage, toolset: str, config: Json, files: dict[str, str], **settings: object
) -> Client:
    profile = {
        "model": MODELS["openai"],
        "tools": [f"{toolset}.*"],
        "tool_search": "off",
        "max_turns": 1000,
        "max_repeats": 2000,
        **settings,
    }
    client = stage.start({**config, "profiles": {TOOL_PROFILE: profile}}, files)
    return replace(client, model=TOOL_PROFILE)


def start_with_tools(stage: Stage, count: int, **settings: object) -> Client:
    source = "from agentpier import tool\n" + "".join(_TOOL.format(number=n) for n in range(count))
    return _start(stage, "sums", {"python_tools": ["sums.py"]}, {"sums.py": source}, **settings)


with_tools = cache(start_with_tools)


@cache
def with_texts(stage: Stage) -> Client:
    config, files = {"python_tools": ["texts.py"]}, {"texts.py": _TEXT_TOOLS}
    return _start(stage, "texts", config, files, max_result_chars=8_000_000)


@cache
def _with_workspace(stage: Stage, count: int) -> Client:
    files = {f"workspace/{n // 1000}/{n // 20}/log{n}.txt": prose(4000) for n in range(count)}
    files["workspace/z/needle.txt"] = "a needle"
    return _start(stage, "files", {"workspace": "workspace"}, files)


def server_tools(stage: Stage, size: int) -> Job:
    return ask(with_tools(stage, size), asking(ADD), "the last: 42")


def loop(stage: Stage, size: int) -> Job:
    script = msgspec.structs.replace(ADD, rounds=size)
    return ask(with_tools(stage, 1), asking(script), f"{size} results, the last: 42")


def shown_loop(stage: Stage, size: int) -> Job:
    script = msgspec.structs.replace(ADD, rounds=size)
    body = RESPONSES.body(asking(script))
    client = with_tools(stage, 1, show_tools=True)
    return post(client, RESPONSES.path, body, lambda answer: answer.count(b'"mcp_call"') == size)


def _call_mcp(client: Client, method: str, params: Json, is_right: Callable[[bytes], bool]) -> Job:
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    call = replace(client, headers=_MCP_HEADERS).post(f"/mcp/{client.model}", body, is_right)
    return Job(partial(once, call), client)


def mcp_list(stage: Stage, size: int) -> Job:
    client = with_tools(stage, size)
    return _call_mcp(client, "tools/list", {}, lambda a: a.count(b'"inputSchema"') == size)


def mcp_echo(stage: Stage, size: int) -> Job:
    params = {"name": "echo", "arguments": {"text": prose(size * 1000)}}
    return _call_mcp(with_texts(stage), "tools/call", params, lambda a: len(a) > size * 1000)


def continuations(stage: Stage, size: int) -> Job:
    """The request that follows `size` turns, in each of which the server's call was kept."""
    client, tools = with_tools(stage, 1), [tool("tides")]
    question = asking(msgspec.structs.replace(ADD, then="tides"))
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
    "shown-tools": [Case("Tool loop with `show_tools`", 20, "turns", shown_loop)],
    "mcp": [
        Case("/mcp, tools/list", 500, "tools", mcp_list),
        Case("/mcp, a large argument and result", 300, "kB", mcp_echo),
    ],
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
