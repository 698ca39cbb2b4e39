"""Builds the items of a response's `output` from a run's parts."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import Struct

from agentpier.core.answer import Choice
from agentpier.core.messages import Json, Opaque, Reasoning, Refusal, Text, ToolCall, fields_of
from agentpier.core.parts import (
    BlockEnd,
    CallDelta,
    CallStart,
    OpaquePart,
    Part,
    ReasoningDelta,
    RefusalDelta,
    TextDelta,
)
from agentpier.core.run import Run
from agentpier.formats.codec import present
from agentpier.formats.responses import FORMAT
from agentpier.formats.responses.built_ins import BuiltIn, as_call
from agentpier.formats.responses.provider_answer import with_bytes

Kind = Literal["text", "refusal", "summary", "thoughts", "call", "text_call", "built_in"]
CALLS = ("call", "text_call", "built_in")

_PREFIXES = {
    "text": "msg", "refusal": "msg", "summary": "rs", "thoughts": "rs", "call": "fc",
    "text_call": "ctc", "built_in": "fc",
}  # fmt: skip
# These models keep their reasoning to themselves, whoever serves them. Others show all of it.
_SUMMARISING = re.compile(r"claude|gemini|gpt-\d|codex|\bo\d|^azure/", re.IGNORECASE)
_ITEM_ID = re.compile(r"(?:msg|rs|fc|ctc|cmp)_([0-9a-f]{16,40})[0-9a-f]{4}")
_SERVER_CALL_ID = re.compile(r"mcp_([0-9a-f]{24})[0-9a-f]{8}")
_LABELLED = re.compile(r"agentpier:([^:]*):")


def response_id(run: Run) -> str:
    return f"resp_{run.id.removeprefix('run_')}"


def item_id(run: Run, prefix: str, index: int) -> str:
    return f"{prefix}_{run.id.removeprefix('run_')}{index:04x}"


def server_call_id(run: Run, index: int) -> str:
    """The item id of a server tool's call in the run's latest turn."""
    return f"mcp_{run.id.removeprefix('run_')}{run.iterations:04x}{index:04x}"


def response_id_of(item_id: str) -> str | None:
    """An item's id contains that of its response, so items need no records of their own."""
    match = _ITEM_ID.fullmatch(item_id) or _SERVER_CALL_ID.fullmatch(item_id)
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
    built_in: BuiltIn | None = None

    def part(self) -> Json:
        text = "".join(self.pieces)
        if self.kind == "text":
            notes = {"annotations": self.annotations, "logprobs": self.logprobs}
            return {"type": "output_text", "text": text, **notes}
        if self.kind == "refusal":
            return {"type": "refusal", "refusal": text}
        return {
            "type": "summary_text" if self.kind == "summary" else "reasoning_text",
            "text": text,
        }

    def json(self, status: str) -> Json:
        if self.kind == "call":
            own: Json = {"type": "function_call", "arguments": "".join(self.pieces)}
        elif self.kind == "text_call":
            own = {"type": "custom_tool_call", "input": "".join(self.pieces)}
        elif self.built_in:
            own = as_call(self.built_in, "".join(self.pieces))
        elif self.kind in ("summary", "thoughts"):
            place = "summary" if self.kind == "summary" else "content"
            own = {"type": "reasoning", "summary": [], place: [self.part()] if self.pieces else []}
            return {"id": self.id, **own, **self.fields}  # A status would be refused as input.
        else:
            content = [self.part()] if self.pieces else []
            own = {"type": "message", "role": "assistant", "content": content}
        return {"id": self.id, **own, **self.fields, "status": status}


