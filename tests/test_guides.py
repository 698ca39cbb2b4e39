"""The first guide, followed from its own text. The others start more programs, and are slow."""

import re

import pytest
from aiohttp import web

from tests.support.fake_ollama import FakeOllama
from tests.support.guide_reader import GUIDES, GuideReader, reading
from tests.support.outside import ROOT
from tests.support.upstream import Call, Reply


class EmptyOllama(FakeOllama):
    """It holds only what has been pulled."""

    def routes(self):
        return [*super().routes(), web.post("/api/pull", self.pull)]

    async def pull(self, request):
        self.models.append((await request.json())["model"])
        return web.Response(text='{"status": "success"}\n', content_type=self.stream_type)


def cook(body):
    """A model that knows only what the prompt and the tool tell it."""
    system, question, *later = body["messages"]
    assert "pantry" in system["content"]
    assert [tool["function"]["name"] for tool in body["tools"]] == ["count"]
    item = re.search(r"How many (\w+)", question["content"])[1]
    if not later:
        return Reply(calls=[Call("count", {"item": item})])
    return Reply(f"You have {later[-1]['content']} {item}.")


async def test_a_local_assistant_with_a_tool(tmp_path):
    async with (
        EmptyOllama(models=[]) as ollama,
        reading("local-assistant", tmp_path, {"OLLAMA_HOST": ollama.url}) as reader,
    ):
        ollama.default = cook
        reader.has_programs("curl")
        await reader.follow("Get a model")
        await reader.follow("Write a tool")
        await reader.follow("Ask at the terminal")
        await reader.follow("Ask from any client")
        assert [run["outcome"] for run in (await reader.get("/runs"))["data"]] == ["success"] * 2


def test_every_guide_is_followed_by_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests").glob("**/test_*guides.py"))
    followed = re.findall(r'reading\("([\w-]+)"', tests)
    assert sorted(followed) == sorted(path.stem for path in GUIDES.glob("*.md"))


@pytest.mark.parametrize(
    "blocks",
    [
        "```sh\nfalse\ntrue\n```",
        "```sh\nfalse | cat\n```",
        "```sh\necho 4 eggs\n```\n```text\n5 …\n```",
        "```sh\necho once\n```\n```text\nonce\nonce\n```",
        "```sh\necho http://127.0.0.1:8001\n```",
        "```yaml\nprofiles: {}\n```",
    ],
)
async def test_a_wrong_guide_fails(blocks, tmp_path):
    right = "```sh\necho 4 eggs\n```\n```text\n4 …\n```"
    reader = GuideReader(f"# Right\n{right}\n# Wrong\n{blocks}", tmp_path, {}, {})
    try:
        await reader.follow("Right")
        with pytest.raises(AssertionError):
            await reader.follow("Wrong")
    finally:
        await reader.close()
