import asyncio
import enum
import functools
import json
import threading
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import AfterValidator, BaseModel, Field

from agentpier.core.errors import ConfigError
from agentpier.core.messages import Image, Text
from agentpier.tools.python import FunctionToolset, load_tools, tool
from agentpier.tools.toolset import ToolContext, ToolError
from tests.support.clock import LIMIT, skipping
from tests.support.toolsets import CONTEXT, call, put

IMPORT = "from agentpier.tools.python import tool\n"


class Unit(enum.Enum):
    CELSIUS = "c"


class Trip(BaseModel, strict=True):
    day: date


@dataclass
class Point:
    x: int


async def described(function):
    (only,) = await FunctionToolset([function]).list_tools()
    jsonschema.Draft202012Validator.check_schema(only.parameters)
    return only


async def test_the_schema_comes_from_annotations_and_docstring():
    @tool
    def forecast(
        city: str,
        context: ToolContext,
        days: Annotated[int, Field(le=7)] = 1,
        detail: Literal["low", "high"] = Field("low", description="How much."),
    ):
        """Get the weather.

        Only for cities.

        Args:
            city: The city's
                name.
            context: Never shown.
        """
        return city

    found = await described(forecast)
    assert forecast("Oslo", None) == "Oslo"
    assert (found.name, found.description) == ("forecast", "Get the weather.\n\nOnly for cities.")
    assert found.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["city"],
        "properties": {
            "city": {"type": "string", "description": "The city's name."},
            "days": {"type": "integer", "maximum": 7, "default": 1},
            "detail": {
                "type": "string",
                "enum": ["low", "high"],
                "default": "low",
                "description": "How much.",
            },
        },
    }


@pytest.mark.parametrize(
    "section",
    ["Args:\n    a: First.", ":param a: First.", "Parameters\n----------\na : int\n    First."],
)
async def test_each_docstring_style_is_read(section):
    def add(a: int): ...

    add.__doc__ = f"Add.\n\n{section}"
    found = await described(add)
    assert found.description == "Add."
    assert found.parameters["properties"]["a"]["description"] == "First."


async def test_advice_after_the_parameters_reaches_the_model():
    def pay(amount: int):
        """Pay a bill.

        Args:
            amount: In cents.

        Returns:
            The receipt's number.

        Never call this twice.
        """

    found = await described(pay)
    assert found.description.startswith("Pay a bill.")
    assert "The receipt's number." in found.description
    assert "Never call this twice." in found.description
    assert "cents" not in found.description


async def test_name_and_description_can_be_given():
    found = await described(tool(name="ping", description="Answers.")(lambda: "pong"))
    assert (found.name, found.description) == ("ping", "Answers.")


async def test_arguments_arrive_as_the_annotated_types():
    async def plan(
        trip: Trip, /, unit: Unit, *, points: list[Point], run: ToolContext | None = None
    ):
        assert (trip, unit, points) == (Trip(day=date(2030, 1, 2)), Unit.CELSIUS, [Point(1)])
        return run.caller.name

    arguments = {"trip": {"day": "2030-01-02"}, "unit": "c", "points": [{"x": 1}]}
    jsonschema.validate(arguments, (await described(plan)).parameters)
    assert await call(FunctionToolset([plan]), "plan", **arguments) == "team-a"


async def test_any_parameter_name_and_default_works():
    def odd(schema: str, _id: int, model_config: str, json, title: str = None, x=object):  # noqa: RUF013
        return [schema, _id, model_config, json, title, x is object]

    result = await call(FunctionToolset([odd]), "odd", schema="s", _id=1, model_config="m", json={})
    assert json.loads(result) == ["s", 1, "m", {}, None, True]


async def test_methods_and_partials_hide_what_is_bound():
    class Shop:
        def price(self, item: str, key: str):
            return f"{item} {key}"

    price = functools.partial(Shop().price, key="secret")
    assert (await described(price)).parameters["properties"] == {"item": {"type": "string"}}
    assert await call(FunctionToolset([price]), "price", item="tea") == "tea secret"


async def test_the_model_cannot_supply_the_context():
    def whoami(context: ToolContext): ...

    with pytest.raises(ToolError, match="context: Extra inputs"):
        await call(FunctionToolset([whoami]), "whoami", context={"run_id": "other"})


async def test_an_argument_that_does_not_convert_is_named():
    def plan(trip: Trip): ...

    with pytest.raises(ToolError, match=r"trip\.day: Input should be a valid date"):
        await call(FunctionToolset([plan]), "plan", trip={"day": "soon"})


