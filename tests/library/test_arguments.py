import asyncio
import logging
from dataclasses import dataclass

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsBase

import agentpier
from agentpier import InvalidArgument, MockRunner, ToolContext, Verdict, create_runner
from agentpier.config.profile import Profile
from agentpier.core import events
from agentpier.library.arguments import REQUEST_FIELDS
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually
from tests.support.kitchen import results
from tests.support.upstream import KEY, Call, Failure, Reply


def double(n: int) -> int:
    return 2 * n


def triple(n: int) -> int:
    return 3 * n


def saying(text, **more):
    return MockRunner(model=text.lower()).add_response("*", text, **more)


def offered(body):
    return {tool["function"]["name"] for tool in body.get("tools", ())}


async def test_a_runs_arguments_lie_on_top_of_the_runners(openai):
    own = {"system_prompt": "Runner.", "tools": [double], "temperature": 0.5, "deny": "clock.now"}
    async with create_runner(**own).runner as runner:
        runner.add_prompt("Added.")
        runner.add_tools(lambda: 1, toolset="other")
        openai.script(
            Reply(calls=[Call("double", {"n": 1}), Call("triple", {"n": 1})]), Reply("ok")
        )
        await runner.run(
            "Go", system_prompt=["Run.", lambda _: "Made."], tools=[triple, "clock.*"],
            gates=lambda call: Verdict.edit({"n": 5}), params={"own": 1},
        )  # fmt: skip
        assert [text.split("\n")[0][:2] for text in results(openai.last)] == ["10", "15"]
        assert openai.last["messages"][0]["content"] == "Run.\n\nMade.\n\nAdded."
        assert (openai.last["temperature"], openai.last["own"]) == (0.5, 1)
        assert {"double", "triple", "convert_time"} < offered(openai.last) - {"now"}
        await runner.run("Again", model="gpt-4o-mini")
    assert offered(openai.last) == {"double"} and "own" not in openai.last


async def test_every_key_of_a_profile_is_an_argument(openai):
    defaults = {name: field.default for name, field in Profile.model_fields.items()}
    async with create_runner(**defaults).runner as runner:
        await runner.run("Hi", **defaults)
    assert set(openai.last) == {"model", "messages"}


def test_every_field_of_the_sdk_is_an_argument():
    missing = CompletionCreateParamsBase.__annotations__.keys() - REQUEST_FIELDS
    assert missing == {"messages", "functions", "function_call"}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"max_turn": 3}, "Did you mean `max_turns`"),
        ({"system": "Hi"}, "Did you mean `system_prompt`"),
        ({"zzz": 1}, "goes in `params`"),
        ({"max_turns": 0}, "greater than 0"),
        ({"temperature": 9}, "temperature"),
        ({"tools": ["files.*"]}, "needs `workspace"),
        ({"tools": [7]}, "not int"),
        ({"tools": [lambda *many: 0]}, "cannot be a tool"),
        ({"deny": ["python.dubble"], "tools": [double]}, "matches no tool"),
        ({"gates": ["no"]}, "function"),
        ({"api_key": "s3cret"}, "needs a `provider`"),
        ({"model": object()}, "lacks `provider`"),
        ({"output": asyncio.Lock}, "JSON schema"),
    ],
)
async def test_an_error_names_its_argument(openai, given, words):
    async with create_runner().runner as runner:
        with pytest.raises(InvalidArgument, match=words) as raised:
            await runner.run("Hi", **given)
    assert raised.value.param == next(iter(given)) and not openai.requests


@pytest.mark.parametrize("given", [{"max_turn": 1}, {"tier": "huge"}, {"provider": "groq"}])
def test_create_runner_names_its_argument_too(given):
    with pytest.raises(agentpier.AgentpierError, match=f"`{next(iter(given))}`"):
        create_runner(**given)


@pytest.mark.parametrize(
    "given",
    [{"provider": "openai"}, {"model_id": "gpt-4o"}, {"tier": "opus"}, {"runner": "mock"},
     {"model": saying("Hi")}, {"runner": saying("Hi")}],
)  # fmt: skip
def test_a_reason_names_the_argument_and_verbose_logs_it(openai, capsys, given):
    _, source, reason = create_runner(verbose=True, **given)
    assert f"argument `{next(iter(given))}`" in reason
    assert f"on {source}: {reason}." in capsys.readouterr().err


async def test_an_address_needs_no_variable_and_keeps_its_key(upstream, tmp_path, caplog):
    async with FakeOpenAI() as other:
        upstream.default = other.default = Reply("ok")
        config = f"profiles: {{far: {{base_url: '{other.base_url}', api_key: {KEY}, model: b}}}}"
        (tmp_path / "agentpier.yaml").write_text(config)
        runner, _, reason = create_runner(base_url=upstream.base_url, api_key=KEY, model="a")
        async with runner:
            await runner.run("Hi")
            await runner.run("Hi", model="far")
            with pytest.raises(agentpier.UpstreamError, match="credential"):
                await runner.run("Hi", base_url=other.base_url)
            assert (await runner.state()).status == "ready"
        assert (upstream.last["model"], other.requests[0]["model"]) == ("a", "b")
    assert "`base_url`" in reason
    assert not [record for record in caplog.records if record.levelno > logging.INFO]


