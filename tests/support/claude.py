"""What tests of the Claude runners share."""

import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from agentpier.runners.claude.login import bundled_executable
from tests.support.fake_anthropic import FakeAnthropic
from tests.support.outside import clean_environment
from tests.support.upstream import require

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


class Claude(FakeAnthropic):
    token = None
    """With one, it takes that bearer token in place of a key."""

    def check(self, request, body):
        if self.token:
            self.key = None
            require(request.headers.get("authorization") == f"Bearer {self.token}", "No.", 401)
        super().check(request, body)

    def whole(self, reply, body):
        # Claude Code merges messages that share an id.
        return super().whole(reply, body) | {"id": f"msg_{self.number()}"}

    @property
    def everything(self):
        return json.dumps(self.requests)


def blocks(body, kind):
    turns = [turn["content"] for turn in body["messages"] if isinstance(turn["content"], list)]
    return [block for content in turns for block in content if block["type"] == kind]


def results(body):
    """The text of each tool result in a request."""
    contents = [block.get("content", "") for block in blocks(body, "tool_result")]
    return [c if isinstance(c, str) else "\n".join(b.get("text", "") for b in c) for c in contents]


def tool_names(body):
    return sorted(tool["name"] for tool in body.get("tools", ()))


def sessions(fake):
    """How many processes have called."""
    return len({headers["x-claude-code-session-id"] for headers in fake.headers})


def children(scratch, *, and_theirs=True):
    """The ids of the processes that our own started, by the folder that they share.

    Claude Code runs short commands of its own at any moment, so count without `and_theirs`.
    """
    mark, found = f"CLAUDE_CODE_TMPDIR={scratch}".encode(), []
    for task in Path("/proc/self/task").glob("*/children"):
        with suppress(OSError):
            found += task.read_text().split()
    ours = []
    while found:
        process = Path("/proc", found.pop())
        with suppress(OSError):
            if mark in (process / "environ").read_bytes():
                ours.append(int(process.name))
                for task in process.glob("task/*/children") if and_theirs else ():
                    found += task.read_text().split()
    return ours


def is_running(id):
    with suppress(OSError):
        return Path(f"/proc/{id}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


async def ask_as_client(home, url, key, model, prompt):
    """The result of the bundled Claude Code, run as a client of the gateway at `url`."""
    process = await asyncio.create_subprocess_exec(
        *(bundled_executable(), "-p", prompt, "--model", model, "--output-format", "json"),
        env=clean_environment(
            home,
            CLAUDE_CONFIG_DIR=str(home / "config"),
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
            CLAUDE_CODE_MAX_RETRIES="0",
            ANTHROPIC_BASE_URL=url,
            ANTHROPIC_API_KEY=key,
        ),
        cwd=home,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(), 90)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return json.loads(output)
