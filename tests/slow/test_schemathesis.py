"""Requests made up from /openapi.json, valid and not. None may crash the server or hang."""

import importlib.util
import subprocess
import sys
from asyncio import to_thread

import pytest

from tests.support.gateway import openai_env
from tests.support.outside import clean_environment, missing
from tests.support.upstream import Reply


@pytest.mark.long
async def test_no_request_gets_a_500_or_hangs(start, upstream, tmp_path):
    if importlib.util.find_spec("schemathesis") is None:
        missing("schemathesis is not installed: run `make install-clients`")
    upstream.default = Reply("Fine.")
    # A made-up name with a colon is taken for Ollama's, and without one that is rightly a 503.
    ollama = {"wire": "openai", "base_url": upstream.base_url, "api_key": upstream.key}
    gateway = await start({"providers": {"ollama": ollama}}, openai_env(upstream))
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{gateway.url}/openapi.json"),
        *("--checks=not_a_server_error", "--phases=fuzzing", "--mode=all", "--seed=1"),
        *("--max-examples=15", "--request-timeout=20", "--generation-database=none"),
        *("--no-shrink", "--suppress-health-check=all", "--max-redirects=0"),
        "--exclude-path=/events",  # It is meant never to end.
    ]
    options = {"cwd": tmp_path, "env": clean_environment(tmp_path), "timeout": 390}
    done = await to_thread(subprocess.run, command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert upstream.requests
