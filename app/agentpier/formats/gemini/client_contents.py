"""Reads a Gemini client's `contents`, keeping what only Gemini understands."""

from collections import deque
from itertools import groupby

from agentpier.core.call_ids import continuation_id_of
from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import (
    Block,
    File,
    Image,
    Json,
    Message,
    Native,
    Opaque,
    Reasoning,
    Role,
    Text,
    ToolCall,
    ToolResult,
)
from agentpier.formats.codec import encode, set_fields
from agentpier.formats.gemini import FORMAT
from agentpier.formats.gemini import client_schema as schema
from agentpier.formats.gemini.client_schema import listed, read, spelled
from agentpier.formats.gemini.client_signatures import call_id_in
from agentpier.formats.media import data_url

_ROLES: dict[str, Role] = {
    "": "user", "user": "user", "function": "user", "tool": "user", "model": "assistant",
    "assistant": "assistant", "system": "system",
}  # fmt: skip
_SAID_ANOTHER_WAY = frozenset({"thoughtSignature", "thought", "id"})
"""Fields that are kept for Gemini, but of which another provider misses nothing."""
_ONLY_GOOGLE_READS = (
    "https://generativelanguage.googleapis.com/", "https://www.youtube.com/", "https://youtu.be/",
)  # fmt: skip


