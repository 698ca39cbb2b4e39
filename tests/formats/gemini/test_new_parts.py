"""A kind of part that Google adds tomorrow reaches a Gemini client today."""

import json

import pytest

from tests.support.fake_gemini import FakeGemini
from tests.support.upstream import Raw
from tests.support.wires import config_for


@pytest.mark.parametrize("method", ["generateContent", "streamGenerateContent"])
async def test_parts_of_unknown_kinds_come_back_in_their_place(start, method):
    parts = [{"hologram": {"n": 1}}, {"text": "Look."}, {"scent": 2, "thoughtSignature": "c2ln"}]
    answer = {"candidates": [{"content": {"parts": [{}, *parts]}, "finishReason": "STOP"}]}
    is_stream = method.startswith("stream")
    async with FakeGemini() as fake:
        fake.script(Raw(f"data: {json.dumps(answer)}\n\n" if is_stream else answer))
        gateway = await start(config_for("google", fake))
        body = {"contents": [{"parts": [{"text": "Hi"}]}]}
        got = (await gateway.http.post(f"/v1beta/models/it:{method}", json=body)).json()
    assert (got[0] if is_stream else got)["candidates"][0]["content"]["parts"] == parts
