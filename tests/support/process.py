"""A real `agentpier serve` in a process of its own, with none of this machine's variables."""

import re
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import openai

from tests.support.gateway import Gateway, eventually
from tests.support.outside import clean_environment

_ANNOUNCEMENT = re.compile(r"http://127\.0\.0\.\d+:\d+")


class GatewayProcess(Gateway):
    """The clients of a `Gateway`, and a `process` in place of its `engine` and `events`."""

    def __init__(self, directory):
        self.directory = directory

    @property
    def output(self):
        return (self.directory / "stdout").read_text()

    @property
    def log(self):
        return (self.directory / "stderr").read_text()

    def clients(self, url, key):
        self.url = url
        self.openai = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)
        headers = {"authorization": f"Bearer {key}"}
        self.http = httpx.AsyncClient(base_url=url, headers=headers, timeout=180, verify=False)

    async def exited(self):
        """Wait for the process to end, and give its exit code."""
        await eventually(lambda: self.process.poll() is not None, timeout=60)
        return self.process.returncode

    def _announced_url(self):
        assert self.process.poll() is None, f"the gateway exited:\n{self.log}"
        found = _ANNOUNCEMENT.search(self.output)
        return found and found[0]


@asynccontextmanager
async def serving(directory, config=None, env=None, files=None, arguments=("--port", "0")):
    """`async with serving(tmp_path / "a", config={…}) as gateway`. It is killed afterwards."""
    directory.mkdir(exist_ok=True)
    gateway = GatewayProcess(directory)
    for name, text in (files or {}).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    if config is not None:
        gateway.write_config(config)
    variables = clean_environment(directory, **(env or {}))
    command = [sys.executable, "-m", "agentpier", "serve", *arguments]
    with (directory / "stdout").open("w") as stdout, (directory / "stderr").open("w") as stderr:
        gateway.process = subprocess.Popen(
            command,
            cwd=directory,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
    try:
        url = await eventually(gateway._announced_url, timeout=90)
        gateway.clients(url, variables.get("AP_API_KEY", "placeholder"))
        async with gateway.openai, gateway.http:
            yield gateway
    finally:
        gateway.process.kill()
        gateway.process.wait()
