"""Python functions as tools."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack, overload

import msgspec
from pydantic import PydanticUserError
from pydantic_core import PydanticSerializationError, to_json

from agentpier.core.annotations import UNANNOTATED, Annotations
from agentpier.core.errors import ConfigError, ToolsetUnavailable
from agentpier.core.messages import Image, Json, Text
from agentpier.core.per_loop import per_loop
from agentpier.core.request import Tool
from agentpier.core.text import whole_characters
from agentpier.tools.code.values import for_program
from agentpier.tools.files.workspace import Workspace
from agentpier.tools.modules import call_for
from agentpier.tools.signature import Signature
from agentpier.tools.toolset import ToolContext, ToolError
from agentpier.tools.user_code import Load, load_module

Function = TypeVar("Function", bound=Callable[..., Any])

_MARK = "__agentpier_tool__"


class _Mark(NamedTuple):
    name: str | None = None
    description: str | None = None
    annotations: Annotations = UNANNOTATED


class _Effects(TypedDict, total=False):
    title: str
    read_only: bool
    destructive: bool
    idempotent: bool
    open_world: bool


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **effects: Unpack[_Effects]
) -> Callable[[Function], Function]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **effects: Unpack[_Effects],
) -> Function | Callable[[Function], Function]:
    """Mark a sync or async function as a tool. It stays an ordinary function.

    The model sees its name, its docstring and a schema made from its annotations. A parameter
    annotated `ToolContext` is filled in by the gateway. The other arguments are MCP's tool
    annotations, which rules can match and the model does not see.
    """
    try:
        annotations = msgspec.convert(msgspec.to_builtins(Annotations(**effects)), Annotations)
    except (TypeError, msgspec.ValidationError) as error:
        raise TypeError(f"`tool` cannot take these arguments: {error}.") from None

    def mark(function: Function) -> Function:
        if not callable(function):
            raise TypeError('`tool` takes a function. To rename one, use @tool(name="...").')
        setattr(function, _MARK, _Mark(name, description, annotations))
        return function

    return mark if function is None else mark(function)


def tool_name(function: Callable[..., Any]) -> str:
    mark: _Mark = getattr(function, _MARK, _Mark())
    named = function.func if isinstance(function, partial) else function
    return mark.name or str(getattr(named, "__name__", type(named).__name__))


class FunctionToolset:
    """A toolset of functions, marked with `tool` or not."""

    def __init__(self, functions: Iterable[Callable[..., Any]]) -> None:
        self.tools: list[Tool] = []
        self._functions: dict[str, Callable[[Json, ToolContext], Any]] = {}
        for function in functions:
            mark: _Mark = getattr(function, _MARK, _Mark())
            name = tool_name(function)
            if name in self._functions:
                raise ConfigError(f'Two tools are named `{name}`. Use @tool(name="...") on one.')
            signature = _signature(name, function)
            self._functions[name] = _adapt(function, signature)
            description = mark.description or signature.description
            self.tools.append(
                Tool(name, description, signature.schema, annotations=mark.annotations)
            )

    async def list_tools(self, context: ToolContext | None = None) -> Sequence[Tool]:
        return self.tools

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        if name not in self._functions:
            raise ToolError(f"There is no tool named `{name}`.")
        function = self._functions[name]
        blocks: list[Text | Image] = await call_for(
            context.caller.name, function, arguments, context
        )
        return blocks


class KeyedToolset:
    """Functions that are made anew for each key, from that key's workspace."""

    def __init__(self, make: Callable[[Workspace | None], FunctionToolset]) -> None:
        self._make = make
        self._made: dict[str, FunctionToolset] = {}

    async def list_tools(self, context: ToolContext | None = None) -> Sequence[Tool]:
        if context is None:
            raise ToolsetUnavailable("These tools are made for each key when it first uses them.")
        return (await self._of(context)).tools

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        return await (await self._of(context)).call(name, arguments, context)

    async def _of(self, context: ToolContext) -> FunctionToolset:
        if (key := context.caller.name) not in self._made:
            async with per_loop((key, self), asyncio.Lock):
                if key not in self._made:
                    self._made[key] = await call_for(key, self._make, context.files)
        return self._made[key]


@dataclass(frozen=True)
class BrokenToolset:
    """Stands in for a file of tools that has never loaded."""

    name: str
    problem: str

    async def list_tools(self, context: ToolContext | None = None) -> Sequence[Tool]:
        # The problem can quote the server's paths and code, which are not for a client to see.
        detail = "The server's log has the details." if context else self.problem
        raise ToolsetUnavailable(f"The toolset `{self.name}` did not load. {detail}")

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        raise ToolError(f"There is no tool named `{name}`.")


def load_tools(path: Path, load: Load = load_module) -> FunctionToolset:
    """The functions of a file that are marked with `tool`, in the order that it defines them."""
    marked = {
        id(value): value
        for value in vars(load(path)).values()
        # A static look-up, since a lazy proxy among the globals may run code for any attribute.
        if isinstance(inspect.getattr_static(value, _MARK, None), _Mark)
    }
    if not marked:
        raise ConfigError(f"{path} has no tools. Put @agentpier.tool above a function.")
    try:
        return FunctionToolset(marked.values())
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from error


def _signature(name: str, function: Callable[..., Any]) -> Signature:
    try:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("it yields; return the result, and use `context.progress` meanwhile")
        return Signature(function)
    except Exception as error:  # Annotations are the user's code, and can raise anything.
        problem = str(error)
        if isinstance(error, PydanticUserError):
            # Pydantic's advice is for the author of a model class, so only its finding is kept.
            finding = error.message.splitlines()[0].partition(". ")[0]
            problem = f"{finding}. Annotate parameters with JSON types, dataclasses or models"
        code = getattr(function, "__code__", None)
        place = f" (line {code.co_firstlineno})" if code else ""
        raise ConfigError(f"`{name}`{place} cannot be a tool: {problem}.") from error


def _adapt(function: Callable[..., Any], signature: Signature) -> Callable[..., Any]:
    """Validators and lazy results are the user's code too, so run where the function does."""

    def run(arguments: Json, context: ToolContext) -> Any:
        args, kwargs = signature.bind(arguments, context)
        result = function(*args, **kwargs)
        return finish(result, context) if inspect.isawaitable(result) else _blocks(result, context)

    async def finish(result: Awaitable[object], context: ToolContext) -> list[Text | Image]:
        return _blocks(await result, context)

    async def run_on_loop(arguments: Json, context: ToolContext) -> Any:
        return await run(arguments, context)

    return run_on_loop if inspect.iscoroutinefunction(function) else run


def _blocks(result: object, context: ToolContext) -> list[Text | Image]:
    items = result if isinstance(result, (list, tuple)) else [result]
    if not any(isinstance(item, (Text, Image)) for item in items):
        if context.is_for_program and isinstance(result, str):
            return for_program([], _text(result))  # Or "12" would arrive as a number.
        return [Text(_text(result))]
    blocks = [item if isinstance(item, (Text, Image)) else Text(_text(item)) for item in items]
    return for_program(blocks, None) if context.is_for_program else blocks


def _text(value: object) -> str:
    if isinstance(value, str):
        return whole_characters(value)
    try:
        return to_json(value, fallback=msgspec.to_builtins).decode()
    except PydanticSerializationError as error:
        raise ToolError(f"The tool ran, but its result cannot be sent as JSON: {error}") from error
