"""CPU and memory for uploads, speech and reranking: `python -m benchmarks.tasks`."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from msgspec import json

from benchmarks.gateways import KEY, Site, agentpier
from benchmarks.processes import Process

_PIECE = os.urandom(1 << 16)
_MB = (1 << 20) // len(_PIECE)
_FILE = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.webm"\r\n\r\n'
_MODEL = b'\r\n--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nwhisper-1\r\n--b--\r\n'
_REPEATS = 5

_uploads = count()


class Provider(BaseHTTPRequestHandler):
    """It fails every other upload, once it has read it."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        status, kind, answer = 200, "application/json", b'{"text": "Hello."}'
        if self.path.endswith("/speech"):
            kind, answer = "audio/mpeg", _PIECE * int(json.decode(body)["input"])
        elif self.path.endswith("/rerank"):
            places = range(len(json.decode(body)["documents"]))
            answer = json.encode({"results": [{"index": n, "relevance_score": n} for n in places]})
        elif next(_uploads) % 2 == 0:
            status = 500
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_: object) -> None:
        pass


def upload(client: httpx.Client, pieces: int) -> httpx.Response:
    def form() -> Iterator[bytes]:
        yield from (_FILE, *[_PIECE] * pieces, _MODEL)

    headers = {"content-type": "multipart/form-data; boundary=b"}
    return client.post("/v1/audio/transcriptions", content=form(), headers=headers)


def speech(client: httpx.Client, pieces: int) -> httpx.Response:
    return client.post("/v1/audio/speech", json={"model": "tts-1", "input": str(pieces)})


def rerank(client: httpx.Client, documents: int) -> httpx.Response:
    body = {"model": "openai/ranker", "query": "Why?", "documents": ["word " * 200] * documents}
    return client.post("/v1/rerank", json=body)


_CASES: list[tuple[str, Callable[[httpx.Client, int], httpx.Response], int]] = [
    ("Upload of 64 KB, sent twice", upload, 1),
    ("Upload of 25 MB, sent twice", upload, 25 * _MB),
    ("Speech of 64 KB", speech, 1),
    ("Speech of 25 MB", speech, 25 * _MB),
    ("Rerank of 10 documents of 1 KB", rerank, 10),
    ("Rerank of 1,000 documents of 1 KB", rerank, 1000),
]


def _peak_bytes(server: Process) -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    assert found
    return int(found[1]) * 1024


def main() -> None:
    print("| Request | CPU, ms | Peak memory added, MB |\n|---|---|---|")
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        for title, ask, size in _CASES:
            with TemporaryDirectory() as scratch:
                site = Site(Path(scratch), f"http://127.0.0.1:{provider.server_port}")
                print(f"| {title} | {_measure(site, ask, size)} |")
        provider.shutdown()


def _measure(site: Site, ask: Callable[[httpx.Client, int], httpx.Response], size: int) -> str:
    headers = {"authorization": f"Bearer {KEY}"}
    with (
        agentpier(site) as server,
        httpx.Client(base_url=server.url, headers=headers, timeout=60) as client,
    ):
        ask(client, 1).raise_for_status()
        cpu, memory = server.settled_cpu_seconds(), server.memory_bytes()
        Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # This resets the peak.
        for _ in range(_REPEATS):
            ask(client, size).raise_for_status()
        milliseconds = (server.settled_cpu_seconds() - cpu) / _REPEATS * 1000
        return f"{milliseconds:.1f} | {(_peak_bytes(server) - memory) / 2**20:.1f}"


if __name__ == "__main__":
    main()
