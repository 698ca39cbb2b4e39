"""Chat completions and embeddings, with the rules of OpenAI and of the vendors that copy it."""

import json
import re

from aiohttp import web

from tests.support.tool_rules import check_openai
from tests.support.upstream import KEY, FakeUpstream, Refused, require, sse, words

MISTRAL_FIELDS = {
    "model", "messages", "temperature", "top_p", "max_tokens", "stream", "stop", "random_seed",
    "response_format", "tools", "tool_choice", "presence_penalty", "frequency_penalty", "n",
    "parallel_tool_calls", "reasoning_effort", "prompt_cache_key",
}  # fmt: skip
GROQ_FIELDS = (MISTRAL_FIELDS - {"random_seed", "prompt_cache_key"}) | {
    "max_completion_tokens", "seed", "user", "stream_options", "service_tier", "include_reasoning",
}  # fmt: skip


class FakeOpenAI(FakeUpstream):
    """`vendor` is `openai`, `mistral`, `deepseek`, `groq`, `local`, or else a lenient server.

    `local` is a text-only model behind the strictest of llama.cpp, LM Studio and their templates.
    """

    def __init__(self, vendor="openai", key=KEY, **options):
        super().__init__(key, **options)
        self.vendor = vendor
        self.models = ["listed-model"]

    @property
    def base_url(self):
        return f"{self.url}/v1"

    def routes(self):
        return [
            web.post("/v1/chat/completions", self.answer),
            web.post("/v1/embeddings", self.embed),
            web.get("/v1/models", self.list_models),
        ]

    async def list_models(self, request):
        return web.json_response({"data": [{"id": name} for name in self.models]})

    async def embed(self, request):
        body = await request.json()
        self.requests.append(body)
        if None in body.values():
            return web.json_response(self.envelope(400, "A field is null."), status=400)
        is_foreign = body.keys() & {"dimensions", "user"} or len(body["input"]) > 256
        if self.vendor == "mistral" and is_foreign:
            return web.json_response(self.envelope(422, "Invalid request."), status=422)
        data = [
            {"index": index, "embedding": [float(len(item)), 0.5, -0.25]}
            for index, item in enumerate(body["input"])
        ]
        return web.json_response({"data": data[::-1], "usage": {"prompt_tokens": 7}})

    def check(self, request, body):
        sent = request.headers.get("authorization")
        require(not self.key or sent == f"Bearer {self.key}", f"Incorrect API key: {sent}", 401)
        require(body.get("messages"), "messages must not be empty")
        require(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
        for name in ("tool_choice", "parallel_tool_calls"):
            require(name not in body or body.get("tools"), f"{name} needs tools")
        names = [tool["function"]["name"] for tool in body.get("tools", ())]
        require(len(set(names)) == len(names), "tool names must be unique")
        for name in names:
            require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"invalid tool name {name}")
        if re.match(r"gpt-\d|o\d", body["model"]):
            check_openai([tool["function"] for tool in body.get("tools", ())], is_chat=True)
        if self.vendor == "openai" and re.match(r"gpt-[5-9]|o\d", body["model"]):
            require("max_tokens" not in body, "use max_completion_tokens")
            require(body.get("temperature", 1) == 1, "temperature is not supported")
        if self.vendor == "mistral":
            require(body.keys() <= MISTRAL_FIELDS, "extra inputs are not permitted", 422)
            last = body["messages"][-1]
            require((last["role"] == "assistant") == last.get("prefix", False), "bad last role")
        if self.vendor == "openai":
            require(body.get("n") != 1, "n is not supported")
        if self.vendor == "groq":
            require(body.keys() <= GROQ_FIELDS, "a property is unsupported")
        if "gpt-oss" in body["model"]:
            require(body.get("reasoning_effort", "low") in ("low", "medium", "high"), "bad effort")
        if self.vendor == "deepseek" and body.get("tool_choice", "auto") not in ("auto", "none"):
            require(body.get("thinking") == {"type": "disabled"}, "thinking with a forced tool")
        if self.vendor == "local":
            _check_local(body)
        self._check_history(body["messages"])

    def _check_history(self, messages):
        unanswered, previous = set(), None
        for message in messages:
            if message["role"] == "tool":
                require(message["tool_call_id"] in unanswered, "a tool message has no call")
                require("image_url" not in str(message["content"]), "only users send images")
                unanswered.remove(message["tool_call_id"])
            else:
                require(not unanswered, f"calls without a result: {unanswered}")
            if self.vendor == "mistral":
                require((previous, message["role"]) != ("tool", "user"), "user after tool")
                require(message["role"] != "system" or not previous, "late system message")
            for call in message.get("tool_calls", ()):
                unanswered.add(call["id"])
                require(len(call["id"]) <= 40, "a call id is too long")
                require(isinstance(call["function"]["arguments"], str), "arguments must be text")
                if self.vendor == "mistral":
                    require(re.fullmatch(r"[A-Za-z0-9]{9}", call["id"]), "bad call id")
                if self.vendor == "deepseek":
                    require("reasoning_content" in message, "reasoning_content must come back")
            if self.vendor in ("openai", "mistral"):
                require("reasoning_content" not in message, "unknown field reasoning_content")
            previous = message["role"]
        require(not unanswered, f"calls without a result: {unanswered}")

    def whole(self, reply, body):
        message = {"role": "assistant", "content": reply.text or None}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = [self._call(call, call.text) for call in reply.calls]
        choices = [
            {"index": index, "message": message, "finish_reason": _finish(reply)}
            for index in range(body.get("n", 1))
        ]
        return {"id": "up-1", "model": body["model"], "choices": choices, "usage": _usage(reply)}

    def frames(self, reply, body):
        deltas = [{"role": "assistant", "content": ""}]
        deltas += [{"reasoning_content": word} for word in words(reply.reasoning)]
        deltas += [{"content": word} for word in words(reply.text)]
        for index, call in enumerate(reply.calls):
            deltas.append({"tool_calls": [{"index": index, **self._call(call, "")}]})
            for piece in words(call.text):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        for delta, finish in [*((delta, None) for delta in deltas), ({}, _finish(reply))]:
            for index in range(body.get("n", 1)):
                yield sse({"choices": [{"index": index, "delta": delta, "finish_reason": finish}]})
        if body.get("stream_options", {}).get("include_usage") or self.vendor == "mistral":
            yield sse({"choices": [], "usage": _usage(reply)})
        yield b"data: [DONE]\n\n"

    def _call(self, call, arguments):
        function = {"name": call.name, "arguments": arguments}
        return {"id": call.id or f"call_{self.number()}", "type": "function", "function": function}


