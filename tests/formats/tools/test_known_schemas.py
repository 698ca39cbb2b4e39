"""An agent sends the same tools with every request, and each schema is checked only once."""

from unittest import mock

import pytest

from agentpier.formats.tools import known_schemas


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


@pytest.fixture
def repair(monkeypatch):
    monkeypatch.setattr("agentpier.formats.tools.fitted_tools._KNOWN", known_schemas.KnownSchemas())
    with mock.patch.object(known_schemas, "repair", wraps=known_schemas.repair) as repair:
        yield repair


@pytest.mark.parametrize("kind", ["string", "str"], ids=["sound", "to be repaired"])
async def test_thousands_of_tools_are_not_checked_again(pair_on, repair, kind):
    pair = await pair_on("anthropic")
    tools = [tool(f"t{n}", a={"type": kind, "description": f"{n:300}"}) for n in range(5000)]
    for _ in range(2):
        await pair.chat(tools=tools)
        assert repair.call_count == 5000
        assert pair.offered()["t7"]["properties"]["a"]["type"] == "string"


async def test_two_clients_tools_of_one_name_are_both_remembered(pair_on, repair):
    pair = await pair_on("openai")
    for kind in ("string", "integer") * 2:
        await pair.chat(tools=[tool("read", a={"type": kind})])
    assert repair.call_count == 2


async def test_true_is_not_taken_for_a_remembered_one(pair_on):
    pair = await pair_on("openai")
    for flag, sent in ((1, 1), (True, 5)):
        await pair.chat(tools=[tool("count", a={"minimum": 5, "exclusiveMinimum": flag})])
        assert pair.offered()["count"]["properties"]["a"]["exclusiveMinimum"] == sent
