"""Follows a guide from its own text, as a person with two terminals would.

| A block | What happens |
|---|---|
| `yaml` or `python` | It is saved as the file that its first line names |
| `sh` with `agentpier serve` | It runs in its own terminal, after Ctrl-C to the one before |
| Any other `sh` | It runs in the one shell, and every command must succeed |
| `text` | The last `sh` block must have printed these lines. `…` stands for any text |

Only addresses are changed: each port in the guide stands for one that the test has chosen.
"""

import asyncio
import os
import re
import signal
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx
from markdown_it import MarkdownIt

from benchmarks.ports import free_port
from tests.support.gateway import eventually
from tests.support.outside import ROOT, clean_environment, program

GUIDES = ROOT / "docs" / "guides"


def sections_of(text):
    """The code blocks under each heading that has some, as pairs of language and text."""
    sections, tokens, heading = {}, MarkdownIt().parse(text), None
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[position + 1].content
        elif token.type in ("fence", "code_block"):
            sections.setdefault(heading, []).append((token.info, token.content))
    return sections


def check_printed(expected, printed):
    """Each expected line must be a printed line of its own, in any order and any spacing."""
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    for wanted in expected.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(wanted.split()).split("…")))
        found = next((line for line in lines if re.fullmatch(pattern, line)), None)
        assert found is not None, f"The guide shows `{wanted}`, but the output was:\n{printed}"
        lines.remove(found)


class GuideReader:
    def __init__(self, text, home, env, ports):
        self.unread = sections_of(text)
        self.folder = home / "work"
        self.folder.mkdir()
        self.printed = ""
        """What the last `sh` block wrote, to standard output and standard error."""
        self._home = home
        self._ports = {8000: free_port(), **ports}
        self._url = f"http://127.0.0.1:{self._ports[8000]}"
        self._processes = []
        self._server = self._shell = None
        path = os.pathsep.join([str(home / "bin"), str(Path(sys.executable).parent), os.defpath])
        self._env = clean_environment(home, PATH=path, AP_PORT=str(self._ports[8000]), **env)

    def has_programs(self, *names, **paths):
        (self._home / "bin").mkdir(exist_ok=True)
        for name, path in ({name: program(name) for name in names} | paths).items():
            (self._home / "bin" / name).symlink_to(path)

    async def follow(self, heading, *, fails=False):
        """Do all that the next section says. With `fails`, its commands must fail."""
        assert heading == next(iter(self.unread)), "The guide's sections have changed."
        for language, text in self.unread.pop(heading):
            text = self._with_our_ports(text)
            if language == "text":
                check_printed(text, self.printed)
            elif language != "sh":
                name = re.match(r"# ([\w.]+)\n", text)
                assert name, f"This block names no file:\n{text}"
                (self.folder / name[1]).write_text(text)
            elif text.startswith("agentpier serve"):
                await self._serve(text)
            else:
                assert await self._type(text) != fails, f"{text}\n{self.printed}"

    async def get(self, path):
        async with httpx.AsyncClient(verify=False, timeout=60) as client:
            return (await client.get(self._url + path)).json()

    async def close(self):
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.communicate()

    def _with_our_ports(self, text):
        for address in re.findall(r"https?://([^/\s'\"]*)", text):
            assert address in [f"127.0.0.1:{port}" for port in self._ports], address
        return re.sub(r"(127\.0\.0\.1:|--port )(\d+)", self._our_port, text)

    def _our_port(self, found):
        return f"{found[1]}{self._ports[int(found[2])]}"

    async def _bash(self, *arguments, **streams):
        options = {"cwd": self.folder, "env": self._env, "start_new_session": True}
        process = await asyncio.create_subprocess_exec("bash", *arguments, **options, **streams)
        self._processes.append(process)
        return process

    async def _serve(self, command):
        if self._server:
            self._server.send_signal(signal.SIGINT)
            assert await self._server.wait() == 0
        log = self._home / "server.log"
        with log.open("w") as file:
            self._server = await self._bash("-c", f"exec {command}", stdin=PIPE, stdout=file)

        def is_listening():
            assert self._server.returncode is None, "The server has exited."
            return "http://127.0.0.1:" in log.read_text()

        await eventually(is_listening, timeout=90)

    async def _type(self, commands):
        """Whether every command succeeded."""
        self._shell = self._shell or await self._bash(stdin=PIPE, stdout=PIPE)
        script, screen = self._home / "block.sh", self._home / "screen"
        script.write_text(f"set -o pipefail; trap 'failed=1' ERR\n{commands}")
        # It is only appended to, because a job in the background may still write there.
        seen = screen.stat().st_size if screen.exists() else 0
        line = f"failed=0; source '{script}' </dev/null >>'{screen}' 2>&1; echo $failed\n"
        self._shell.stdin.write(line.encode())
        failed = await self._shell.stdout.readline()
        self.printed = screen.read_bytes()[seen:].decode()
        print(commands, self.printed, sep="")
        return failed == b"0\n"


@asynccontextmanager
async def reading(name, home, env=None, ports=None):
    """`ports` maps the guide's ports to the test's. Every section must have been followed."""
    reader = GuideReader((GUIDES / f"{name}.md").read_text(), home, env or {}, ports or {})
    try:
        yield reader
    finally:
        await reader.close()
    assert not reader.unread, "No test follows these sections."


def port_of(fake):
    return int(fake.url.rpartition(":")[2])
