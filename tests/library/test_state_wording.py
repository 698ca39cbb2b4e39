from agentpier import MockRunner, create_runner
from agentpier.core.errors import ToolsetUnavailable
from agentpier.tools.toolkit import ProfileTools


async def test_a_failure_is_an_error_whatever_its_words(monkeypatch):
    async def fail(*_):
        raise ToolsetUnavailable("A toolset is still connecting.")

    monkeypatch.setattr(ProfileTools, "tool_list", fail)
    async with create_runner(runner=MockRunner(), tools="clock.*").runner as runner:
        assert (await runner.state()).status == "error"
