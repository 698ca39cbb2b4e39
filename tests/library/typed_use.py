"""What a type checker must work out. `make lint` checks this file, and nothing runs it."""

from typing import assert_type

from pydantic import BaseModel

from agentpier import Event, MockRunner, RunResult, ToolContext, create_runner


class City(BaseModel):
    name: str


def look(run: ToolContext[City], anything: ToolContext) -> str:
    assert_type(run.context, City)
    return run.messages[-1].text


async def use() -> None:
    runner = create_runner(runner=MockRunner(), tools=[look, "clock.*"], max_turns=3).runner
    plain: RunResult = await runner.run("Hi", temperature=0)
    assert_type(plain.output, str)
    assert_type((await runner.run("Hi", output=City, max_turns=2)).output, City)
    assert_type((await runner.conversation().run("Hi", output=list[City])).output, list[City])
    await runner.run("Hi", output=City | None)
    await runner.set_model(MockRunner())
    async with runner.stream("Hi", output=City) as stream:
        async for event in stream:
            assert_type(event, Event)
    assert_type(stream.result.output, City)
