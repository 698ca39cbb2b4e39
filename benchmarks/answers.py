"""The upstream's answers on each wire: a JSON object, or the frames of a stream.

Each counts a token for four bytes of the request, which shows that a prompt arrived whole.
"""

import re
import time
from array import array
from collections.abc import Iterator
from typing import Any

import msgspec

from benchmarks.gateways import MODELS
from benchmarks.script import ANSWER, WORD, Script, find

Json = dict[str, Any]
Frames = Iterator[tuple[float, bytes]]
"""Pairs of the seconds to wait after a frame, and the frame."""

_ARGUMENT_PIECE = 100
_VECTOR = [0.015625] * 1536
_FLOATS = msgspec.Raw(msgspec.json.encode(_VECTOR))
_PACKED = array("f", _VECTOR).tobytes()  # msgspec writes bytes as base64.
_MODEL_LISTS = {
    "data": [{"id": model} for model in MODELS.values()],
    "models": [{"name": MODELS["google"], "supportedGenerationMethods": ["generateContent"]}],
}


def answer(path: bytes, body: bytes) -> Json | Frames | None:
    script, rest = find(body)
    tokens = len(body) // 4
    is_streamed = b'"stream":true' in body or b'"stream": true' in body
    if path.endswith(b"/chat/completions"):
        message = _chat_message(script, body, rest)
        return _chat_frames(script, message, tokens) if is_streamed else _chat(message, tokens)
    if path.endswith(b"/completions"):
        return _text_frames(script, tokens) if is_streamed else _text(ANSWER, "stop", tokens)
    if path.endswith(b"/messages"):
        return _anthropic_frames(script, tokens) if is_streamed else _anthropic(tokens)
    if path.endswith(b"/responses"):
        return _response_frames(script, tokens) if is_streamed else _response(tokens)
    if path.endswith(b":generateContent"):
        return _gemini(tokens)
    if path.endswith(b":streamGenerateContent"):
        return _gemini_frames(script, tokens)
    if path == b"/health":
        return {}
    if path.endswith(b"/embeddings"):
        return _embeddings(msgspec.json.decode(body), tokens)
    if path.endswith(b"/models"):
        return _MODEL_LISTS
    return None


def _words(script: Script) -> Iterator[tuple[float, str]]:
    for left in reversed(range(script.chunks)):
        yield script.gap if left else 0, f"{WORD}{time.monotonic():.6f} "


def _frame(data: Json) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(data)


def _chat_message(script: Script, body: bytes, rest: bytes) -> Json:
    if script.tool is None:
        return {"role": "assistant", "content": ANSWER}
    done = rest.count(b'"tool_call_id"')
    tool = script.tool if done < script.rounds else script.then
    if tool is None:
        result = msgspec.json.decode(body)["messages"][-1]["content"]
        return {"role": "assistant", "content": f"{ANSWER} {done} results, the last: {result}"}
    offered = re.search(rb'"name": ?"([\w-]*%b)"' % tool.encode(), body)
    arguments = script.arguments | ({"padding": "x" * script.padding} if script.padding else {})
    function = {
        "name": offered[1].decode() if offered else tool,
        "arguments": msgspec.json.encode(arguments).decode(),
    }
    call = {"id": f"call_{done}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _completion(kind: str, choices: list[Json], tokens: int | None = None) -> Json:
    return {
        "id": "chatcmpl-0123456789abcdefghijklmnopqrs",
        "object": kind,
        "created": 1_800_000_000,
        "model": "gpt-4o-2024-08-06",
        "system_fingerprint": "fp_0123456789",
        "choices": choices,
        "usage": tokens
        and {"prompt_tokens": tokens, "completion_tokens": 6, "total_tokens": tokens + 6},
    }


def _finish_reason(message: Json) -> str:
    return "tool_calls" if "tool_calls" in message else "stop"


def _chat(message: Json, tokens: int) -> Json:
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(message)}
    return _completion("chat.completion", [choice], tokens)