class OutputItems:
    """Takes parts in which each call's arguments directly follow its start."""

    def __init__(self, run: Run, built_ins: Mapping[str, BuiltIn]) -> None:
        self.items: list[Json] = []
        """Those that are finished."""
        self._run = run
        self._built_ins = built_ins
        self._open: Item | None = None
        self._call: Kind = "call"
        self._running: Json | None = None
        """A server's call that has no result yet."""
        self._last_server_call = ""

    def add(self, part: Part) -> None:
        if type(part) is TextDelta:
            scores = [with_bytes(score) for score in part.logprobs] if part.logprobs else []
            self._extend("text", part.text, scores)
        elif type(part) is ReasoningDelta:
            self._extend(self._reasoning(), part.text, [])
        elif type(part) is CallDelta:
            self._extend(self._call, part.arguments, [])
        elif type(part) is CallStart:
            self._begin_call(part)
        elif type(part) is RefusalDelta:
            self._extend("refusal", part.text, [])
        elif type(part) is BlockEnd:
            kind = "text" if part.kind == "text" else self._reasoning()
            self._end_block(kind, fields_of(part.native, FORMAT))
        elif type(part) is OpaquePart and (item := fields_of(part.native, FORMAT)):
            if _SERVER_CALL_ID.fullmatch(str(item.get("id"))):
                self._add_server_call(item)
            else:
                self.close()
                self.items.append(item)
                self.on_whole(len(self.items) - 1, item)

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

    def so_far(self, status: str = "incomplete") -> list[Json]:
        """The items of an answer that broke off. Half a call is of no use to anyone."""
        if self._running:  # It may have had its effect, so the client should know of it.
            return [*self.items, self._running | {"status": status}]
        if self._open is None or self._open.kind in CALLS:
            return self.items
        return [*self.items, self._open.json(status)]

    def on_open(self, item: Item) -> None:
        """This and the next five are for a subclass that tells the client as things happen."""

    def on_text(self, item: Item, text: str, logprobs: list[Json]) -> None:
        """The text is about to be added to the item."""

    def on_close(self, item: Item, finished: Json) -> None:
        pass

    def on_whole(self, index: int, item: Json) -> None:
        pass

    def on_server_call(self, index: int, item: Json) -> None:
        pass

    def on_server_result(self, index: int, item: Json) -> None:
        pass

    def _add_server_call(self, item: Json) -> None:
        """Add a server tool's call, which comes once before its result and once with it.

        A resumed run may repeat a call, which is recognised because ids only grow.
        """
        if item["id"] > self._last_server_call:
            self.close()
            self._last_server_call, self._running = item["id"], item
            self.on_server_call(len(self.items), item)
        if self._running and item["id"] == self._running["id"] and item["status"] != "in_progress":
            self._running = None
            self.items.append(item)
            self.on_server_result(len(self.items) - 1, item)

    def _reasoning(self) -> Kind:
        if self._open and self._open.kind in ("summary", "thoughts"):
            return self._open.kind
        is_summary = _SUMMARISING.search(f"{self._run.provider}/{self._run.model}")
        return "summary" if is_summary else "thoughts"

    def _begin_call(self, call: CallStart) -> None:
        fields = fields_of(call.native, FORMAT) | {"call_id": call.id}
        fields.pop("id", None)
        built_in = None if call.namespace else self._built_ins.get(call.name)
        self._call = "built_in" if built_in else "text_call" if call.is_text else "call"
        if not built_in:
            fields |= present(name=call.name, namespace=call.namespace)
        self._begin(self._call, fields, built_in)

    def _begin(self, kind: Kind, fields: Json, built_in: BuiltIn | None = None) -> Item:
        self.close()
        index = len(self.items)
        id = item_id(self._run, _PREFIXES[kind], index)
        item = self._open = Item(kind, id, index, fields, built_in=built_in)
        self.on_open(item)
        return item

    def _item(self, kind: Kind) -> Item:
        return self._open if self._open and self._open.kind == kind else self._begin(kind, {})

    def _extend(self, kind: Kind, text: str, logprobs: list[Json]) -> None:
        if text or logprobs:
            item = self._item(kind)
            self.on_text(item, text, logprobs)
            item.pieces.append(text)
            item.logprobs += logprobs

    def _end_block(self, kind: Kind, fields: Json) -> None:
        """Other formats' signatures stay with us: the engine restores those that are needed."""
        if "encrypted_content" in fields or "content" in fields:
            # Reasoning in the clear gets the label alone, which says who takes it back.
            labelled = f"agentpier:{self._run.provider}:{fields.get('encrypted_content', '')}"
            self._item(kind).fields["encrypted_content"] = labelled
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
            yield CallStart(
                0, block.id, block.name, 0, block.native, block.namespace, block.is_text
            )
            yield CallDelta(0, block.arguments)
        elif type(block) is Opaque and block.native:
            yield OpaquePart(block.native)
        if block.native and isinstance(block, (Text, Reasoning)):
            yield BlockEnd("text" if type(block) is Text else "reasoning", block.native)
