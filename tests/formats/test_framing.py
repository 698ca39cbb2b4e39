import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.errors import UpstreamError
from agentpier.formats.framing import MAX_FRAME_BYTES, Lines, ServerEvents, sse
from tests.support.upstream import split_randomly

TRICKY = st.lists(st.sampled_from([b"\r", b"\n", b"data:", b" ", b":", b"x", b"\x0b\x0c\x1c\x85"]))


def read(reader, pieces):
    return [frame for piece in pieces for frame in reader.feed(piece)]


def cut(data, places):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("space", [b" ", b""])
def test_every_legal_form_reads_the_same(ending, space):
    lines = [
        b": hello",
        b"",
        b"event: a",
        b"data:%b{}" % space,
        b"",
        b"data:1",
        b"data: 2",
        b"",
        b"",
    ]
    data = ending.join(lines)
    for pieces in ([data], [bytes([byte]) for byte in data]):
        assert read(ServerEvents(), pieces) == [b"{}", b"1\n2"]


@given(TRICKY.map(b"".join), st.lists(st.integers(0, 200)))
def test_lines_end_at_cr_and_lf_only_wherever_the_bytes_are_cut(data, places):
    assert read(Lines(), cut(data, places)) == re.split(rb"\r\n|\r|\n", data)[:-1]


@given(TRICKY.map(b"".join) | st.binary(), st.lists(st.integers(0, 200)))
def test_events_do_not_depend_on_where_the_bytes_are_cut(data, places):
    assert read(ServerEvents(), cut(data, places)) == read(ServerEvents(), [data])


@given(st.lists(st.text() | st.just("🙂 日本語 \u2028\u2029\x85\r\n")), st.integers())
def test_what_we_write_is_read_back_even_by_readers_that_split_on_more(texts, seed):
    data = b"".join(map(sse, texts))
    assert list(map(json.loads, read(ServerEvents(), split_randomly(data, seed)))) == texts
    assert len(data.decode().splitlines()) == 2 * len(texts)


def test_a_megabyte_on_one_line():
    text = b"x" * 2**20
    assert read(ServerEvents(), split_randomly(b"data: %b\n\n" % text, 0)) == [text]


@pytest.mark.parametrize(
    "piece", [b"x" * 2**20, b"data: %b\n" % (b"x" * 2**20)], ids=["line", "event"]
)
def test_a_frame_that_never_ends_is_refused(piece):
    with pytest.raises(UpstreamError, match="over 64 MB"):
        read(ServerEvents(), [piece] * (MAX_FRAME_BYTES // 2**20 + 1))