def _chunk(delta: Json, finish_reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
    return _frame(_completion("chat.completion.chunk", [choice]))


def _chat_frames(script: Script, message: Json, tokens: int) -> Frames:
    yield 0, _chunk({"role": "assistant", "content": ""})
    if "tool_calls" in message:
        call = message["tool_calls"][0]
        opening = {**call, "index": 0, "function": {**call["function"], "arguments": ""}}
        yield 0, _chunk({"tool_calls": [opening]})
        arguments = call["function"]["arguments"]
        for start in range(0, len(arguments), _ARGUMENT_PIECE):
            piece = {"arguments": arguments[start : start + _ARGUMENT_PIECE]}
            yield 0, _chunk({"tool_calls": [{"index": 0, "function": piece}]})
    else:
        for wait, word in _words(script):
            yield wait, _chunk({"content": word})
    yield 0, _chunk({}, _finish_reason(message))
    yield 0, _frame(_completion("chat.completion.chunk", [], tokens))
    yield 0, b"data: [DONE]\n\n"


def _text(text: str, finish_reason: str | None = None, tokens: int | None = None) -> Json:
    choice = {"index": 0, "text": text, "finish_reason": finish_reason}
    return _completion("text_completion", [choice], tokens)


def _text_frames(script: Script, tokens: int) -> Frames:
    for wait, word in _words(script):
        yield wait, _frame(_text(word))
    yield 0, _frame(_text("", "stop", tokens))
    yield 0, b"data: [DONE]\n\n"


def _anthropic(tokens: int) -> Json:
    return {
        "id": "msg_0123456789abcdefghijklmn",
        "type": "message",
        "role": "assistant",
        "model": "claude-haiku-4-5-20251001",
        "content": [{"type": "text", "text": ANSWER}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": tokens, "output_tokens": 6},
    }


def _event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\n".encode() + _frame({"type": kind, **fields})


def _anthropic_frames(script: Script, tokens: int) -> Frames:
    empty: Json = _anthropic(tokens) | {"content": [], "stop_reason": None}
    yield 0, _event("message_start", message=empty)
    yield 0, _event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for wait, word in _words(script):
        delta = {"type": "text_delta", "text": word}
        yield wait, _event("content_block_delta", index=0, delta=delta)
    yield 0, _event("content_block_stop", index=0)
    yield 0, _event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 6})
    yield 0, _event("message_stop")


def _response(tokens: int, text: str = ANSWER) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "id": "resp_0123456789abcdefghijklmn",
        "object": "response",
        "status": "completed",
        "model": "gpt-4o-2024-08-06",
        "output": [{"type": "message", "id": "msg_0123", "role": "assistant", "content": content}],
        "usage": {"input_tokens": tokens, "output_tokens": 6, "total_tokens": tokens + 6},
    }


def _response_frames(script: Script, tokens: int) -> Frames:
    opening = _response(tokens) | {"status": "in_progress", "output": [], "usage": None}
    empty = _response(tokens)["output"][0] | {"content": []}
    yield 0, _event("response.created", response=opening)
    yield 0, _event("response.output_item.added", output_index=0, item=empty)
    place = {"item_id": empty["id"], "output_index": 0, "content_index": 0}
    words = []
    for wait, word in _words(script):
        words.append(word)
        yield wait, _event("response.output_text.delta", **place, delta=word)
    whole = _response(tokens, "".join(words))
    yield 0, _event("response.output_item.done", output_index=0, item=whole["output"][0])
    yield 0, _event("response.completed", response=whole)


def _gemini(tokens: int, text: str = ANSWER, *, is_last: bool = True) -> Json:
    content = {"role": "model", "parts": [{"text": text}]}
    end = {"finishReason": "STOP"} if is_last else {}
    return {
        "candidates": [{"index": 0, "content": content, **end}],
        "usageMetadata": {
            "promptTokenCount": tokens,
            "candidatesTokenCount": 6,
            "totalTokenCount": tokens + 6,
        },
        "modelVersion": "gemini-2.5-flash",
        "responseId": "0123456789abcdefghijkl",
    }


def _gemini_frames(script: Script, tokens: int) -> Frames:
    for number, (wait, word) in enumerate(_words(script), 1):
        chunk = _gemini(tokens, word, is_last=number == script.chunks)
        yield wait, b"data: %b\r\n\r\n" % msgspec.json.encode(chunk)


def _embeddings(request: Json, tokens: int) -> Json:
    vector = _PACKED if request.get("encoding_format") == "base64" else _FLOATS
    return {
        "object": "list",
        "model": request["model"],
        "data": [
            {"object": "embedding", "index": index, "embedding": vector}
            for index in range(len(request["input"]))
        ],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
