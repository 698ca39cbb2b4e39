"""Runs the real command in a folder of its own, through pipes or on a pseudo-terminal."""

import asyncio
import fcntl
import os
import pty
import sys
import termios
from asyncio.subprocess import PIPE
from contextlib import suppress
from dataclasses import dataclass

import pytest
import yaml

from tests.support.gateway import eventually
from tests.support.outside import clean_environment

COMMAND = (sys.executable, "-m", "agentpier")


@dataclass
class Ended:
    code: int
    out: str
    err: str


class Screen:
    """A command on a terminal. `text` is all that it has shown."""

    def __init__(self, process, descriptor):
        self.process = process
        self.descriptor = descriptor
        self._shown = b""
        self._seen = 0

    @property
    def text(self):
        with suppress(OSError):
            while data := os.read(self.descriptor, 65536):
                self._shown += data
        return self._shown.decode(errors="replace")

    async def expect(self, text):
        try:
            await eventually(lambda: text in self.text[self._seen :], 60)
        except TimeoutError:
            pytest.fail(f"{text!r} never appeared in:\n{self.text}")
        self._seen = self.text.index(text, self._seen) + len(text)

    async def answer(self, question, keys):
        await self.expect(question)
        self.press(f"{keys}\n")

    def press(self, keys):
        os.write(self.descriptor, keys.encode())

    async def exit_code(self):
        await eventually(lambda: self.text and self.process.returncode is not None, 60)
        assert "Traceback" not in self.text
        return self.process.returncode


class Cli:
    def __init__(self, directory):
        self.directory = directory
        self.env = clean_environment(directory, TERM="xterm", LANG="C.UTF-8")
        self.processes = []
        self.screens = []

    def write(self, name, content):
        text = content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
        (self.directory / name).write_text(text)

    async def spawn(self, *args, **options):
        options = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, **options}
        process = await asyncio.create_subprocess_exec(
            *COMMAND, *args, cwd=self.directory, env=self.env, start_new_session=True, **options
        )
        self.processes.append(process)
        return process

    async def __call__(self, *args, input=""):
        process = await self.spawn(*args)
        out, err = await process.communicate(input.encode())
        assert b"Traceback" not in err, err.decode()
        return Ended(process.returncode, out.decode(), err.decode())

    async def on_terminal(self, *args):
        ours, theirs = pty.openpty()
        os.set_blocking(ours, False)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        # As its controlling terminal, so that Ctrl-C is a signal.
        process = await self.spawn(
            *args, **streams, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        )
        os.close(theirs)
        self.screens.append(Screen(process, ours))
        return self.screens[-1]


@pytest.fixture
async def cli(tmp_path):
    cli = Cli(tmp_path)
    yield cli
    for process in cli.processes:
        if process.returncode is None:
            process.kill()
        await process.communicate()
    for screen in cli.screens:
        os.close(screen.descriptor)


@pytest.fixture
def shop(cli):
    """The profile `shop`, whose tool `till.pay` needs approval. Gives the file that it writes."""
    cli.write(
        "till.py",
        "import pathlib, agentpier\n"
        "@agentpier.tool\n"
        "def pay(to: str) -> str:\n"
        "    'Pay someone.'\n"
        "    pathlib.Path('paid').write_text(to)\n"
        "    return f'paid {to}'\n",
    )
    profile = {"model": "gpt-4o", "tools": ["till.*", "clock.*"], "approve": ["till.pay"]}
    cli.write("agentpier.yaml", {"python_tools": ["till.py"], "profiles": {"shop": profile}})
    return cli.directory / "paid"