def _check_local(body):
    require(not isinstance(body.get("tool_choice"), dict), "Invalid tool_choice type: 'object'")
    require('"cache_control":' not in json.dumps(body), "Extra inputs are not permitted")
    turns = 0
    for position, message in enumerate(body["messages"]):
        role, content = message["role"], message["content"]
        for part in content if isinstance(content, list) else ():
            require(part["type"] != "image_url", "image input is not supported", 500)
            require(part["type"] == "text", "unsupported content[].type")
        for call in message.get("tool_calls", ()):
            try:
                require(isinstance(json.loads(call["function"]["arguments"]), dict), "no mapping")
            except ValueError:
                raise Refused("Failed to parse tool call arguments as JSON", 500) from None
        if role in ("system", "developer"):
            require(position == 0, "System message must be at the beginning.")
        elif role != "tool" and not message.get("tool_calls"):
            require((role == "user") == (turns % 2 == 0), "Conversation roles must alternate")
            require(role == "user" or content, "An assistant message must have content")
            turns += 1
        elif role == "assistant":
            require(turns % 2, "Conversation roles must alternate")
    require(turns, "No user query found in messages.")


def _finish(reply):
    return reply.finish or ("tool_calls" if reply.calls else "stop")


def _usage(reply):
    return {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
    }
