"""Why something failed is kept, and what that quotes is not."""

import asyncio
import html
import json
import string
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentpier.core import events
from agentpier.core.messages import Message, Text, ToolResult
from agentpier.formats.codec import encode
from agentpier.state import history, quotations
from tests.support.state import Deployment, finished_run

SPELLINGS = [
    *(str, str.upper, str.title, repr, ascii, json.dumps, quote, html.escape),
    lambda text: json.dumps(json.dumps(text)),
    lambda text: repr(text.encode()),
    lambda text: text.encode("ascii", "xmlcharrefreplace").decode(),
]
CALL = ("call_1", "read", "files.read")


def left_of(message, *content):
    message = quotations.shortened(message)
    steps = quotations.without_quotations([message], encode(content))
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value[message]


@pytest.fixture
async def deployment(tmp_path):
    async with Deployment(tmp_path) as deployment:
        yield deployment


@pytest.mark.parametrize(
    ("prompt", "message", "left"),
    [
        ("swordfish", "Cannot say 'SwordFish'.", "Cannot say '[…]'."),
        ("It is 4111 1111 1111 1234", "Card 4111111111111234 is bad", "Card […] is bad"),
        ("It is 4111111111111234", "Card 41-11-11-11 is bad", "Card […] is bad"),
        ({"pin": 731}, "Wrong PIN: 731.", "Wrong […]."),
        ("my p@$$w0rd!", "Invalid value: p@$$w0rd! (400)", "Invalid value: […] (400)"),
        ("C:\\newsroom\\x", "No newsroom here", "No […] here"),
        ("line\nbreakfast", "Bad text: breakf...", "Bad text: […]..."),
        ("请告诉张伟密码", "内容违规:张伟", "内容违规:[…]"),
        ("you will not have it", "Flagged: you will not have it", "Flagged: […]"),
        ("error", "The error is in 'error'", "The error is in '[…]'"),
        (
            "Why 'Rate limit reached'?",
            "Rate limit reached for org-7",
            "Rate limit reached for org-7",
        ),
        (
            "No such file: a.txt?",
            "No such file or directory: 'a.txt'",
            "No such file or directory: '[…]'",
        ),
        ("Is the model good? A request.", "The request to the zorb model failed", None),
    ],
)
def test_examples(prompt, message, left):
    assert left_of(message, prompt) == (left or message)


@settings(max_examples=150, derandomize=True)
@given(
    words=st.lists(
        st.text("qzxjvk0123456789éñЖ", min_size=4, max_size=12), min_size=1, max_size=200
    ),
    gap=st.sampled_from([" ", "\n", ", ", "\t", '" "', "/", "_", " <", " & "]),
    spell=st.sampled_from(SPELLINGS),
    stored_as=st.sampled_from([str, json.dumps]),
    padding=st.sampled_from([0, 32_750]),
    cut=st.floats(0, 1),
)
def test_no_quotation_survives_however_it_is_spelled(words, gap, spell, stored_as, padding, cut):
    prompt, last = gap.join(words), int((len(words) - 1) * cut)
    quoted = gap.join([*words[:last], words[last][:4]])
    message = f"Rate limit reached for {spell(quoted)} (please try again)"
    left = left_of(message, "." * padding + stored_as(prompt))
    assert left.startswith("Rate limit reached for") and left.endswith("(please try again)")
    assert not set(left.lower()) & set("qzxjvk0123456789éñж"), left


@settings(max_examples=100, derandomize=True)
@given(st.text(string.printable + "é张😀", max_size=3000), st.text(max_size=50))
def test_any_message_comes_out_bounded(message, prompt):
    assert len(left_of(message, prompt, message[::2])) <= quotations.MAX_CHARS


async def reasons(state, run):
    found = await state.history.get(run.id)
    return [text for e in found["events"] if (text := e.get("message") or e.get("error"))]


async def test_each_failure_keeps_its_reason_through_a_restart(deployment, state):
    error = "Zorb cannot open quince, plum or 8675309"
    run = finished_run(
        events.LlmEnd("openai", "gpt-4o", error="busy", status=529, message="Blorp hates Mango."),
        events.ToolStart(*CALL, {"path": "quince", "number": 8675309}),
        events.ToolEnd(*CALL, result="plum"),
        events.ToolEnd(*CALL, error=error),
        events.RunError("upstream_error", "Blorp found kiwi in Zorb.", 400),
        prompt="A mango",
    )
    run.transcript += [
        Message("tool", [ToolResult("call_1", [Text(error)], is_error=True)]),
        Message("assistant", [Text(f"Kiwi says: {error}")]),
    ]
    state.history.add(run)
    await state.aclose()
    assert await reasons(await deployment.open(), run) == [
        "Blorp hates […].",
        "Zorb cannot open […] or […]",
        "Blorp found […] in […].",
    ]


def failed_run(prompt):
    return finished_run(events.RunError("upstream_error", "Blorp refused mango"), prompt=prompt)


async def test_a_long_prompt_is_searched_to_its_end_while_others_go_ahead(state):
    state.history.add(long := failed_run("word " * 2_000_000 + "mango"))
    state.history.add(short := failed_run("mango"))
    searching = asyncio.create_task(reasons(state, long))
    assert await reasons(state, short) == ["Blorp refused […]"]
    assert not searching.done()
    assert await searching == ["Blorp refused […]"]


async def test_what_cannot_be_searched_loses_every_unusual_word(state, monkeypatch):
    unknown, embedding = failed_run(""), failed_run("")
    unknown.request.messages = embedding.request.messages = []
    embedding.inputs = ["mango"]
    state.history.add(unknown)
    state.history.add(embedding)
    assert await reasons(state, embedding) == ["Blorp refused […]"]
    monkeypatch.setattr(history, "MAX_SEARCHED_BYTES", 0)
    state.history.add(flooded := failed_run("mango"))
    assert await reasons(state, unknown) == await reasons(state, flooded) == ["[…] refused […]"]
