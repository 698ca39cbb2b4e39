"""The typed events that tell a client how a response's output grows."""

from collections.abc import Mapping

from agentpier.core.answer import Answer
from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Json
from agentpier.core.parts import CallDelta, CallStart, Part
from agentpier.core.run import Run
from agentpier.formats.codec import encode_line
from agentpier.formats.responses.built_ins import BuiltIn
from agentpier.formats.responses.output import CALLS, Item, OutputItems

MOST_CHARACTERS = 12 << 20
"""The closing events repeat all text four times. The longest real answers have far less."""

_CONTENT_EVENTS = {
    "text": "response.output_text",
    "refusal": "response.refusal",
    "summary": "response.reasoning_summary_text",
    "thoughts": "response.reasoning_text",
    "text_call": "response.custom_tool_call_input",
    "call": "response.function_call_arguments",
}
_CONTENT_FIELDS = {"refusal": "refusal", "call": "arguments", "text_call": "input"}
_WITH_PROGRESS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
)


class StreamedOutput(OutputItems):
    """Clients expect one item to end before the next begins, but upstreams interleave calls.

    So the first call is streamed as it comes, and whatever else follows it waits for the end.
    """

    def __init__(self, run: Run, built_ins: Mapping[str, BuiltIn]) -> None:
        super().__init__(run, built_ins)
        self._frames: list[bytes] = []
        self._sequence = self._characters = self._held_back = 0
        self._live_call: int | None = None
        self._waiting = Answer()
        self._delta_type = ""
        self._position: Json = {}

    @property
    def characters(self) -> int:
        """Of all the text so far, whether it has been shown or waits."""
        return self._characters + self._held_back

    def take(self, part: Part) -> None:
        if self._live_call is None:
            self._live_call = part.index if type(part) is CallStart else None
            self.add(part)
        elif type(part) is CallDelta and part.index == self._live_call:
            self.add(part)
        else:
            self._waiting.add([part])
            text = part.arguments if type(part) is CallDelta else getattr(part, "text", "")
            self._held_back += len(text)

    def release(self) -> None:
        self.add_choice(self._waiting.first)

    def emit(self, type: str, fields: Json) -> None:
        event = encode_line({"type": type, "sequence_number": self._sequence, **fields})
        self._frames += b"event: %b\ndata: " % type.encode(), event, b"\n\n"
        self._sequence += 1

    def drain(self) -> bytes:
        frames, self._frames = self._frames, []
        return b"".join(frames)

    def on_open(self, item: Item) -> None:
        if item.built_in:  # It has no deltas, and is shown once it is whole.
            return
        self._delta_type = f"{_CONTENT_EVENTS[item.kind]}.delta"
        self._position = {"item_id": item.id, "output_index": item.index}
        if item.kind not in CALLS:
            self._position["summary_index" if item.kind == "summary" else "content_index"] = 0
        added = {"output_index": item.index, "item": item.json("in_progress")}
        self.emit("response.output_item.added", added)

    def on_text(self, item: Item, text: str, logprobs: list[Json]) -> None:
        self._characters += len(text)
        if self._characters > MOST_CHARACTERS:
            message = f"The answer's text is over {MOST_CHARACTERS >> 20} MB, a stream's limit."
            raise UpstreamError(message, code="upstream_bad_response")
        if not item.pieces and item.kind not in CALLS:
            self.emit(f"{_part_events(item)}.added", self._position | {"part": item.part()})
        if item.kind == "text":
            self.emit(self._delta_type, {**self._position, "delta": text, "logprobs": logprobs})
        elif not item.built_in:
            self.emit(self._delta_type, {**self._position, "delta": text})

    def on_close(self, item: Item, finished: Json) -> None:
        if item.built_in:
            self.on_whole(item.index, finished)
            return
        for number, note in enumerate(item.annotations):
            added = self._position | {"annotation_index": number, "annotation": note}
            self.emit("response.output_text.annotation.added", added)
        done = self._position | {_CONTENT_FIELDS.get(item.kind, "text"): "".join(item.pieces)}
        if item.kind == "call":
            self.emit(f"{_CONTENT_EVENTS['call']}.done", done | {"name": finished["name"]})
        elif item.kind == "text_call":
            self.emit(f"{_CONTENT_EVENTS['text_call']}.done", done)
        elif item.pieces:
            scores = {"logprobs": item.logprobs} if item.kind == "text" else {}
            self.emit(f"{_CONTENT_EVENTS[item.kind]}.done", done | scores)
            self.emit(f"{_part_events(item)}.done", self._position | {"part": item.part()})
        self.emit("response.output_item.done", {"output_index": item.index, "item": finished})

    def on_whole(self, index: int, item: Json) -> None:
        placed = {"output_index": index, "item": item}
        self.emit("response.output_item.added", placed)
        if item["type"] in _WITH_PROGRESS and item.get("status") == "completed":
            position = {"output_index": index, "item_id": item.get("id")}
            self.emit(f"response.{item['type']}.in_progress", position)
            self.emit(f"response.{item['type']}.completed", position)
        self.emit("response.output_item.done", placed)

    def on_server_call(self, index: int, item: Json) -> None:
        position, arguments = {"output_index": index, "item_id": item["id"]}, item["arguments"]
        begun = item | {"arguments": "", "output": None, "error": None, "status": "in_progress"}
        self.emit("response.output_item.added", {"output_index": index, "item": begun})
        self.emit("response.mcp_call.in_progress", position)
        self.emit("response.mcp_call_arguments.delta", position | {"delta": arguments})
        self.emit("response.mcp_call_arguments.done", position | {"arguments": arguments})

    def on_server_result(self, index: int, item: Json) -> None:
        position = {"output_index": index, "item_id": item["id"]}
        self.emit(f"response.mcp_call.{item['status']}", position)
        self.emit("response.output_item.done", {"output_index": index, "item": item})


def _part_events(item: Item) -> str:
    is_summary = item.kind == "summary"
    return "response.reasoning_summary_part" if is_summary else "response.content_part"
