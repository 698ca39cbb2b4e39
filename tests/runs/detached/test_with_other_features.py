"""Detached runs beside reloads, several models, summaries and code mode."""

from contextlib import AsyncExitStack

import pytest

from tests.support.detached import (
    as_key,
    calling,
    decide,
    ended,
    events_of,
    on_sqlite,
    record_of,
    submit,
    waiting,
)
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually, user
from tests.support.upstream import KEY, Call, Failure, Reply

EAST, WEST, SPARE = "east/m", "west/m", "spare/m"
TRIGGER = [*user("A long story."), {"type": "compaction_trigger"}]


async def reload(site, gateway, **more):
    gateway.write_config(site.config | more)
    await gateway.engine.rebuild()


@on_sqlite
@pytest.mark.parametrize(
    ("edit", "served_by"),
    [
        ({"models": [EAST, WEST], "fallbacks": [SPARE]}, "west"),
        ({"models": [WEST], "fallbacks": [SPARE]}, "west"),
        ({"model": EAST, "fallbacks": [SPARE]}, "east"),
        ({"model": EAST, "fallbacks": [SPARE, WEST]}, "west"),
    ],
)
async def test_a_run_that_failed_over_finds_its_model_after_an_edit(site, edit, served_by):
    async with AsyncExitStack() as stack:
        names = ("east", "west", "spare")
        fakes = {name: await stack.enter_async_context(FakeOpenAI()) for name in names}
        providers = {
            name: {"wire": "openai", "base_url": fake.base_url, "api_key": KEY, "retries": 0}
            for name, fake in fakes.items()
        }
        for fake in fakes.values():
            fake.default = Reply("Done.")
        fakes["east"].script(Failure(500))
        fakes["west"].script(calling("risky"))
        gateway, tools = await site.start(), {"tools": ["kit.*"], "approve": ["kit.risky"]}
        site.profile = tools | {"models": [EAST, {"model": WEST, "weight": 0}]}
        await reload(site, gateway, providers=providers)
        response = await submit(gateway)
        (approval,) = await waiting(gateway)
        site.profile = tools | edit
        await reload(site, gateway, providers=providers)
        await decide(gateway, approval)
        assert (await ended(gateway, response)).output_text == "Done."
        assert (await record_of(gateway, response))["provider"] == served_by


@on_sqlite
@pytest.mark.parametrize("text", ["Done.", ""])
async def test_a_shown_call_keeps_its_place_when_show_tools_goes(site, upstream, text):
    site.profile |= {"show_tools": True, "status_updates": True}
    gateway = await site.start()
    upstream.script(calling("risky"))
    upstream.default = Reply(text)
    response = await submit(gateway, stream=False)
    (approval,) = await waiting(gateway)
    site.profile["show_tools"] = False
    await reload(site, gateway)
    await decide(gateway, approval)
    async with as_key(gateway).responses.stream(response_id=response.id) as stream:
        final = await stream.get_final_response()
    call = final.output[0]
    assert (call.type, call.status, call.output) == ("mcp_call", "incomplete", None)
    assert final.output_text == text
    events = await events_of(gateway, response)
    for step in ("added", "done"):
        items = [e for e in events if e["type"] == f"response.output_item.{step}"]
        places = [(event["output_index"], event["item"]["id"]) for event in items]
        assert places == [(index, item.id) for index, item in enumerate(final.output)]


@on_sqlite
@pytest.mark.parametrize("fields", [{}, {"model": "steady", "background": False}])
async def test_a_compaction_trigger_gives_a_compaction_item(site, upstream, fields):
    gateway = await site.start()
    upstream.script(Reply("In short."), Reply("Next."))
    final = await ended(gateway, await submit(gateway, input=TRIGGER, **fields))
    assert [item.type for item in final.output] == ["compaction"]
    await submit(gateway, background=False, previous_response_id=final.id)
    assert "In short." in str(upstream.last) and "A long story." not in str(upstream.last)


@on_sqlite
async def test_half_of_a_summary_is_taken_back(site, upstream):
    upstream.script(Reply("Lost " * 2000, pace=0.05))
    async with site.gateway() as gateway:
        stream = await submit(gateway, input=TRIGGER, stream=True)
        response = (await anext(stream)).response
        await stream.close()
        run_id = response.id.replace("resp_", "run_")

        async def has_begun():
            return "Lost" in (await gateway.http.get(f"/runs/{run_id}/answer")).text

        await eventually(has_begun)
    upstream.script(Reply("In short."), Reply("Next."))
    gateway = await site.start()
    async with as_key(gateway).responses.stream(response_id=response.id) as stream:
        (item,) = (await stream.get_final_response()).output
    await submit(gateway, background=False, input=[item.to_dict(), *user("Go")])
    assert "In short." in str(upstream.last) and "Lost" not in str(upstream.last)


@on_sqlite
async def test_a_program_is_one_item_and_its_calls_are_in_the_runs_events(site, upstream):
    site.profile |= {"show_tools": True, "code_mode": True}
    gateway = await site.start()
    code = "len(await act(what='x') + await risky(what='y'))"
    upstream.script(Reply(calls=[Call("run_code", {"code": code})]), Reply("Done."))
    response = await submit(gateway)
    await decide(gateway, *await waiting(gateway))
    program, _ = (await ended(gateway, response)).output
    assert (program.name, program.output) == ("run_code", "20")
    events = (await record_of(gateway, response))["events"]
    asked = [event["tool_name"] for event in events if event["type"] == "agent.tool.intent"]
    assert {"act", "risky"} <= set(asked)
