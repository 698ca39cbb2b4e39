"""Builds the items of a response's `output` from a run's parts."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from agentpier.core.answer import Choice
from agentpier.core.messages import Json, Reasoning, Refusal, Text, ToolCall, fields_of
from agentpier.core.parts import (
    BlockEnd,
    CallDelta,
    CallStart,
    Part,
    ReasoningDelta,
    RefusalDelta,
    TextDelta,
)
from agentpier.core.run import Run
from agentpier.formats.responses import FORMAT
from agentpier.formats.responses.provider_answer import with_bytes

Kind = Literal["text", "refusal", "reasoning", "call"]

_PREFIXES = {"text": "msg", "refusal": "msg", "reasoning": "rs", "call": "fc"}
_ITEM_ID = re.compile(r"(?:msg|rs|fc)_([0-9a-f]{16,40})[0-9a-f]{4}")
_LABELLED = re.compile(r"agentpier:([^:]*):")


def response_id(run: Run) -> str:
    return f"resp_{run.id.removeprefix('run_')}"


def response_id_of(item_id: str) -> str | None:
    """An item's id contains that of its response, so items need no records of their own."""
    match = _ITEM_ID.fullmatch(item_id)
    return f"resp_{match[1]}" if match else None


def unlabel(encrypted: str) -> tuple[str | None, str]:
    """The provider that can read some encrypted reasoning, if we labelled it, and the reasoning."""
    label = _LABELLED.match(encrypted)
    return (label[1], encrypted[label.end() :]) if label else (None, encrypted)


class Item(Struct):
    """An output item while it grows. Each has one piece of content."""

    kind: Kind
    id: str
    index: int
    fields: Json = {}
    pieces: list[str] = []
    logprobs: list[Json] = []
    annotations: list[Json] = []

    def part(self) -> Json:
        text = "".join(self.pieces)
        if self.kind == "text":
            notes = {"annotations": self.annotations, "logprobs": self.logprobs}
            return {"type": "output_text", "text": text, **notes}
        if self.kind == "refusal":
            return {"type": "refusal", "refusal": text}
        return {"type": "summary_text", "text": text}

    def json(self, status: str) -> Json:
        if self.kind == "call":
            own: Json = {"type": "function_call", "arguments": "".join(self.pieces)}
        elif self.kind == "reasoning":
            own = {"type": "reasoning", "summary": [self.part()] if self.pieces else []}
            return {"id": self.id, **own, **self.fields}  # A status would be refused as input.
        else:
            content = [self.part()] if self.pieces else []
            own = {"type": "message", "role": "assistant", "content": content}
        return {"id": self.id, **own, **self.fields, "status": status}


class OutputItems:
    """Takes parts in which each call's arguments directly follow its start."""

    def __init__(self, run: Run) -> None:
        self.items: list[Json] = []
        """Those that are finished."""
        self._run = run
        self._open: Item | None = None

    def add(self, part: Part) -> None:
        if type(part) is TextDelta:
            scores = [with_bytes(score) for score in part.logprobs] if part.logprobs else []
            self._extend("text", part.text, scores)
        elif type(part) is ReasoningDelta:
            self._extend("reasoning", part.text, [])
        elif type(part) is CallDelta:
            self._extend("call", part.arguments, [])
        elif type(part) is CallStart:
            self._begin("call", call_id=part.id, name=part.name)
        elif type(part) is RefusalDelta:
            self._extend("refusal", part.text, [])
        elif type(part) is BlockEnd:
            self._end_block(part.kind, fields_of(part.native, FORMAT))

    def add_choice(self, choice: Choice) -> None:
        for part in _parts_of(choice):
            self.add(part)

    def close(self, status: str = "completed") -> None:
        if self._open is not None:
            if pieces := self._open.pieces:  # Each closing event repeats the text: join it once.
                pieces[:] = ["".join(pieces)]
            self.items.append(self._open.json(status))
            self.on_close(self._open, self.items[-1])
            self._open = None

    def so_far(self) -> list[Json]:
        """The items of an answer that broke off. Half a call is of no use to anyone."""
        if self._open is None or self._open.kind == "call":
            return self.items
        return [*self.items, self._open.json("incomplete")]

    def on_open(self, item: Item) -> None:
        """This and the next two are for a subclass that tells the client as things happen."""

    def on_text(self, item: Item, text: str, logprobs: list[Json]) -> None:
        """The text is about to be added to the item."""

    def on_close(self, item: Item, finished: Json) -> None:
        pass

    def _begin(self, kind: Kind, **fields: str) -> Item:
        self.close()
        index = len(self.items)
        id = f"{_PREFIXES[kind]}_{self._run.id.removeprefix('run_')}{index:04x}"
        item = self._open = Item(kind, id, index, fields)
        self.on_open(item)
        return item

    def _item(self, kind: Kind) -> Item:
        return self._open if self._open and self._open.kind == kind else self._begin(kind)

    def _extend(self, kind: Kind, text: str, logprobs: list[Json]) -> None:
        if text or logprobs:
            item = self._item(kind)
            self.on_text(item, text, logprobs)
            item.pieces.append(text)
            item.logprobs += logprobs

    def _end_block(self, kind: Kind, fields: Json) -> None:
        """Other formats' signatures stay with us: the engine restores those that are needed."""
        if encrypted := fields.get("encrypted_content"):
            label = f"agentpier:{self._run.provider}:"
            self._item(kind).fields["encrypted_content"] = label + encrypted
            self.close()
        elif fields and self._open and self._open.kind == kind:
            self._open.annotations = fields.get("annotations", [])
            if phase := fields.get("phase"):
                self._open.fields["phase"] = phase
            if phase or self._open.annotations:
                self.close()


def _parts_of(choice: Choice) -> Iterator[Part]:
    logprobs = choice.logprobs
    for block in choice.message().content:
        if type(block) is Text:
            yield TextDelta(block.text, logprobs=logprobs)
            logprobs = None
        elif type(block) is Reasoning:
            yield ReasoningDelta(block.text)
        elif type(block) is Refusal:
            yield RefusalDelta(block.text)
        elif type(block) is ToolCall:
            yield CallStart(0, block.id, block.name)
            yield CallDelta(0, block.arguments)
        if block.native and isinstance(block, (Text, Reasoning)):
            yield BlockEnd("text" if type(block) is Text else "reasoning", block.native)
