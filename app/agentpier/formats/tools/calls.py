"""Calls as the model knows them, in the history, and as the client knows them, in the answer."""

from collections.abc import Awaitable
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.messages import Block, Message, Text, ToolCall, ToolResult
from agentpier.core.parts import (
    BlockEnd,
    CallDelta,
    CallStart,
    Finish,
    Part,
    TextDelta,
    Usage,
    Write,
)
from agentpier.core.request import Tool
from agentpier.formats.tools.arguments import (
    OriginalKeys,
    PlainText,
    Rewriter,
    as_text_argument,
    with_aliases,
)
from agentpier.formats.tools.fitted_tools import FittedTools
from agentpier.formats.tools.names import identity_of

_native_of = attrgetter("native")


def referenced_tool(block: Block) -> str | None:
    """The tool that a client's search found, if this block of a result says so."""
    fields = block.native.fields if block.native and type(block) is Text else {}
    return fields["tool_name"] if fields.get("type") == "tool_reference" else None


class PastCalls(Struct):
    offer: FittedTools
    messages: list[Message] = []
    has_failure: bool = False

    def extend(self, messages: list[Message]) -> None:
        offer = self.offer
        names, changed = offer.names, offer.changed
        for message in messages:
            if message.role == "assistant":
                for block in message.content:
                    if type(block) is ToolCall and (
                        block.is_text
                        or (name := names.get((block.namespace, block.name))) is None
                        or name in changed
                    ):
                        message = replace(message, content=list(map(self._call, message.content)))
                        break
            elif message.role == "tool":
                for block in message.content:
                    if type(block) is ToolResult:
                        self.has_failure |= block.is_error
                        if changed and any(map(_native_of, block.content)):
                            results = list(map(self._result, message.content))
                            message = replace(message, content=results)
                            break
            self.messages.append(message)

    def _call(self, call: Block) -> Block:
        if type(call) is not ToolCall:
            return call
        offer = self.offer
        namespace, name = offer.name_for(call.namespace, call.name)
        call, keys = replace(call), offer.keys.get((call.namespace, call.name))
        call.namespace, call.name = namespace, name
        if call.is_text and not offer.rules.takes_text:
            call.arguments, call.is_text = as_text_argument(call.arguments), False
        elif keys:
            call.arguments = with_aliases(call.arguments, keys)
        return call

    def _result(self, result: Block) -> Block:
        if type(result) is not ToolResult:
            return result
        content = result.content.copy()
        for index, block in enumerate(content):
            if type(block) is Text and (found := referenced_tool(block)):
                _, name = self.offer.name_for(None, found)
                if name != found:
                    content[index] = Text(block.text.replace(found, name), cache=block.cache)
        return replace(result, content=content)


def counting_one_search(write: Write) -> Write:
    """A chat model that searches does so in every call, and its usage does not say so."""
    return lambda parts: write([replace(p, searches=1) if type(p) is Usage else p for p in parts])


class CallRestorer:
    """A `Write` that undoes the fitting in one answer, as it streams."""

    def __init__(self, offer: FittedTools, answer_keys: dict[str, str], write: Write) -> None:
        self._offer = offer
        self._answer_keys = answer_keys
        self._write = write
        self._calls: dict[tuple[int, int], Rewriter] = {}
        self._texts: dict[int, Rewriter] = {}

    def __call__(self, parts: list[Part]) -> Awaitable[None]:
        shown: list[Part] = []
        for part in parts:
            if type(part) is CallDelta and (rewriter := self._calls.get((part.choice, part.index))):
                part = CallDelta(part.index, rewriter.feed(part.arguments), part.choice)
            elif type(part) is CallStart:
                part = self._start(part)
            elif type(part) is TextDelta and self._answer_keys:
                if part.choice not in self._texts:
                    self._texts[part.choice] = OriginalKeys(self._answer_keys)
                part = replace(part, text=self._texts[part.choice].feed(part.text))
            elif type(part) is Finish or type(part) is BlockEnd:
                self._flush(part, shown)
            shown.append(part)
        return self._write(shown)

    def _start(self, call: CallStart) -> CallStart:
        offer, name = self._offer, (call.namespace, call.name)
        if (tool := offer.changed.get(name) or self._meant(call)) is None:
            return call
        namespace, _ = identity_of(tool)
        if tool.text_input and not call.is_text:
            self._calls[call.choice, call.index] = PlainText()
        elif keys := offer.keys.get((namespace, tool.name)):
            self._calls[call.choice, call.index] = OriginalKeys(keys)
        return replace(call, name=tool.name, namespace=namespace, is_text=bool(tool.text_input))

    def _meant(self, call: CallStart) -> Tool | None:
        """The tool that a call means by the client's name for it.

        A prompt uses that name, so a model may use it in place of the alias.
        """
        offer = self._offer
        if (call.namespace, call.name) in offer.names.values():
            return None
        meant = [
            tool
            for tool in offer.changed.values()
            if call.name in (tool.name, tool.namespace and f"{tool.namespace.name}.{tool.name}")
        ]
        return meant[0] if len(meant) == 1 else None

    def _flush(self, end: Finish | BlockEnd, shown: list[Part]) -> None:
        if (text := self._texts.pop(end.choice, None)) and (rest := text.flush()):
            shown.append(TextDelta(rest, end.choice))
        if type(end) is Finish:
            for choice, index in [key for key in self._calls if key[0] == end.choice]:
                if rest := self._calls.pop((choice, index)).flush():
                    shown.append(CallDelta(index, rest, choice))
