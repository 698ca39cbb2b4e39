"""A real llama.cpp server, with the small model of `make test-model` and a strict template."""

import json
import subprocess
import time
from pathlib import Path

import httpx
import pytest

from tests.support.ollama import MODEL, MODELS, is_prepared
from tests.support.outside import ROOT, clean_environment, free_port, missing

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
    if not SERVER.exists():
        missing("llama.cpp is not installed: .ci/run shows how")
    if not is_prepared():
        missing("the test model is not built: install Ollama and run `make test-model`")
    home, port = tmp_path_factory.mktemp("llama"), free_port()
    command = [
        *(SERVER, "--offline", "--port", str(port), "--model", _weights(), "--alias", "smol"),
        *("--ctx-size", str(WINDOW), "--parallel", "1", "--threads", "1"),
        *("--jinja", "--chat-template-file", TEMPLATE),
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
