"""Ollama's native API, with its habits: it cuts long prompts unless told not to."""

import base64
import json

from aiohttp import web

from tests.support.upstream import FakeUpstream, Refused, require, words

DEFAULT_WINDOW = 4096
OVERFLOW = "the input length exceeds the context length"


class FakeOllama(FakeUpstream):
    """Holds every model unless `models` is a list. A token is `chars_per_token` characters."""

    stream_type = "application/x-ndjson"

    def __init__(self, key=None, models=None, **options):
        super().__init__(key, **options)
        self.models = models
        self.capabilities = ["completion", "tools", "vision", "thinking"]
        self.context_length = 40960
        self.template = "{{ .Prompt }}"
        self.chars_per_token = 4
        self.shown = []
        """The model of each `/api/show`."""

    @property
    def base_url(self):
        return self.url

    def routes(self):
        return [
            web.post("/api/chat", self.answer),
            web.post("/api/embed", self._refusing(self.embed)),
            web.post("/api/show", self._refusing(self.show)),
            web.get("/api/tags", self.list_models),
        ]

    def envelope(self, status, message):
        return {"error": message}

    def is_stream(self, request, body):
        return body.get("stream", True)

    async def list_models(self, request):
        names = ["listed-model:latest"] if self.models is None else self.models
        return web.json_response({"models": [{"name": name, "model": name} for name in names]})

    def show(self, body):
        self.shown.append(body["model"])
        self._check_model(body)
        info = {"general.architecture": "fake", "fake.context_length": self.context_length}
        return {"capabilities": self.capabilities, "model_info": info, "template": self.template}

    def embed(self, body):
        self.requests.append(body)
        self._check_model(body)
        for text in body["input"]:
            require(isinstance(text, str), "invalid input type")
            require(text, "Failed to create new sequence: no input provided", 500)
            self._check_length(len(text), body)
        vectors = [[float(len(text)), 0.5, -0.25] for text in body["input"]]
        return {
            "embeddings": [v[: body.get("dimensions")] for v in vectors],
            "prompt_eval_count": 7,
        }

    def check(self, request, body):
        sent = request.headers.get("authorization")
        require(not self.key or sent == f"Bearer {self.key}", "unauthorized", 401)
        self._check_model(body)
        for field, capability in (("tools", "tools"), ("think", "thinking")):
            is_fine = not body.get(field) or capability in self.capabilities
            require(is_fine, f"{body['model']} does not support {capability}")
        for tool in body.get("tools", ()):
            for schema in tool["function"]["parameters"].get("properties", {}).values():
                require(isinstance(schema, dict), "json: cannot unmarshal bool into ToolProperty")
        for message in body["messages"]:
            require(isinstance(message["content"], str), "json: cannot unmarshal array into string")
            for call in message.get("tool_calls", ()):
                is_object = isinstance(call["function"]["arguments"], dict)
                require(is_object, "json: cannot unmarshal string into arguments")
            for image in message.get("images", ()):
                try:
                    base64.b64decode(image, validate=True)
                except ValueError:
                    raise Refused("illegal base64 data") from None
        self._check_length(sum(len(message["content"]) for message in body["messages"]), body)

    def whole(self, reply, body):
        message = {"content": reply.text}
        if reply.reasoning:
            message["thinking"] = reply.reasoning
        for piece in self._calls(reply, body):
            message["content"] += piece.get("content", "")
            message.setdefault("tool_calls", []).extend(piece.get("tool_calls", ()))
        return _line(body, message) | _done(reply)

    def frames(self, reply, body):
        messages = [{"thinking": word} for word in words(reply.reasoning)]
        messages += [{"content": word} for word in words(reply.text)]
        lines = [_line(body, message) for message in (*messages, *self._calls(reply, body))]
        for line in (*lines, _line(body, {}) | _done(reply)):
            yield json.dumps(line, ensure_ascii=False).encode() + b"\n"

    def _calls(self, reply, body):
        for index, call in enumerate(reply.calls):
            try:
                function = {"name": call.name, "arguments": json.loads(call.text or "{}")}
            except ValueError:
                continue  # Ollama swallows a call that it cannot parse.
            if body.get("format"):
                # Under a grammar a model can write only JSON, which Ollama passes on as text.
                yield from ({"content": word} for word in words(json.dumps(function)))
                return
            id = call.id or f"call_{self.number()}"
            yield {"tool_calls": [{"id": id, "function": {"index": index, **function}}]}

    def _check_model(self, body):
        name = body["model"]
        is_held = self.models is None or {name, f"{name}:latest"} & set(self.models)
        require(is_held, f"model '{name}' not found", 404)

    def _check_length(self, chars, body):
        window = min(body.get("options", {}).get("num_ctx", DEFAULT_WINDOW), self.context_length)
        require(body.get("truncate", True) or chars / self.chars_per_token <= window, OVERFLOW)

    def _refusing(self, answer):
        async def handle(request):
            try:
                return web.json_response(answer(await request.json()))
            except Refused as refusal:
                return web.json_response({"error": str(refusal)}, status=refusal.status)

        return handle


def _line(body, message):
    message = {"role": "assistant", "content": "", **message}
    return {"model": body["model"], "message": message, "done": False}


def _done(reply):
    return {
        "done": True,
        "done_reason": "length" if reply.finish == "length" else "stop",
        "prompt_eval_count": reply.input_tokens,
        "eval_count": reply.output_tokens,
    }
