import pytest

from agentpier.config.profile import PromptBlock
from agentpier.core.errors import AgentpierError
from agentpier.tools.last_good import LastGood
from agentpier.tools.prompts import load_prompt, prompt_files, render_prompt
from tests.support.toolsets import CONTEXT, put

FUNCTIONS = """
def system_prompt(context): return f"You serve {context.caller.name}."
async def chat(context): return context.conversation_id
def nothing(context): return ""
def no_context(): return ""
"""


async def test_blocks_are_joined_in_order(tmp_path):
    put(tmp_path, {"a:b/p.py": FUNCTIONS, "rules.md": "\ufeffBe brief.\r\nBe {kind}.\r\n"})
    code, rules = tmp_path / "a:b/p.py", tmp_path / "rules.md"
    blocks = [
        PromptBlock(python=code),
        PromptBlock(text="Hello."),
        PromptBlock(python=f"{code}:nothing"),
        PromptBlock(file=rules),
        PromptBlock(python=f"{code}:chat"),
    ]
    prompt = await render_prompt(load_prompt(blocks, LastGood()), CONTEXT)
    assert prompt == "You serve team-a.\n\nHello.\n\nBe brief.\nBe {kind}.\n\nchat_1"
    assert prompt_files(blocks) == [code, rules]


@pytest.mark.parametrize(
    ("kind", "name", "message"),
    [
        ("file", "gone.md", "gone.md cannot be read"),
        ("python", "gone.py:chat", "gone.py cannot be read"),
        ("python", "p.py:other", "p.py has no function `other`"),
        ("python", "p.py:no_context", "must take one argument"),
    ],
)
def test_a_bad_block_is_caught_when_it_loads(tmp_path, kind, name, message):
    put(tmp_path, {"p.py": FUNCTIONS})
    load_prompt([PromptBlock(**{kind: tmp_path / name})], loaded := LastGood())
    assert message in loaded.problems[0]


async def test_a_failure_tells_the_operator_more_than_the_client(caplog):
    with pytest.raises(AgentpierError, match="raised KeyError") as caught:
        await render_prompt([lambda context: {}["private"]], CONTEXT)
    assert caught.value.code == "prompt_failed"
    assert "private" not in caught.value.message
    assert "private" in caplog.text


async def test_a_forgotten_return_is_an_error():
    with pytest.raises(AgentpierError, match="must return a string"):
        await render_prompt([lambda context: None], CONTEXT)
