"""Cohere's v2 API. litellm takes a whole address for it, so chat and embeddings differ."""

import json

from aiohttp import web

from tests.support.upstream import FakeUpstream, require, sse, words

FIELDS = {
    "model", "messages", "tools", "strict_tools", "tool_choice", "response_format", "stream",
    "max_tokens", "stop_sequences", "temperature", "seed", "frequency_penalty", "presence_penalty",
    "k", "p", "logprobs", "thinking", "documents", "safety_mode",
}  # fmt: skip
FINISH_REASONS = {"length": "MAX_TOKENS"}


class FakeCohere(FakeUpstream):
    sends_events = True
    """False for bare JSON lines, the other framing that Cohere's clients meet."""

    @property
    def base_url(self):
        return f"{self.url}/v2/chat"

    def routes(self):
        return [web.post("/v2/chat", self.answer), web.post("/v2/embed", self.embed)]

    def envelope(self, status, message):
        return {"id": "error-1", "message": message}

    async def embed(self, request):
        self.requests.append(body := await request.json())
        vectors = [[float(len(text)), 0.5, -0.25] for text in body["texts"]]
        meta = {"billed_units": {"input_tokens": 7}}
        return web.json_response({"id": "up-1", "embeddings": {"float": vectors}, "meta": meta})

    def check(self, request, body):
        require(request.headers.get("authorization") == f"Bearer {self.key}", "invalid token", 401)
        require(body.keys() <= FIELDS, f"unknown field: {body.keys() - FIELDS}", 422)
        require(body.get("tool_choice") in (None, "REQUIRED", "NONE"), "invalid tool_choice", 422)
        awaited = set()
        for message in body["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in awaited, "a result has no call")
                awaited.remove(message["tool_call_id"])
            else:
                require(not awaited, "a call has no result")
                awaited = {call["id"] for call in message.get("tool_calls", ())}

    def whole(self, reply, body):
        message = {"role": "assistant"}
        if reply.text:
            message["content"] = [{"type": "text", "text": reply.text}]
        if reply.calls:
            message["tool_calls"] = [self._call(call, call.text) for call in reply.calls]
        return {"id": "up-1", "message": message, **_ending(reply)}

    def frames(self, reply, body):
        def line(kind, index=0, **message):
            return {"type": kind, "index": index, "delta": {"message": message}}

        lines = [line("message-start", role="assistant")]
        lines += [line("content-delta", content={"text": word}) for word in words(reply.text)]
        for index, call in enumerate(reply.calls):
            lines.append(line("tool-call-start", index, tool_calls=self._call(call, "")))
            for piece in words(call.text):
                delta = {"function": {"arguments": piece}}
                lines.append(line("tool-call-delta", index, tool_calls=delta))
            lines.append({"type": "tool-call-end", "index": index})
        lines.append({"type": "message-end", "delta": _ending(reply)})
        if self.sends_events:
            return [*(sse(line, line["type"]) for line in lines), b"data: [DONE]\n\n"]
        return [json.dumps(line).encode() + b"\n" for line in lines]

    def _call(self, call, arguments):
        function = {"name": call.name, "arguments": arguments}
        id = call.id or f"{call.name}_{self.number()}"
        return {"id": id, "type": "function", "function": function}


def _ending(reply):
    reason = FINISH_REASONS.get(reply.finish, reply.finish)
    tokens = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
    return {
        "finish_reason": reason or ("TOOL_CALL" if reply.calls else "COMPLETE"),
        "usage": {"billed_units": tokens, "tokens": tokens},
    }
