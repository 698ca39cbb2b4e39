import gzip
import json
import random
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.api import compression
from agentpier.api.compression import unpack, zstd
from agentpier.core.errors import InvalidRequest
from tests.support.gateway import openai_env, user
from tests.support.upstream import Reply

PACKERS = [
    ("gzip", gzip.compress),
    ("zstd", zstd.compress),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
]


def chat(prompt):
    return json.dumps({"model": "gpt-4o", "messages": user(prompt), "max_tokens": 9}).encode()


async def send(gateway, body, encoding, path="/v1/chat/completions"):
    return await gateway.http.post(path, content=body, headers={"content-encoding": encoding})


async def test_a_compressed_body_is_answered(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.default = Reply("Hello")
    for prompt in ("Hi", random.Random(1).randbytes(700_000).hex()):
        for encoding, pack in [*PACKERS, ("GZip, identity", gzip.compress), ("identity", bytes)]:
            response = await send(gateway, pack(chat(prompt)), encoding, "/v1/messages")
            assert (response.status_code, upstream.last["messages"]) == (200, user(prompt))


@given(st.lists(st.binary(max_size=40), min_size=1, max_size=4), st.integers(2, 30), st.data())
def test_frames_unpack_whole_in_steps_of_any_size_and_a_cut_is_noticed(frames, step, data):
    encoding, pack = data.draw(st.sampled_from(PACKERS[:3]))
    body = b"".join(pack(frame * 5) for frame in frames)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compression, "_STEP_BYTES", step)
        pieces = list(unpack(body, encoding))
        with pytest.raises(InvalidRequest, match="ends too soon"):
            list(unpack(body[:-1], encoding))
    assert b"".join(pieces) == b"".join(frame * 5 for frame in frames)
    assert max(map(len, pieces)) <= step


@pytest.mark.parametrize(
    ("body", "encoding", "status", "words"),
    [
        (chat("Hi"), "br", 415, "Use one of gzip"),
        (chat("Hi"), "gzip, zstd", 415, "gzip, zstd` cannot be read"),
        (chat("Hi"), "zstd", 400, "is not the zstd"),
        (b"", "deflate", 400, "ends too soon"),
        (gzip.compress(chat("Hi")) + b"more", "gzip", 400, "is not the gzip"),
        (gzip.compress(b"") * 2000, "gzip", 400, "frames"),
        (gzip.compress(b" " * 2**22) * 200, "gzip", 413, "Unpacked, the body is over"),
        (zstd.compress(b" " * 2**22) * 1000, "zstd", 413, "AP_MAX_BODY_MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_body_that_cannot_be_unpacked_says_why(start, body, encoding, status, words):
    gateway = await start(env={"AP_MAX_BODY_MB": "2"})
    response = await send(gateway, body, encoding)
    assert (response.status_code, words in response.text) == (status, True), response.text


async def test_an_unpacked_body_counts_as_memory_in_flight(start, upstream):
    gateway = await start(env=openai_env(upstream) | {"AP_MAX_IN_FLIGHT_MB": "4"})
    upstream.script(Reply("Slow " * 50, hold_after=3))
    async with await gateway.openai.chat.completions.create(
        model="gpt-4o", messages=user("x" * 5000), stream=True
    ):
        response = await send(gateway, zstd.compress(b" " * 30 * 2**20), "zstd")
    assert (response.status_code, "AP_MAX_IN_FLIGHT_MB" in response.text) == (429, True)