async def test_fallbacks_are_names_or_objects(openai):
    down = saying("Down", error=agentpier.UpstreamError("Down."))
    async with create_runner(model=down, fallbacks=["gpt-4o-mini", saying("Spare")]).runner as it:
        assert (await it.run("Hi")).model == "gpt-4o-mini"
        openai.default = Failure(401, "No.")
        assert (await it.run("Hi")).text == "Spare"


@pytest.mark.parametrize("tools", [True, "files.*"])
async def test_a_workspace_gives_the_file_tools_when_tools_are_asked_for(openai, tmp_path, tools):
    async with create_runner(workspace="notes").runner as runner:
        await runner.run("Hi")
        assert not offered(openai.last)
        openai.script(Reply(calls=[Call("write_file", {"path": "a", "content": "b"})]), Reply("ok"))
        await runner.run("Go", tools=tools)
    assert (tmp_path / "notes" / "a").read_text() == "b"


@dataclass
class Customer:
    secret: str


async def test_the_context_reaches_functions_and_nothing_else(openai, tmp_path):
    (tmp_path / "agentpier.yaml").write_text("history: {content: true}")
    seen, published = [], []

    def look(context: ToolContext[Customer]) -> str:
        seen.append((context.context, context.messages[0].text, len(context.messages)))
        return repr(context)

    runner = create_runner(
        tools=look, gates=lambda call: look(call.context) and None, system_prompt=look, data_dir="d"
    ).runner
    runner.events.subscribe(published.append)
    openai.script(Reply(calls=[Call("look")]), Reply("ok"))
    async with runner:
        await runner.run("Go", context=(customer := Customer("s3cret")))
    assert seen == [(customer, "Go", 1), (customer, "Go", 2), (customer, "Go", 2)]
    assert seen[0][0] is customer
    stored = b"".join(path.read_bytes() for path in (tmp_path / "d").glob("state.db*"))
    assert b"ToolContext" in stored and "s3cret" not in f"{stored} {published} {openai.requests}"


async def test_runs_at_once_keep_their_own_context():
    async def who(context: ToolContext) -> str:
        await asyncio.sleep(0)
        return context.context

    mock = saying("{results}", tool_calls=[{"name": "who"}])
    async with create_runner(runner=mock, tools=who).runner as runner:
        answers = await asyncio.gather(*(runner.run("Go", context=c) for c in "abcdef"))
    assert "".join(answer.text for answer in answers) == "abcdef"


async def test_a_run_under_way_keeps_its_model(openai):
    release = asyncio.Event()

    async def wait() -> None:
        await release.wait()

    async with create_runner(model=saying("Old", tool_calls=[{"name": "wait"}])).runner as runner:
        seen = []
        slow = asyncio.create_task(runner.run("Go", tools=wait, on_event=seen.append))
        await eventually(lambda: any(event.type == "agent.tool.start" for event in seen))
        state = await runner.set_model(saying("New"))
        assert (state.model, state.runs_in_flight, state.status) == ("new", 1, "ready")
        assert (await runner.rebuild()).builds == state.builds + 1
        with pytest.raises(agentpier.ModelNotFound):
            await runner.set_model("nonsense")
        assert (await runner.run("Go")).text == "New"
        assert (await runner.set_model("gpt-4o-mini")).provider == "openai"
        assert (await runner.run("Go")).model == "gpt-4o-mini"
        release.set()
        assert (await slow).text == "Old"
        assert (await runner.set_model(None)).model == "old"


async def test_a_failed_rebuild_raises_and_shows_in_the_state(tmp_path):
    async with create_runner(runner=saying("Hi"), tools=double).runner as runner:
        (tmp_path / "agentpier.yaml").write_text("profils: {}\n")
        with pytest.raises(agentpier.ConfigError, match="profils"):
            await runner.rebuild()
        state = await runner.state()
        assert (state.status, state.tools) == ("error", ["python.double"])
        assert (await runner.run("Go")).text == "Hi"


async def test_a_program_decides_approvals():
    mock = saying("{results}", tool_calls=[{"name": "double", "arguments": {"n": 1}}])
    async with create_runner(runner=mock, tools=double, approve="python.*").runner as runner:
        for decide, how, text in (runner.approve, {"n": 4}, "8"), (runner.deny, "Never.", "Never."):
            async for event in (stream := runner.stream("Go")):
                if isinstance(event, agentpier.InputRequest):
                    assert await decide(event.approval_id, how)
            assert text in stream.result.text


async def test_a_scripted_result_stands_in_only_for_a_tool_that_is_missing():
    calls = [
        {"name": "weather", "result": {"sky": "blue"}},
        {"name": "double", "arguments": {"n": 2}, "result": "scripted"},
    ]
    async with create_runner(runner=saying("{results}", tool_calls=calls)).runner as runner:
        kinds = [event.type async for event in runner.stream("Go")]
        assert kinds.count("agent.tool.start") == kinds.count("agent.tool.end") == 2
        assert (await runner.run("Go")).text == '{"sky":"blue"}\nscripted'
        assert (await runner.run("Go", tools=double)).text == '{"sky":"blue"}\n4'


def test_every_event_is_exported():
    kinds = {
        n for n, v in vars(events).items() if isinstance(v, type) and issubclass(v, events.Event)
    }
    assert kinds | {"Model", "Runner"} <= set(agentpier.__all__)
