import asyncio
import io
import os
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentpier.api.uploads import FormReader, Spool
from agentpier.config.settings import Settings
from agentpier.formats.tasks.audio import length_of
from agentpier.formats.tasks.images import IMAGE_EDIT
from agentpier.providers.http.body import Form, Upload, in_pieces
from agentpier.runners import failover
from tests.support.clock import LIMIT, skipping
from tests.support.fake_tasks import wav
from tests.support.gateway import openai_env
from tests.support.upstream import Failure, split_randomly

PATH = "/v1/audio/transcriptions"
FORM = {"content-type": "multipart/form-data; boundary=b"}
FILE = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.mp3"\r\n\r\n'
MODEL = b'\r\n--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nwhisper-1\r\n--b--\r\n'


async def test_25_mb_before_the_model_and_a_retry_add_under_10_mb(gateway, upstream, monkeypatch):
    monkeypatch.setattr(failover, "FIRST_DELAY", 0)
    piece = os.urandom(1 << 18)

    async def body(pieces):
        yield FILE
        for _ in range(pieces):
            yield piece
        yield MODEL

    await gateway.http.post(PATH, content=body(1), headers=FORM)
    upstream.script(Failure(500))
    tracemalloc.start()
    try:
        response = await gateway.http.post(PATH, content=body(100), headers=FORM)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert response.is_success and len(upstream.requests) == 3
    assert upstream.last["file"].holds(piece * 100)
    assert peak < 10 << 20  # The client and the provider are in this process too.


async def test_bad_input_is_told_what_is_wrong(start, upstream):
    limits = {"AP_MAX_BODY_MB": "0.1", "AP_BODY_TIMEOUT": str(LIMIT)}
    gateway = await start(env=openai_env(upstream) | limits)
    model, file = {"model": "whisper-1"}, {"file": ("a.wav", b"RIFF")}

    async def endless():
        yield FILE + bytes(200_000)

    cases = [
        (400, "`file` is required", {"json": model | {"file": "a.wav"}}),
        (400, "`file` is required", {"files": {"model": (None, "whisper-1")}}),
        (400, "`model`", {"files": file}),
        (400, "is empty", {"data": model, "files": {"file": ("a.wav", b"")}}),
        (400, "not in `audio`", {"data": model, "files": {"audio": ("a.wav", b"a")}}),
        (400, "no more files", {"data": model, "files": [*file.items()] * 2}),
        (400, "`response_format`", {"data": model | {"response_format": "pdf"}, "files": file}),
        (400, "`temperature`", {"data": model | {"temperature": "hot"}, "files": file}),
        (400, "last boundary", {"content": FILE + b"abc", "headers": FORM}),
        (400, "not valid", {"content": b"--b\r\n\x00\r\n\r\n", "headers": FORM}),
        (400, "no boundary", {"content": b"a", "headers": {"content-type": "multipart/form-data"}}),
        (413, "AP_MAX_BODY_MB", {"data": model, "files": {"file": ("a.wav", bytes(200_000))}}),
        (413, "AP_MAX_BODY_MB", {"content": endless(), "headers": FORM}),
        (415, "compressed", {"content": b"a", "headers": FORM | {"content-encoding": "gzip"}}),
    ]
    for status, cause, request in cases:
        response = await gateway.http.post(PATH, **request)
        assert (response.status_code, cause in response.text) == (status, True), response.text
    reader, writer = await asyncio.open_connection(*gateway.url[7:].split(":"))
    head = f"POST {PATH} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 999\r\ncontent-type: "
    writer.write(f"{head}{FORM['content-type']}\r\n\r\n".encode() + FILE)
    answer = await skipping(reader.read(1000), once=lambda: gateway.engine.active)
    assert answer.startswith(b"HTTP/1.1 408")
    writer.close()

    for path, param, body in (
        ("/v1/audio/speech", "input", {"model": "tts-1", "input": ""}),
        ("/v1/images/generations", "n", {"prompt": "A", "n": 11}),
        ("/v1/images/edits", "image", {"prompt": "A"}),
        ("/v1/rerank", "documents", {"model": "r", "query": "a", "documents": []}),
        ("/v1/completions", "prompt", {"model": "davinci-002"}),
    ):
        assert (await gateway.http.post(path, json=body)).json()["error"]["param"] == param
    assert not upstream.requests


class Arriving:
    """As much of a `Call` as a form needs."""

    settings = Settings()

    def __init__(self, content_type, pieces):
        self.headers, self._pieces = {"content-type": content_type}, pieces

    def hold(self, size):
        pass

    async def receive(self):
        piece = next(self._pieces, b"")
        return {"type": "http.request", "body": piece, "more_body": bool(piece)}


TRICKY = st.lists(st.sampled_from([b"\r\n", b"--", b"\r\n--", b"\xff", b"a"]), min_size=1)


@settings(max_examples=25)
@given(st.lists(TRICKY.map(b"".join), max_size=3), st.text(min_size=1), st.integers())
async def test_a_form_is_read_as_it_was_written_however_it_is_split(files, text, seed):
    uploads = [Upload("é.png", "image/png", in_pieces(data), len(data)) for data in files]
    form = Form([*(("image[]", upload) for upload in uploads), ("prompt", text)])
    body, spool = b"".join([piece async for piece in form.pieces()]), Spool()
    reader = FormReader(Arriving(form.content_type, split_randomly(body, seed)), IMAGE_EDIT, spool)
    await reader.read()
    assert reader.fields == {"prompt": text}
    assert [b"".join([p async for p in file.pieces()]) for file in reader.files] == files
    assert {file.filename for file in reader.files} <= {"é.png"}
    await spool.aclose()


MP3_FRAME = b"\xff\xfb\x90\x00" + bytes(413)  # 26 ms at 128 kbit/s.


@pytest.mark.parametrize(
    ("data", "seconds", "most", "is_known"),
    [
        (wav(2), 2, 2, True),
        (wav(2)[:40] + b"\xff\xff\xff\xff" + wav(2)[44:], 2, 2, True),
        (MP3_FRAME * 383, 10, 213, True),
        (b"\x1aE\xdf\xa3" + bytes(12_000), 3, 16, False),
    ],
    ids=["wav", "wav without a length", "mp3", "webm"],
)
def test_the_length_of_audio(data, seconds, most, is_known):
    assert length_of(io.BytesIO(data), len(data)) == pytest.approx((seconds, most, is_known), 0.02)