@pytest.mark.parametrize(
    ("result", "blocks"),
    [
        ("plain", [Text("plain")]),
        ("bad \udcff", [Text("bad ?")]),
        (None, [Text("null")]),
        ([], [Text("[]")]),
        ({"é": [1, Point(2), Unit.CELSIUS]}, [Text('{"é":[1,{"x":2},"c"]}')]),
        (Trip(day=date(2030, 1, 2)), [Text('{"day":"2030-01-02"}')]),
        (Image("data:,"), [Image("data:,")]),
        (["A chart:", Image("data:,")], [Text("A chart:"), Image("data:,")]),
    ],
)
async def test_results_become_blocks(result, blocks):
    assert await FunctionToolset([lambda: result]).call("<lambda>", {}, CONTEXT) == blocks


@pytest.mark.parametrize("result", [object(), b"\xff"])
async def test_a_result_that_is_not_json_says_that_the_tool_ran(result):
    with pytest.raises(ToolError, match="The tool ran"):
        await call(FunctionToolset([lambda: result]), "<lambda>")


async def test_no_part_of_a_sync_tool_runs_on_the_loop():
    def where(validated: Annotated[int, AfterValidator(lambda _: threading.get_ident())]):
        return map(lambda _: [validated, threading.get_ident()], "x")  # noqa: C417

    (threads,) = json.loads(await call(FunctionToolset([where]), "where", validated=0))
    assert threading.get_ident() not in threads


async def test_cancelling_stops_an_async_tool():
    began, stopped = asyncio.Event(), asyncio.Event()

    async def wait():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    with pytest.raises(TimeoutError):
        calling = asyncio.wait_for(call(FunctionToolset([wait]), "wait"), LIMIT)
        await skipping(calling, once=began.is_set)
    assert stopped.is_set()


async def test_a_file_gives_its_marked_functions(tmp_path):
    source = f"""from __future__ import annotations
import dataclasses, functools, pydantic
{IMPORT}
class Order(pydantic.BaseModel):
    lines: list[Line]

@dataclasses.dataclass
class Line:
    price: float

def private(): ...

@functools.cache
@tool
def hours(): return "9 to 5"

@tool
def total(order: Order, extra: list["Line"] = ()):
    return sum(line.price for line in [*order.lines, *extra])

alias = total
"""
    tools = load_tools(put(tmp_path, {"shop.py": source}))
    assert [each.name for each in await tools.list_tools()] == ["hours", "total"]
    assert await call(tools, "hours") == "9 to 5"
    assert (
        await call(tools, "total", order={"lines": [{"price": 2}]}, extra=[{"price": 1}]) == "3.0"
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(): ...", "has no tools"),
        ("@tool\ndef f(*items): ...", r"`f` \(line 2\) cannot be a tool: `\*items` has no schema"),
        ("@tool\ndef f(): yield", "it yields"),
        ("@tool\ndef f(a: 'Nope'): ...", "'Nope' is not defined"),
        ("class C: ...\n@tool\ndef f(a: C): ...", r"\.C'>\. Annotate parameters"),
        ("@tool('x')\ndef f(): ...", r'line 2: TypeError: .*@tool\(name="'),
        ("@tool\ndef f(): ...\n@tool(name='f')\ndef g(): ...", "Two tools are named `f`"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_reported(tmp_path, source, message):
    with pytest.raises(ConfigError, match=rf"shop\.py.*{message}"):
        load_tools(put(tmp_path, {"shop.py": IMPORT + source}))


@pytest.mark.parametrize(
    ("parameter", "before", "after"),
    [
        ("x={}", "1", "True"),
        ("x: Literal[{}]", "1", "True"),
        ("x: Literal[{}]", "'a', 'b'", "'b', 'a'"),
        ("x: Item", "int", "str"),
        ("x: list['Item']", "int", "str"),
        ("x: int", "'One'", "'Two'"),
    ],
)
def test_an_edit_shows_although_the_earlier_tools_are_in_use(tmp_path, parameter, before, after):
    def load(value):
        source = f"""
from typing import Literal
from pydantic import BaseModel
class Item(BaseModel):
    size: {value if "Item" in parameter else "int"}
@tool
def f({parameter.format(value)}):
    ":param x: {value if parameter == "x: int" else "Any"}"
"""
        return load_tools(put(tmp_path, {"shop.py": IMPORT + source}))

    first, second = load(before), load(after)
    assert repr(first.tools) != repr(second.tools)
