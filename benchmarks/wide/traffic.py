"""Large requests and long answers, in each dialect and on each wire."""

import base64
import random
from collections.abc import Callable
from functools import partial

from benchmarks.gateways import MODELS
from benchmarks.load import once
from benchmarks.script import ANSWER, WORD, Script
from benchmarks.wide.stage import Case, Job, Stage
from benchmarks.work import (
    CHAT,
    MESSAGES,
    RESPONSES,
    SMALL,
    Client,
    Dialect,
    Json,
    asking,
    conversation,
    prose,
)

_MB = 1_000_000
_DIALECTS = {"chat": CHAT, "Responses": RESPONSES, "Messages": MESSAGES}
_SECTION = f"""## Tides

{prose(340)}
- **High** water is at `noon`.
- See [the chart](https://example.com/chart).

| Pier | Depth |
|---|---|
| North | 4 m |

"""


def post(client: Client, path: str, body: Json, is_right: Callable[[bytes], bool]) -> Job:
    return Job(partial(once, client.call(path, body, is_right)), client)


def ask(
    client: Client,
    messages: list[Json],
    expect: str = ANSWER,
    dialect: Dialect = CHAT,
    **fields: object,
) -> Job:
    body = dialect.body(messages) | fields
    return post(client, dialect.path, body, lambda answer: expect.encode() in answer)


def tool(name: str, dialect: Dialect = CHAT) -> Json:
    """A client's tool, as the dialect declares it."""
    function: Json = {"name": name, "description": prose(200)}
    properties = {
        "place": {"type": "string", "description": f"For {name}. {prose(70)}"},  # No two are alike.
        "days": {"type": "integer", "minimum": 1},
        "units": {"enum": ["feet", "metres"]},
    }
    parameters = {"type": "object", "properties": properties, "required": ["place"]}
    if dialect is MESSAGES:
        return {**function, "input_schema": parameters}
    function["parameters"] = parameters
    return {"type": "function", **(function if dialect is RESPONSES else {"function": function})}


def history(dialect: Dialect, stage: Stage, size: int) -> Job:
    return ask(stage.shared, conversation(size, 300), dialect=dialect)


def tool_history(wire: str, stage: Stage, size: int) -> Job:
    messages = list(SMALL)
    for number in range(size // 2):
        function = {"name": "tides", "arguments": f'{{"place": "pier {number}"}}'}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": prose(300)})
    return ask(stage.shared, messages, model=MODELS[wire], tools=[tool("tides")])


def client_tools(wire: str, stage: Stage, size: int) -> Job:
    tools = [tool(f"tides_{number}") for number in range(size)]
    return ask(stage.shared, SMALL, model=MODELS[wire], tools=tools)


def image(wire: str, stage: Stage, size: int) -> Job:
    png = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(size * _MB)
    url = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    content = [{"type": "image_url", "image_url": {"url": url}}]
    return ask(stage.shared, [{"role": "user", "content": content}], model=MODELS[wire])


def embeddings(encoding: str, stage: Stage, size: int) -> Job:
    body = {
        "model": "text-embedding-3-small",
        "input": [prose(500)] * size,
        "encoding_format": encoding,
    }
    return post(stage.shared, "/v1/embeddings", body, lambda a: a.count(b'"index"') == size)


def completion(stage: Stage, size: int) -> Job:
    body = {"model": "gpt-3.5-turbo-instruct", "prompt": prose(size * 1000)}
    return post(stage.shared, "/v1/completions", body, lambda answer: ANSWER.encode() in answer)


def completion_stream(stage: Stage, size: int) -> Job:
    body = {"model": "gpt-3.5-turbo-instruct", "prompt": str(Script(chunks=size)), "stream": True}
    return post(stage.shared, "/v1/completions", body, lambda a: a.count(WORD.encode()) == size)


def markdown(stage: Stage, size: int) -> Job:
    body = {"text": _SECTION * size}
    call = stage.shared.post("/markdown", body, lambda answer: answer.count(b'"table"') == size)
    return Job(partial(once, call), stage.shared)


def long_stream(dialect: Dialect, stage: Stage, size: int) -> Job:
    body = dialect.body(asking(Script(chunks=size))) | {"stream": True}

    def is_whole(answer: bytes) -> bool:
        return dialect.last_frame in answer and answer.count(WORD.encode()) >= size

    return post(stage.shared, dialect.path, body, is_whole)


def long_arguments(dialect: Dialect, stage: Stage, size: int) -> Job:
    script = Script(tool="tides", padding=size * _MB)
    body = dialect.body(asking(script)) | {"stream": True, "tools": [tool("tides", dialect)]}

    def is_whole(answer: bytes) -> bool:
        return dialect.last_frame in answer and answer.count(b"x") >= script.padding

    return post(stage.shared, dialect.path, body, is_whole)


def _by_dialect(title: str, size: int, unit: str, prepare: Callable[..., Job]) -> list[Case]:
    return [
        Case(f"{title}, {name} dialect", size, unit, partial(prepare, dialect))
        for name, dialect in _DIALECTS.items()
    ]


def _by_wire(title: str, size: int, unit: str, prepare: Callable[..., Job]) -> list[Case]:
    return [Case(f"{title}, {wire} wire", size, unit, partial(prepare, wire)) for wire in MODELS]


CASES = {
    "histories": [
        *_by_dialect("Long history", 1000, "messages", history),
        *_by_wire("History of tool calls", 1000, "messages", tool_history),
    ],
    "client-tools": _by_wire("Client tools", 500, "tools", client_tools),
    "images": _by_wire("Image", 1, "MB", image),
    "embeddings": [
        Case(f"Embeddings as {encoding}", 200, "inputs", partial(embeddings, encoding))
        for encoding in ("base64", "float")
    ],
    "completions": [
        Case("/v1/completions, a large prompt", 300, "kB", completion),
        Case("/v1/completions, unpaced stream", 2000, "chunks", completion_stream),
    ],
    "markdown": [Case("POST /markdown", 20, "sections", markdown)],
    "streams": [
        *_by_dialect("Unpaced stream", 2000, "chunks", long_stream),
        *_by_dialect("Streamed tool arguments", 1, "MB", long_arguments),
    ],
}
