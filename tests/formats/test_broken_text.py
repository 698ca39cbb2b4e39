import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import ToolCall
from agentpier.formats.codec import arguments_of, read_object
from tests.support.gateway import openai_env, user
from tests.support.upstream import Raw, Reply


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "é", '"'])).map("".join))
def test_only_lone_halves_are_replaced(text):
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    written = json.dumps({text: text})
    assert read_object(written.encode()) == {whole: whole}
    assert json.loads(bytes(arguments_of(ToolCall("id", "f", written)))) == {whole: whole}


@pytest.mark.parametrize("junk", [b"\xff", b"\\ud83d"])
def test_a_body_of_little_but_broken_characters_is_refused(junk):
    with pytest.raises(InvalidRequest):
        read_object(b'{"a": "%b"}' % (junk * 100_001))


async def test_a_request_with_half_a_character_is_answered(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Reply("So"))
    body = json.dumps({"model": "gpt-4o", "messages": user("cut \ud83d and X")}).encode()
    await gateway.http.post("/v1/chat/completions", content=body.replace(b"X", b"\xf0\x9f"))
    assert upstream.last["messages"] == user("cut \ufffd and \ufffd")


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        ([rb"a\ud83d", rb"\ude00b\ud83d", rb"\ude01"], "a😀b😁"),
        ([b"a\xf0", b"\x9f\x98", b"\x80b"], "a😀b"),
        ([rb"a\ud83d", b"b", rb"\ude00c", b"\xffd", rb"\ud83d"], "a\ufffdb\ufffdc\ufffdd\ufffd"),
    ],
)
@pytest.mark.parametrize("seed", [None, 1])
async def test_a_character_that_a_stream_splits_is_joined(start, upstream, pieces, text, seed):
    gateway = await start(env=openai_env(upstream))
    frame = b'data: {"choices":[{"delta":{"content":"%b"},"finish_reason":%b}]}\n\n'
    frames = [frame % (piece, b"null") for piece in pieces[:-1]] + [frame % (pieces[-1], b'"stop"')]
    upstream.script(Raw(b"".join(frames), seed=seed))
    assert (await gateway.chat("gpt-4o", stream=True)).choices[0].message.content == text


async def test_a_whole_answer_that_ends_in_half_a_character_is_read(start, upstream):
    gateway = await start(env=openai_env(upstream))
    choice = {"message": {"content": "cut \ud83d"}, "finish_reason": "length"}
    upstream.script(Raw({"choices": [choice]}))
    assert (await gateway.chat("gpt-4o")).choices[0].message.content == "cut \ufffd"