class ContentsReader:
    """Builds the messages of a request from its contents, which are added in order."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._calls = _Calls()
        self._kept: set[str] = set()

    @property
    def own_fields(self) -> set[str]:
        """The names of the parts, and fields of parts, that only Gemini takes."""
        return self._kept - _SAID_ANOTHER_WAY

    def add(self, raw: object, at: str, role: Role | None = None) -> None:
        content, _ = read(raw, schema.Content, at)
        role = role or _ROLES.get((content.role or "").lower())
        if role is None:
            raise InvalidRequest(f"`{at}.role` must be `user` or `model`.", param=f"{at}.role")
        # The SDKs keep each chunk of a stream as a content of its own.
        goes_on = role == "assistant" and self._messages and self._messages[-1].role == role
        if role == "assistant" and not goes_on:
            self._calls = _Calls()
        blocks: list[Block] = []
        results: list[Block] = []
        for index, part in enumerate(listed(content.parts)):
            if len(part) == 1 and type(text := part.get("text")) is str:
                blocks.append(Text(text))
            elif block := self._block(part, role, f"{at}.parts[{index}]"):
                (results if type(block) is ToolResult else blocks).append(block)
        if results:
            self._messages.append(Message("tool", results))
        if goes_on:
            self._messages[-1].content += blocks
        elif blocks:
            self._messages.append(Message(role, blocks))

    @property
    def is_empty(self) -> bool:
        return all(message.role == "system" for message in self._messages)

    def messages(self) -> list[Message]:
        for message in self._messages:
            if message.role == "assistant" and len(message.content) > 1:
                message.content = _joined(message.content)
        return self._messages

    def _block(self, raw: Json, role: Role, at: str) -> Block | None:
        part = dict(spelled(raw, at))
        if "functionCall" in part:
            _check_place(role == "assistant", "functionCall", "model", at)
            return self._call(part, f"{at}.functionCall")
        if "functionResponse" in part:
            _check_place(role == "user", "functionResponse", "user", at)
            return self._result(part, f"{at}.functionResponse")
        if role != "assistant" and (media := self._media(part, at)):
            return media
        if "text" in part or part.keys() <= {"thought", "thoughtSignature"}:
            if type(text := part.pop("text", "")) is not str:
                raise InvalidRequest(f"Invalid `{at}.text`: Expected `str`.", param=f"{at}.text")
            if part.pop("thought", False) and role == "assistant":
                return Reasoning(text, native=self._keep(part))
            return Text(text, native=self._keep(part)) if text or part else None
        return Opaque(native=self._keep(part))

    def _call(self, part: Json, at: str) -> ToolCall:
        call, rest = read(part.pop("functionCall"), schema.FunctionCall, at)
        if own_id := call_id_in(part.get("thoughtSignature")):
            del part["thoughtSignature"]
        id = self._calls.add(call.name, call.id, own_id)
        if call.id:
            part["id"] = call.id
        if rest:
            part["functionCall"] = rest
        return ToolCall(id, call.name, encode(call.args).decode(), native=self._keep(part))

    def _result(self, part: Json, at: str) -> ToolResult:
        answer, own = read(part.pop("functionResponse"), schema.FunctionResponse, at)
        self._kept.update(part, own)
        response = answer.response
        name, value = next(iter(response.items())) if len(response) == 1 else ("", "")
        is_text = name in ("output", "error", "result") and type(value) is str
        if not is_text or name == "result":
            own["response"] = response
        content: list[Text | Image | File | Opaque] = [
            Text(value if is_text else encode(response).decode())
        ]
        if answer.parts:
            own["parts"] = answer.parts
            for index, raw in enumerate(listed(answer.parts)):
                media = dict(spelled(raw, at))
                found = self._media(media, f"{at}.parts[{index}]")
                content.append(found or Opaque(native=self._keep(media)))
        native = Native(FORMAT, part | {"functionResponse": own}) if part or own else None
        id = self._calls.answer(answer.name, answer.id)
        return ToolResult(id, content, bool(response.get("error")), native=native)

    def _media(self, part: Json, at: str) -> Image | File | None:
        """None unless the part holds data or an address that any provider could read."""
        source: schema.Blob | schema.FileData
        if "inlineData" in part:
            key = "inlineData"
            source, rest = read(part[key], schema.Blob, f"{at}.{key}")
            url = data_url(source.mime_type, _standard_base64(source.data))
        elif "fileData" in part:
            key = "fileData"
            source, rest = read(part[key], schema.FileData, f"{at}.{key}")
            url = source.file_uri
            if not url.startswith(("https://", "http://")) or url.startswith(_ONLY_GOOGLE_READS):
                return None
        else:
            return None
        is_image = source.mime_type.startswith("image/")
        self._kept.update(set_fields(part, (key,)), rest)
        if is_image and source.display_name:
            self._kept.add("displayName")
        # A data URL has no room for the rest, nor for a type such as `audio/L16;rate=24000`.
        is_plain = key == "inlineData" and len(part[key]) == 2 and ";" not in source.mime_type
        own = set_fields(part, (key,)) if is_plain else part | {key: spelled(part[key], at)}
        native = Native(FORMAT, own) if own else None
        if is_image:
            return Image(url, native=native)
        return File(url, source.display_name, native=native)

    def _keep(self, fields: Json) -> Native | None:
        self._kept.update(fields)
        return Native(FORMAT, fields) if fields else None


class _Calls:
    """The calls of one turn. A response finds its call by id if it can, else by name and order."""

    def __init__(self) -> None:
        self._ids: list[str] = []
        self._waiting: dict[tuple[str, str], deque[int]] = {}
        self._answered: set[int] = set()

    def add(self, name: str, given_id: str | None, own_id: str | None) -> str:
        number = len(self._ids)
        id = own_id or given_id or f"call_{number}"
        # Google signs only the first of parallel calls, so a client may keep only that signature.
        if number and not continuation_id_of(id) and (first := continuation_id_of(self._ids[0])):
            id = first.call_id(number)
        self._ids.append(id)
        for key in (("id", given_id or id), ("name", name)):
            self._waiting.setdefault(key, deque()).append(number)
        return id

    def answer(self, name: str, given_id: str | None) -> str:
        for key in (("id", given_id or ""), ("name", name)):
            waiting = self._waiting.get(key)
            while waiting:
                if (number := waiting.popleft()) not in self._answered:
                    self._answered.add(number)
                    return self._ids[number]
        return "call_unknown"


def _check_place(is_right: bool, kind: str, role: str, at: str) -> None:
    if not is_right:
        message = f"`{at}` is a `{kind}`, which belongs in a content with the role `{role}`."
        raise InvalidRequest(message, param=at)


def _standard_base64(data: str) -> str:
    """The Python SDK writes the alphabet for URLs, which only Google takes."""
    data = data.replace("-", "+").replace("_", "/").replace("\n", "")
    return data + "=" * (-len(data) % 4)


def _joined(blocks: list[Block]) -> list[Block]:
    """The pieces of a streamed text as one text. A signed piece must stay as it came."""
    joined: list[Block] = []
    for kind, run in groupby(blocks, lambda block: None if block.native else type(block)):
        if kind is Text or kind is Reasoning:
            joined.append(kind("".join(b.text for b in run if isinstance(b, (Text, Reasoning)))))
        else:
            joined += run
    return joined
