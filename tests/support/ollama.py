"""A real Ollama with a very small model: good for testing the protocol, not for judging answers.

The model calls a tool for plain prompts, such as "What is the weather in Paris?" with
`get_weather(city)` or "Add 17 and 25." with `add(a, b)`. It sees only `required` arguments.
"""

import atexit
import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache

import httpx
import pytest

from benchmarks.ports import free_port
from tests.support.outside import ROOT, clean_environment, missing, program

MODEL = "smollm2-tools:135m"
MODELFILE = ROOT / ".ci" / "Modelfile"
MODELS = ROOT / ".cache" / "ollama"
STAMP = MODELS / "Modelfile"


@dataclass
class Ollama:
    url: str
    program: str
    environment: dict
    model: str = MODEL


def is_prepared():
    return STAMP.exists() and STAMP.read_bytes() == MODELFILE.read_bytes()


@contextmanager
def serving(home):
    url = f"http://127.0.0.1:{free_port()}"
    environment = clean_environment(
        home, OLLAMA_HOST=url, OLLAMA_MODELS=str(MODELS), OLLAMA_NO_CLOUD="1", OLLAMA_NOPRUNE="1"
    )
    ollama = Ollama(url, program("ollama"), environment)
    log = home / "ollama.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [ollama.program, "serve"],
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 60
        while not _answers(url):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield ollama
    finally:
        # The whole group: each loaded model is a process of its own.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(url):
    try:
        return httpx.get(f"{url}/api/version", trust_env=False).is_success
    except httpx.TransportError:
        return False


@cache
def _shared(home):
    """pytest sets a fixture up again for each module that imports it; one server is enough."""
    stack = ExitStack()
    atexit.register(stack.close)
    home.mkdir()
    return stack.enter_context(serving(home))


@pytest.fixture(scope="session")
def real_ollama(tmp_path_factory):
    if not is_prepared():
        missing("the test model is not built: install Ollama and run `make test-model`")
    return _shared(tmp_path_factory.getbasetemp() / "real-ollama")
