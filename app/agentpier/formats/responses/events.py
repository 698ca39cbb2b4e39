"""The typed events that tell a client how a response's output grows."""

from agentpier.core.answer import Choice
from agentpier.core.messages import Json
from agentpier.core.parts import CallDelta, CallStart, Part
from agentpier.core.run import Run
from agentpier.formats.codec import encode_line
from agentpier.formats.responses.output import Item, OutputItems

_CONTENT_EVENTS = {
    "text": "response.output_text",
    "refusal": "response.refusal",
    "reasoning": "response.reasoning_summary_text",
    "call": "response.function_call_arguments",
}
_CONTENT_FIELDS = {"text": "text", "refusal": "refusal", "reasoning": "text", "call": "arguments"}


class StreamedOutput(OutputItems):
    """Clients expect one item to end before the next begins, but upstreams interleave calls.

    So the first call is streamed as it comes, and whatever else follows it waits for the end.
    """

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._frames: list[bytes] = []
        self._sequence = 0
        self._live_call: int | None = None
        self._waiting = Choice()
        self._delta_type = ""
        self._position: Json = {}

    def take(self, part: Part) -> None:
        if self._live_call is None:
            self._live_call = part.index if type(part) is CallStart else None
            self.add(part)
        elif type(part) is CallDelta and part.index == self._live_call:
            self.add(part)
        else:
            self._waiting.add(part)

    def release(self) -> None:
        self.add_choice(self._waiting)

    def emit(self, type: str, fields: Json) -> None:
        event = encode_line({"type": type, "sequence_number": self._sequence, **fields})
        self._frames += b"event: %b\ndata: " % type.encode(), event, b"\n\n"
        self._sequence += 1

    def drain(self) -> bytes:
        frames, self._frames = self._frames, []
        return b"".join(frames)

    def on_open(self, item: Item) -> None:
        self._delta_type = f"{_CONTENT_EVENTS[item.kind]}.delta"
        self._position = {"item_id": item.id, "output_index": item.index}
        if item.kind != "call":
            self._position["summary_index" if item.kind == "reasoning" else "content_index"] = 0
        added = {"output_index": item.index, "item": item.json("in_progress")}
        self.emit("response.output_item.added", added)

    def on_text(self, item: Item, text: str, logprobs: list[Json]) -> None:
        if not item.pieces and item.kind != "call":
            self.emit(f"{_part_events(item)}.added", self._position | {"part": item.part()})
        if item.kind == "text":
            self.emit(self._delta_type, {**self._position, "delta": text, "logprobs": logprobs})
        else:
            self.emit(self._delta_type, {**self._position, "delta": text})

    def on_close(self, item: Item, finished: Json) -> None:
        for number, note in enumerate(item.annotations):
            added = self._position | {"annotation_index": number, "annotation": note}
            self.emit("response.output_text.annotation.added", added)
        done = self._position | {_CONTENT_FIELDS[item.kind]: "".join(item.pieces)}
        if item.kind == "call":
            self.emit(f"{_CONTENT_EVENTS['call']}.done", done | {"name": finished["name"]})
        elif item.pieces:
            scores = {"logprobs": item.logprobs} if item.kind == "text" else {}
            self.emit(f"{_CONTENT_EVENTS[item.kind]}.done", done | scores)
            self.emit(f"{_part_events(item)}.done", self._position | {"part": item.part()})
        self.emit("response.output_item.done", {"output_index": item.index, "item": finished})


def _part_events(item: Item) -> str:
    is_summary = item.kind == "reasoning"
    return "response.reasoning_summary_part" if is_summary else "response.content_part"
