import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.errors import InvalidRequest, UpstreamError
from agentpier.formats import embeddings, limits
from agentpier.formats.chat.provider_answer import ChatDecoder
from agentpier.formats.codec import encode, read_object
from agentpier.formats.gemini.provider_answer import GeminiDecoder
from agentpier.formats.limits import TooMuchJson, check_values, memory_for
from agentpier.formats.responses import client_request as responses
from tests.support.fake_openai import FakeOpenAI
from tests.support.wires import DIALECTS, config_for

TEXTS = st.text('\\"[{,:e.1é', max_size=12)
VALUES = st.recursive(
    TEXTS | st.just(7),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
)


def count(value):
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(count, value.values()))
    return 1 + sum(map(count, value)) if isinstance(value, list) else isinstance(value, str)


def repeated(item, times):
    return b'{"a":[%b]}' % b",".join([item] * times)


@given(VALUES, st.integers(1, 9), st.booleans())
def test_the_count_is_exact_wherever_pieces_end(value, piece_bytes, ensure_ascii):
    text = json.dumps([value], ensure_ascii=ensure_ascii).encode()
    with mock.patch.object(limits, "_PIECE_BYTES", piece_bytes):
        check_values([text], count([value]), counts_numbers=False)
        with pytest.raises(TooMuchJson):
            check_values([text], count([value]) - 1, counts_numbers=False)


@pytest.mark.parametrize(
    ("item", "times"),
    [
        (b"[]", 510_000),
        (b'{"a":1}', 260_000),
        (b'""', 510_000),
        (b"1e9", 510_000),
        (b"1", 2_600_000),
    ],
)
def test_too_many_values_are_refused_by_name(item, times):
    with pytest.raises(InvalidRequest, match="500,000 JSON values") as refusal:
        read_object(repeated(item, times))
    assert (refusal.value.status, refusal.value.code) == (413, "request_too_large")


def test_long_numbers_are_refused_in_bulk():
    with pytest.raises(InvalidRequest, match="400 digits"):
        read_object(repeated(b"9" * 4000, 200))


def test_a_float_out_of_range_is_refused():
    assert read_object(b'{"a":1e308}') == {"a": 1e308}
    with pytest.raises(InvalidRequest, match="out of range"):
        read_object(b'{"a":1e999}')


def test_token_arrays_and_text_that_looks_like_json_pass():
    for body in ({"input": [[100_257] * 512] * 2048}, {"text": '[],{"a":1.5}\\' * 600_000}):
        assert read_object(encode(body)) == body


def test_a_body_of_many_values_is_known_to_need_more_memory_than_text():
    lists, text = repeated(b"[]", 30_000), repeated(b'"%b"' % (b"x" * 90_000), 1)
    assert memory_for(lists, read_object(lists)) > 30_000 * 64
    assert memory_for(text, read_object(text)) < 400_000


def test_an_answer_of_too_many_values_is_refused_but_vectors_are_not():
    with pytest.raises(UpstreamError, match="2,000,000 JSON values"):
        ChatDecoder().whole(b'{"error":%b}' % repeated(b"[]", 2_100_000), [])
    answer = embeddings.decode_answer(encode({"data": [{"embedding": [0.5] * 1024}] * 2048}))
    assert len(answer.vectors) == 2048


@pytest.mark.parametrize(
    ("decoder", "field"), [(ChatDecoder, "choices"), (GeminiDecoder, "candidates")]
)
def test_an_answer_has_no_more_choices_than_can_be_asked_for(decoder, field):
    decoder().whole(encode({field: [{"index": n} for n in range(128)]}), [])
    with pytest.raises(UpstreamError, match="128 choices"):
        decoder().whole(encode({field: [{"index": n} for n in range(129)]}), [])


def test_what_a_responses_request_would_multiply_is_limited():
    with pytest.raises(InvalidRequest, match="8 MB"):
        responses.decode({"input": "Hi", "instructions": "x" * 9_000_000}, {})
    # Each part of a message goes upstream as an item of its own, with the message's phase.
    message = {"role": "assistant", "content": "Hi", "phase": "x" * 100}
    with pytest.raises(InvalidRequest, match="phase"):
        responses.decode({"input": [message]}, {})
    parts = [{"type": "output_text", "text": "Hi"}] * 3
    message |= {"content": parts, "phase": "commentary", "unheard_of": "x" * 100}
    request, _ = responses.decode({"input": [message]}, {})
    copied = [sorted(block.native.fields) for block in request.messages[0].content]
    assert copied == [["phase", "unheard_of"], ["phase"], ["phase"]]


def test_wide_text_is_known_to_need_more_memory_however_it_is_spelled():
    plain, wide = (json.dumps({"a": first + "x" * 1_000_000}).encode() for first in "x😀")
    assert memory_for(wide, read_object(wide)) > memory_for(plain, read_object(plain)) + 2_900_000


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.path)
async def test_a_client_is_told_the_limit_and_the_provider_hears_nothing(start, dialect):
    async with FakeOpenAI() as fake:
        gateway = await start(config=config_for("openai", fake))
        response = await dialect.post(gateway, novel=[[]] * 510_000)
        assert response.status_code == 413
        assert "500,000 JSON values" in dialect.error_of(response)["message"]
        assert not fake.requests
