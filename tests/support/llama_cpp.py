"""A real llama.cpp server, with the small model of `make test-model` and a strict template."""

import json
import subprocess
import time
from pathlib import Path

import httpx
import pytest

from benchmarks.ports import free_port
from tests.support.ollama import MODEL, MODELS, is_prepared
from tests.support.outside import ROOT, clean_environment, missing
from tests.support.reranker import RERANKER

SERVER = ROOT / ".tools" / "llama.cpp" / "bin" / "llama-server"
TEMPLATE = Path(__file__).with_name("strict_template.jinja")
WINDOW = 1024


def _weights():
    """Ollama keeps a model's weights as a plain GGUF file, which its manifest names."""
    [manifest] = MODELS.glob(f"manifests/*/*/{MODEL.replace(':', '/')}")
    layers = json.loads(manifest.read_text())["layers"]
    [digest] = [layer["digest"] for layer in layers if layer["mediaType"].endswith(".model")]
    return MODELS / "blobs" / digest.replace(":", "-")


def _is_ready(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.fixture(scope="module")
def llama_cpp(tmp_path_factory):
    """The server's base URL. Its one model is `smol`."""
    if not is_prepared():
        missing("the test model is not built: install Ollama and run `make test-model`")
    options = ("--ctx-size", str(WINDOW), "--jinja", "--chat-template-file", TEMPLATE)
    yield from _serve(tmp_path_factory.mktemp("llama"), _weights(), "--alias", "smol", *options)


@pytest.fixture(scope="module")
def llama_cpp_filling(tmp_path_factory):
    """The same model, told that three of its spare tokens mark a gap, as a code model's do."""
    if not is_prepared():
        missing("the test model is not built: install Ollama and run `make test-model`")
    marks = (
        f"tokenizer.ggml.fim_{m}_token_id=int:{n}" for n, m in enumerate(("pre", "suf", "mid"), 3)
    )
    options = ("--ctx-size", str(WINDOW), "--override-kv", ",".join(marks))
    yield from _serve(tmp_path_factory.mktemp("llama"), _weights(), *options)


@pytest.fixture(scope="module")
def llama_cpp_reranker(tmp_path_factory):
    """The base URL of a server that only reranks."""
    if not RERANKER.exists():
        missing("the reranker is not built: run `make test-model`")
    yield from _serve(tmp_path_factory.mktemp("llama"), RERANKER, "--reranking")


def _serve(home, weights, *options):
    if not SERVER.exists():
        missing("llama.cpp is not installed: .ci/run shows how")
    port = free_port()
    command = [
        *(SERVER, "--offline", "--port", str(port), "--model", weights),
        *("--parallel", "1", "--threads", "1", *options),
    ]
    url, log = f"http://127.0.0.1:{port}", home / "llama.log"
    # With this, `/slots` shows the last prompt.
    environment = clean_environment(home, LLAMA_SERVER_SLOTS_DEBUG="1")
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 60
        while not _is_ready(url):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield f"{url}/v1"
    finally:
        process.kill()
        process.wait()
