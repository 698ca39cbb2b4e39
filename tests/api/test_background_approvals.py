"""A background run with all that an absent approver needs, across a restart."""

from tests.support import kitchen
from tests.support.gateway import openai_env
from tests.support.receiver import Receiver
from tests.support.team import server
from tests.support.upstream import Call, Reply

__all__ = ["server"]


async def test_a_call_is_told_decided_and_shown_across_a_restart(start, upstream, server, tmp_path):
    env = openai_env(upstream) | {"AP_API_KEY": "admin-key", "AP_DATA_DIR": str(tmp_path / "data")}
    env |= {"AP_VALKEY_URL": server.url} if server else {}
    calls = [Call("write", {"path": "a"}), Call("add", {"a": 1, "b": 2})]
    upstream.script(Reply("Writing.", calls), Reply("Done."), Reply("So."))
    async with Receiver() as receiver:
        config = kitchen.config(approve=["kit.write"], show_tools=True) | {
            "keys": {"boss": {"key": "boss-key", "approves": ["helper"]}},
            "webhooks": {"ops": receiver.config()},
        }
        first = await start(config, env, {"kit.py": kitchen.TOOLS})
        begun = await first.openai.responses.create(model="helper", input="Hi", background=True)
        (waits,) = await receiver.got()
        await first.engine.aclose()

        second = await start(config, env, {"kit.py": kitchen.TOOLS})
        path = waits.verified()["url"].partition("#")[2]
        boss = {"authorization": "Bearer boss-key"}
        assert (await second.http.post(path, json={"decision": "approve"}, headers=boss)).is_success
        async with second.openai.responses.stream(response_id=begun.id) as stream:
            events = [event.type async for event in stream]
            output = (await stream.get_final_response()).output
        _, ended = await receiver.got(2)

    assert [getattr(item, "output", None) for item in output] == [None, "wrote a", "3", None]
    assert events.count("response.mcp_call.in_progress") == 2
    notice = ended.verified()
    assert notice["response_id"] == begun.id
    kept = (await second.http.get(f"/runs/{notice['run']['id']}")).json()
    assert kept["outcome"] == notice["run"]["outcome"] == "success"
    assert "boss" in [event.get("settled_by") for event in kept["events"]]
    await second.openai.responses.create(model="helper", input="So?", previous_response_id=begun.id)
    assert kitchen.results(upstream.last) == ["wrote a", "3"]
