"""The routes that the Playground and the approval cards need."""

import asyncio
import json
import random
from contextlib import asynccontextmanager

import pytest
from websockets.asyncio.client import connect

from agentpier.api.markdown import MAX_CHARS, blocks_of
from tests.support.gateway import eventually, openai_env, user
from tests.support.upstream import Call, Reply

KEYS = {"AP_API_KEY": "admin-key"}
ADMIN = {"authorization": "Bearer admin-key"}
CHAT = "v1/chat/completions"
SCRAPS = [
    "*",
    "**",
    "`",
    "```",
    ">",
    "-",
    "1.",
    "|",
    "~~",
    "[a]",
    "![",
    "](",
    ")",
    "<",
    "<b>",
    "<script>",
    "&lt;",
    "javascript:x",
    "//x",
    "https://x",
    "\\",
]
TAGS = [
    "p",
    "a",
    "span",
    "em",
    "strong",
    "s",
    "code",
    "pre",
    "br",
    "hr",
    "ul",
    "ol",
    "li",
    "blockquote",
    "h2",
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
]


@asynccontextmanager
async def carried(gw, head, **options):
    async with connect(f"ws{gw.url[4:]}/dashboard/stream", proxy=None, **options) as socket:
        await socket.send(json.dumps(head))
        yield socket


async def status_of(socket):
    return json.loads(await socket.recv())["status"]


@pytest.mark.parametrize(
    ("headers", "origin", "status"), [({}, None, 401), (ADMIN, "http://other.example", 403)]
)
async def test_a_socket_is_checked_before_its_body_is_asked_for(start, headers, origin, status):
    gw = await start(env=KEYS)
    async with carried(gw, {"path": CHAT, "headers": headers, "size": 9}, origin=origin) as socket:
        assert await status_of(socket) == status


async def test_a_socket_carries_only_the_two_streams(start):
    async with carried(await start(env=KEYS), {"path": "keys", "headers": ADMIN}) as socket:
        assert [message async for message in socket] == []


async def test_a_socket_carries_a_large_body_and_its_closing_ends_the_run(start, upstream):
    gw = await start(env=KEYS | openai_env(upstream))
    upstream.script(Reply("word " * 900, pace=0.05))
    body = json.dumps({"model": "gpt-4.1", "messages": user("x " * 300_000), "stream": True})
    async with carried(gw, {"path": CHAT, "headers": ADMIN, "size": len(body)}) as socket:
        assert await status_of(socket) == 100
        await socket.send(body.encode())
        assert await status_of(socket) == 200
        assert b"word" in await socket.recv()
    await eventually(upstream.abandoned.is_set)


def test_markdown_gives_only_harmless_elements():
    rng = random.Random(1)
    texts = ["".join(rng.choices([*SCRAPS, " ", "\n", "\n"], k=40)) for _ in range(300)]
    nodes = [node for text in [*texts, "*" * 3000 + "a" + "*" * 3000] for node in blocks_of(text)]
    for node in nodes:
        if not isinstance(node, str):
            assert node.tag in TAGS and set(node.attributes) <= {
                "href",
                "language",
                "start",
                "style",
            }
            assert node.attributes.get("href", "https://").startswith("https://")
            nodes += node.children


@pytest.mark.parametrize(("size", "tag"), [(3, "table"), (250, "p")])
def test_a_table_of_very_many_empty_cells_stays_text(size, tag):
    assert blocks_of("|a" * size + "\n" + "|-" * size + "\n" + "x\n" * size)[0].tag == tag


async def test_markdown_has_a_limit(start):
    response = await (await start()).http.post("/markdown", json={"text": "x" * (MAX_CHARS + 1)})
    assert response.status_code == 400 and str(MAX_CHARS) in response.text


async def test_a_waiting_write_shows_no_file_that_its_profile_could_not_read(start, upstream):
    writer = {"model": "gpt-4o", "tools": ["files"], "approve": ["files.write_file"]}
    closed = {"tool": "files.read_file", "argument": "path", "matches": "private"}
    profiles = {"wide": writer | {"deny": [closed]}, "blind": writer | {"tools": writer["approve"]}}
    keys = {"own": {"key": "own-key", "can_approve": True}}
    config = {"workspace": "work", "profiles": profiles, "keys": keys}
    files = {"work/open": "Plain", "work/private": "Secret"}
    gw = await start(config, KEYS | openai_env(upstream), files)
    own = {"authorization": "Bearer own-key"}

    async def file_for(profile, path, headers=own):
        upstream.script(Reply(calls=[Call("write_file", {"path": path, "content": ""})]))
        gw.events.clear()
        asking = asyncio.create_task(gw.post(profile, path, own))
        (asked,) = await eventually(lambda: gw.events_of("agent.input.request"))
        response = await gw.http.get(f"/approvals/{asked['approval_id']}/file", headers=headers)
        asking.cancel()
        return response.json()

    assert await file_for("wide", "open") == {"text": "Plain"}
    assert await file_for("wide", "new") == {"text": None}
    assert list(await file_for("wide", "private")) == ["problem"]
    assert list(await file_for("blind", "open")) == ["problem"]
    assert await file_for("blind", "private", ADMIN) == {"text": "Secret"}
