"""The guides that start many programs, each followed from its own text."""

import importlib.util
import json
import socket
from pathlib import Path

import pytest

from benchmarks.ports import free_port
from tests.support.coding_agents import ClaudeCode
from tests.support.fake_anthropic import FakeAnthropic
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually
from tests.support.guide_reader import port_of, reading
from tests.support.upstream import KEY, Call, Failure, Reply


@pytest.fixture
async def claude():
    """The reader's hosted provider. `env` is what their shell holds for it."""
    async with FakeAnthropic() as fake:
        fake.env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": fake.base_url}
        yield fake
    assert fake.refusals == []


async def until_a_call_waits(reader):
    async def waiting():
        return (await reader.get("/approvals"))["data"]

    await eventually(waiting)


async def test_approvals(tmp_path, claude):
    write = Call("write_file", {"path": "shopping.txt", "content": "milk"})
    claude.script(Reply(calls=[write]), Reply("It is on the list."))
    async with reading("approvals", tmp_path, claude.env) as reader:
        reader.has_programs("curl", "jq")
        await reader.follow("Say what needs approval")
        await reader.follow("Ask for a change")
        await until_a_call_waits(reader)
        [call] = (await reader.get("/approvals"))["data"]
        assert call["expires_at"] - call["created_at"] == pytest.approx(300, abs=1)
        assert not (reader.folder / "notes/shopping.txt").exists()
        await reader.follow("Decide")
        assert "It is on the list." in reader.printed
    offered = {tool["name"] for tool in claude.last["tools"]}
    assert "read_file" in offered and "delete_file" not in offered
    assert "oat milk" in json.dumps(claude.last["messages"][-1])


async def test_a_coding_agent_on_another_model(tmp_path):
    sdk = Path(importlib.util.find_spec("claude_agent_sdk").origin).parent
    file = {"file_path": str(tmp_path / "work/project/greeting.txt")}
    steps = [
        Reply(calls=[Call("Read", file)]),
        Reply(calls=[Call("Edit", file | {"old_string": "Helo", "new_string": "Hello"})]),
        Reply("It is corrected."),
    ]
    async with FakeOpenAI("local", key=None) as llama:
        llama.default = lambda body: steps.pop(0) if body.get("tools") else Reply("A title")
        ports = {8080: port_of(llama)}
        async with reading("coding-agent", tmp_path, ClaudeCode.variables, ports) as reader:
            reader.has_programs(claude=sdk / "_bundled" / "claude")
            await reader.follow("Name the model")
            await reader.follow("Point the agent at it")
            assert "warning" not in reader.printed  # As there is when the window is not known.
            await reader.follow("Give it work")
    assert (steps, llama.refusals, llama.last["model"]) == ([], [], "qwen3-coder")


async def test_a_team_with_budgets(tmp_path, claude):
    claude.script(Reply("Hello, Ann.", input_tokens=100, output_tokens=100))
    async with reading("team", tmp_path, claude.env) as reader:
        reader.has_programs("curl", "openssl")
        await reader.follow("Start a server that needs a key")
        assert (await reader.get("/usage"))["error"]["code"] == "invalid_api_key"
        await reader.follow("Give someone a key")
        assert "Hello, Ann." in reader.printed
        await reader.follow("See what was spent")
        await reader.follow("Reach the budget")
        await reader.follow("Take the key away")


async def test_a_background_job(tmp_path, claude):
    write = Call("write_file", {"path": "plan.md", "content": "Rest."})
    claude.script(Reply(calls=[write]), Reply("The plan is written."))
    async with reading("background-job", tmp_path, claude.env) as reader:
        reader.has_programs("jq")
        await reader.follow("Start the job")
        await until_a_call_waits(reader)
        await reader.follow("Restart the server")
        await reader.follow("Collect the answer")
        assert "The plan is written." in reader.printed
        assert (reader.folder / "reports/plan.md").read_text() == "Rest."


async def test_moving_from_litellm(tmp_path, claude):
    env = claude.env | {"LITELLM_MASTER_KEY": "sk-made-up-master-key-0123456789"}
    async with FakeOpenAI("local", key=None) as vllm:
        vllm.models, vllm.default = ["qwen3"], Failure(503)
        claude.script(Reply("From the fallback."))
        ports = {8001: port_of(vllm), 4000: free_port()}
        async with reading("moving-from-litellm", tmp_path, env, ports) as reader:
            reader.has_programs("curl", "openssl")
            await reader.follow("Import the config")
            await reader.follow("Check the result")
            await reader.follow("Switch over")
            assert "From the fallback." in reader.printed
    assert (vllm.last["model"], claude.last["model"]) == ("qwen3", "claude-sonnet-5-5")


@pytest.fixture
def silent_port():
    """It is ours, so nothing else can listen there, and it refuses every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


async def test_when_something_fails(tmp_path, claude, silent_port):
    claude.script(Reply("Hello."))
    async with reading("when-something-fails", tmp_path, claude.env, {8080: silent_port}) as reader:
        reader.has_programs("curl", "jq")
        await reader.follow("Check the setup", fails=True)
        await reader.follow("Read the error")
        await reader.follow("Look at the run")
        await reader.follow("Ask what is wrong now")
        await reader.follow("Keep the next one from failing")
