"""What keeps a long job inside the window: compaction, tool search and code mode."""

from dataclasses import replace

import msgspec

from benchmarks.gateways import MODELS
from benchmarks.script import Script
from benchmarks.wide.agents import with_texts, with_tools
from benchmarks.wide.stage import Case, Job, Stage
from benchmarks.wide.traffic import ask, post
from benchmarks.work import CHAT, MESSAGES, RESPONSES, SMALL, asking, conversation, prose

_RESULT_TOKENS = 8000


def compacting_loop(stage: Stage, size: int) -> Job:
    """Notes are enough at these sizes. A summary would hide the calls that the script counts."""
    script = Script(tool="read_log", arguments={"characters": _RESULT_TOKENS * 4}, rounds=size)

    def was_compacted(answer: bytes) -> bool:
        text, tokens = CHAT.read(msgspec.json.decode(answer))
        return f" {size} results" in text and tokens < _RESULT_TOKENS * size * size / 2

    return post(with_texts(stage), CHAT.path, CHAT.body(asking(script)), was_compacted)


def summary(stage: Stage, size: int) -> Job:
    """On Gemini, because OpenAI would be left to make the summary itself."""
    client = replace(stage.shared, model=MODELS["google"])
    edits = [{"type": "compaction", "compact_threshold": 10_000}]
    messages = conversation(size, 300)
    return ask(client, messages, '"compaction"', RESPONSES, context_management=edits)


def clearing(stage: Stage, size: int) -> Job:
    messages = list(SMALL)
    for number in range(size // 2):
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": "tides", "input": {}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": prose(300)}
        messages.append({"role": "assistant", "content": [call]})
        messages.append({"role": "user", "content": [result]})
    edit = {"type": "clear_tool_uses_20250919", "trigger": {"type": "tool_uses", "value": 10}}
    edits = {"edits": [edit]}
    return ask(stage.shared, messages, "cleared_tool_uses", MESSAGES, context_management=edits)


def search(stage: Stage, size: int) -> Job:
    script = Script(tool="search_tools", arguments={"query": "add_7"})
    return ask(with_tools(stage, size, tool_search="on"), asking(script), "add_7")


def first_search(stage: Stage, size: int) -> Job:
    """It makes the index, so it must come before every other search of that gateway."""
    return replace(search(stage, size), runs=1)


def inner_calls(stage: Stage, size: int) -> Job:
    code = f"sum([await add_0(a=n, b=1) for n in range({size})])"
    script = Script(tool="run_code", arguments={"code": code})
    total = size * (size + 1) // 2
    return ask(with_tools(stage, 1, code_mode=True), asking(script), f"the last: {total}")


CASES = {
    "compaction": [
        Case("Tool loop that compacts", 20, "turns", compacting_loop),
        Case("`context_management`, a summary", 1000, "messages", summary),
        Case("`context_management`, clearing results", 1000, "messages", clearing),
    ],
    "tool-search": [
        Case("Tool search, the first request", 500, "tools", first_search),
        Case("Tool search, a later request", 500, "tools", search),
    ],
    "code-mode": [Case("`run_code`", 50, "inner calls", inner_calls)],
}
