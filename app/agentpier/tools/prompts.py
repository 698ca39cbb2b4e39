"""A profile's system prompt: text, files and Python functions, in order."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from agentpier.config.environment import read_text
from agentpier.config.profile import PromptBlock
from agentpier.core.errors import AgentpierError, ConfigError
from agentpier.tools.last_good import LastGood
from agentpier.tools.modules import call_for
from agentpier.tools.toolset import ToolContext
from agentpier.tools.user_code import Load, load_module

PromptFunction = Callable[[ToolContext], str | Awaitable[str]]
PromptSource = str | PromptFunction

logger = logging.getLogger(__name__)


def load_prompt(
    blocks: Sequence[PromptBlock], last_good: LastGood, load: Load = load_module
) -> list[PromptSource]:
    cost = "Profiles with this prompt cannot run."
    found = [last_good.load(block, partial(_load_block, block, load), cost) for block in blocks]
    return [_never_loaded if source is None else source for source in found]


def prompt_files(blocks: Sequence[PromptBlock]) -> list[Path]:
    paths = [_split(block.python)[0] if block.python else block.file for block in blocks]
    return [path for path in dict.fromkeys(paths) if path is not None]


async def render_prompt(sources: Sequence[PromptSource], context: ToolContext) -> str:
    """The blocks, joined by a blank line. Empty ones are left out."""
    texts = [
        source if isinstance(source, str) else await _call(source, context) for source in sources
    ]
    return "\n\n".join(filter(None, map(str.strip, texts)))


class _NeverLoaded(AgentpierError):
    code = "prompt_failed"


async def _never_loaded(context: ToolContext) -> str:
    """Stands in for a broken block, since a run must not go on with a part of its prompt."""
    raise _NeverLoaded("A system prompt's file did not load. The server's log has the details.")


def _load_block(block: PromptBlock, load: Load) -> PromptSource:
    if block.python is not None:
        return _load_function(*_split(block.python), load)
    return read_text(block.file) if block.file else block.text or ""


def _split(reference: Path) -> tuple[Path, str]:
    file, _, name = reference.name.rpartition(":")
    return (reference.parent / file, name.strip()) if file else (reference, "system_prompt")


def _load_function(path: Path, name: str, load: Load) -> PromptFunction:
    function: PromptFunction | None = vars(load(path)).get(name)
    if function is None or not callable(function):
        raise ConfigError(f"{path} has no function `{name}`. Add `def {name}(context):`.")
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        raise ConfigError(f"{path}: `{name}` must take one argument, the run's context.") from None
    return function


async def _call(function: PromptFunction, context: ToolContext) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    try:
        text = await call_for(context.caller.name, function, context)
    except _NeverLoaded:
        raise
    except Exception as error:
        # The message is for the operator: a client should not learn what the function reads.
        logger.exception("The prompt function `%s` failed in run %s", name, context.run_id)
        problem = f"raised {type(error).__name__}. The server's log has the details"
        raise _failed(name, problem) from error
    if not isinstance(text, str):
        raise _failed(name, f"returned {type(text).__name__}. It must return a string")
    return text


def _failed(name: str, problem: str) -> AgentpierError:
    return AgentpierError(f"The system prompt's function `{name}` {problem}.", code="prompt_failed")
