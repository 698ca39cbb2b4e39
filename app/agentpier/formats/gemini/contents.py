"""Writes a conversation as Gemini's `systemInstruction` and `contents`."""

from mimetypes import MimeTypes

from msgspec import Struct

from agentpier.core.errors import Unsupported
from agentpier.core.memo import Memo, translated
from agentpier.core.messages import (
    Block,
    File,
    Image,
    Json,
    Message,
    Opaque,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    fields_of,
    text_of,
)
from agentpier.formats.chat.quirks import FORMAT as CHAT
from agentpier.formats.codec import arguments_of, present, set_fields
from agentpier.formats.gemini import FORMAT
from agentpier.formats.history import attachments_of
from agentpier.formats.media import split_data_url
from agentpier.formats.turn_order import FIRST_WORDS, is_instruction

_UNSIGNED = "skip_thought_signature_validator"
"""Google's documented stand-in for a call that Gemini did not make, or whose signature is lost."""
_MEDIA_TYPES = MimeTypes()


def encode_contents(messages: list[Message], memo: Memo | None = None) -> Json:
    history = translated(memo, messages, _Contents)
    system, contents = history.system, history.contents
    # `contents` may not be empty, and a call must follow a turn of the user's.
    if not contents and system:
        contents, system = [{"role": "user", "parts": system}], []
    elif not contents or contents[0]["role"] == "model":
        contents = [{"role": "user", "parts": [{"text": FIRST_WORDS}]}, *contents]
    if system:
        return {"systemInstruction": {"parts": system}, "contents": contents}
    return {"contents": contents}


class _Contents(Struct):
    system: list[Json] = []
    contents: list[Json] = []
    is_opening: bool = True

    def extend(self, messages: list[Message]) -> None:
        contents, asking = self.contents, None
        previous = contents[-1]["role"] if contents else None
        for message in messages:
            if self.is_opening:
                if is_instruction(message):
                    self.system += _user_parts(message.content)
                    continue
                self.is_opening = False
            if message.role == "assistant":
                role, parts, asking = "model", _model_parts(message), message
            elif message.role == "tool":
                results = [block for block in message.content if type(block) is ToolResult]
                responses = list(map(_response, asking.calls if asking else (), results))
                contents.append({"role": "user", "parts": responses})
                # A Gemini client's media stay inside their response.
                rest: list[Block] = [r for r in results if not fields_of(r.native, FORMAT)]
                role = previous = "user"
                parts = _user_parts(attachments_of(Message("tool", rest)))
            else:
                role, parts = "user", _user_parts(message.content)
            # Neighbours merge, but a turn of responses must hold as many parts as there were calls.
            if role == previous and "functionResponse" not in contents[-1]["parts"][0]:
                contents[-1]["parts"] += parts
            elif parts:
                contents.append({"role": role, "parts": parts})
                previous = role


def _model_parts(message: Message) -> list[Json]:
    parts: list[Json] = []
    # Of parallel calls only the first is signed, and only the first is checked.
    stand_in: str | None = _UNSIGNED
    for block in message.content:
        own = fields_of(block.native, FORMAT) if block.native else {}
        if type(block) is Text or type(block) is Refusal:
            if block.text or own:
                parts.append({"text": block.text, **own})
        elif type(block) is ToolCall:
            call = present(id=own.get("id"), name=block.name, args=arguments_of(block))
            part = present(thoughtSignature=stand_in) | set_fields(own, ("id",))
            parts.append(part | {"functionCall": call | own.get("functionCall", {})})
            stand_in = None
        elif own:
            # A thought without a signature is only a summary, of no use to the model.
            thought = {"text": block.text, "thought": True} if type(block) is Reasoning else {}
            parts.append(thought | own)
    return parts


def _response(call: ToolCall, result: ToolResult) -> Json:
    # Gemini matches by name and order. It gets an id back only where it gave one.
    id = fields_of(call.native, FORMAT).get("id")
    response = {"error" if result.is_error else "output": text_of(result.content)}
    fields, own = (
        present(id=id, name=call.name, response=response),
        fields_of(result.native, FORMAT),
    )
    return own | {"functionResponse": fields | own.get("functionResponse", {})}


def _user_parts(blocks: list[Block]) -> list[Json]:
    parts = []
    for block in blocks:
        own = fields_of(block.native, FORMAT) if block.native else {}
        if type(block) is not Text:
            parts.append(own if own and type(block) is Opaque else _attachment(block) | own)
        elif block.text:  # An empty text is a part without data, which is refused.
            parts.append({"text": block.text, **own})
    return parts


def _attachment(block: Block) -> Json:
    if type(block) is Image:
        return _media(block.url, "image/jpeg")
    if type(block) is File:
        if not block.url:
            raise Unsupported(
                "Gemini cannot read another provider's file id. Send the file as a data URL.",
                param="messages",
            )
        return _media(block.url, "application/pdf")
    if isinstance(audio := fields_of(block.native, CHAT).get("input_audio"), dict):
        return {
            "inlineData": {"mimeType": f"audio/{audio.get('format')}", "data": audio.get("data")}
        }
    kind = block.native.fields.get("type") if block.native else type(block).__name__
    raise Unsupported(f"Gemini cannot take content of type `{kind}`.", param="messages")


def _media(url: str, usual_type: str) -> Json:
    if inline := split_data_url(url):
        return {"inlineData": {"mimeType": inline[0] or usual_type, "data": inline[1]}}
    # Google fetches the address itself, but must be told what it will find there.
    extension = url.partition("?")[0].rpartition(".")[2].lower()
    media_type = _MEDIA_TYPES.guess_type(f"file.{extension}", strict=False)[0]
    return {"fileData": {"mimeType": media_type or usual_type, "fileUri": url}}
