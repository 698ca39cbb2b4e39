"""The Gemini API, with the rules by which Google refuses a request."""

import base64
import json
import re

from aiohttp import web

from tests.support.tool_rules import check_gemini
from tests.support.upstream import KEY, FakeUpstream, Refused, require, sse, words

UNSIGNED = "skip_thought_signature_validator"
BAD_KEY = "API key not valid"
FIELDS = {
    "contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings",
    "cachedContent", "labels", "serviceTier", "store", "continuationToken", "cacheControl",
}  # fmt: skip
CONFIG_FIELDS = {
    "temperature", "topP", "topK", "maxOutputTokens", "stopSequences", "seed", "candidateCount",
    "responseLogprobs", "logprobs", "presencePenalty", "frequencyPenalty", "thinkingConfig",
    "responseMimeType", "responseJsonSchema", "mediaResolution", "responseSchema",
    "responseModalities", "speechConfig", "imageConfig", "enableEnhancedCivicAnswers",
}  # fmt: skip
DATA_FIELDS = {
    "text", "inlineData", "fileData", "functionCall", "functionResponse", "executableCode",
    "codeExecutionResult",
}  # fmt: skip
FINISH_REASONS = {None: "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}


class FakeGemini(FakeUpstream):
    """Signs the first call of each answer, and wants that signature back on the same call."""

    def __init__(self, key=KEY, **options):
        super().__init__(key, **options)
        self.models = ["gemini-listed"]
        self.paths = []
        self.signed = {}
        """The name of the call that each signature was given to."""

    @property
    def base_url(self):
        return self.url

    def routes(self):
        return [
            web.post("/v1beta/models/{model}:generateContent", self.answer),
            web.post("/v1beta/models/{model}:streamGenerateContent", self.answer),
            web.post("/v1beta/models/{model}:batchEmbedContents", self.embed),
            web.get("/v1beta/models", self.list_models),
        ]

    def is_stream(self, request, body):
        return request.path.endswith(":streamGenerateContent")

    def envelope(self, status, message):
        error = {"code": status, "message": message}
        if message.startswith(BAD_KEY):
            kind = "type.googleapis.com/google.rpc.ErrorInfo"
            error["details"] = [{"@type": kind, "reason": "API_KEY_INVALID"}]
        return {"error": error}

    async def list_models(self, request):
        methods = dict.fromkeys(self.models, "generateContent") | {"veo": "predictLongRunning"}
        models = [
            {"name": f"models/{name}", "supportedGenerationMethods": [method]}
            for name, method in methods.items()
        ]
        return web.json_response({"models": models})

    async def embed(self, request):
        self.requests.append(body := await request.json())
        items = body["requests"]
        try:
            self._check_key(request)
            require(len(items) <= 100, "at most 100 requests can be in one batch")
            for item in items:
                require(item["model"] == f"models/{request.match_info['model']}", "wrong model")
        except Refused as refusal:
            return web.json_response(self.envelope(400, str(refusal)), status=400)
        vectors = [
            [len(item["content"]["parts"][0]["text"]), 0.5, -0.25][
                : item.get("outputDimensionality")
            ]
            for item in items
        ]
        return web.json_response({"embeddings": [{"values": vector} for vector in vectors]})

    def check(self, request, body):
        self.paths.append(request.raw_path)
        body = _camel(body)
        self._check_key(request)
        require(not self.is_stream(request, body) or request.query.get("alt") == "sse", "not SSE")
        require(body.keys() <= FIELDS, f"Unknown name {body.keys() - FIELDS}")
        for part in body.get("systemInstruction", {}).get("parts", ()):
            require(part.get("text"), "systemInstruction takes only text")
        self._check_config(body.get("generationConfig", {}), request.match_info["model"])
        self._check_tools(body, request.match_info["model"])
        self._check_history(body.get("contents"))

    def _check_key(self, request):
        sent = request.headers.get("x-goog-api-key")
        require(not self.key or sent == self.key, f"{BAD_KEY}: {sent}")

    def _check_config(self, config, model):
        require(config.keys() <= CONFIG_FIELDS, f"Unknown name {config.keys() - CONFIG_FIELDS}")
        require(None not in config.values(), "a field is null")
        require(abs(config.get("seed", 0)) <= 2**31, "seed is not an int32")
        require(len(config.get("stopSequences", ())) <= 5, "too many stop sequences")
        require(
            "logprobs" not in config or config.get("responseLogprobs"), "needs responseLogprobs"
        )
        if "responseJsonSchema" in config:
            require("responseSchema" not in config, "set only one of the two schemas")
            require(config.get("responseMimeType") == "application/json", "needs a MIME type")
        require(
            not {"presencePenalty", "frequencyPenalty"} & config.keys(), "Penalty is not enabled"
        )
        thinking = config.get("thinkingConfig", {})
        require(not {"thinkingBudget", "thinkingLevel"} <= thinking.keys(), "set only one of them")
        if model.startswith("gemini-2.5"):
            require("thinkingLevel" not in thinking, "Thinking level is not supported")
        if "-pro" in model:
            require(thinking.get("thinkingBudget") != 0, "This model only works in thinking mode")
            require(thinking.get("thinkingLevel") != "minimal", "MINIMAL is not supported")

    def _check_tools(self, body, model):
        declared = [
            d for tool in body.get("tools", ()) for d in tool.get("functionDeclarations", ())
        ]
        names = [declaration["name"] for declaration in declared]
        require(len(set(names)) == len(names), "Duplicate function declaration found")
        for declaration in declared:
            require(re.fullmatch(r"[A-Za-z_][\w.:-]{0,63}", declaration["name"]), "Invalid name")
            forms = declaration.keys() & {"parameters", "parametersJsonSchema"}
            require(len(forms) < 2, "parameters and parametersJsonSchema exclude each other")
            subset = json.dumps(declaration.get("parameters"))
            for keyword in ("$schema", "$ref", "additionalProperties", "exclusiveMinimum"):
                require(keyword not in subset, f"Unknown name {keyword}")
        check_gemini(declared, body, model)
        if calling := body.get("toolConfig", {}).get("functionCallingConfig"):
            require(names, "Function calling config is set without function_declarations")
            allowed = calling.get("allowedFunctionNames", ())
            require(set(allowed) <= set(names), "an allowed function is not declared")
            require(not allowed or calling["mode"] == "ANY", "allowed names need the mode ANY")

    def _check_history(self, contents):
        require(contents, "contents is not specified")
        awaited, role = [], None
        for content in contents:
            parts = content["parts"]
            require(content["role"] in ("user", "model"), "Please use a valid role: user, model")
            require(parts, "contents.parts must not be empty")
            for part in parts:
                require(len(part.keys() & DATA_FIELDS) == 1, "a part must have one kind of data")
                require(part != {"text": ""}, "a part must have one initialized field")
            responses = [part["functionResponse"] for part in parts if "functionResponse" in part]
            require(list(map(_identity, responses)) == awaited, "responses must match the calls")
            require(len(responses) in (0, len(parts)), "responses need a turn of their own")
            require(all(type(r["response"]) is dict for r in responses), "a response is an object")
            calls = [part for part in parts if "functionCall" in part]
            if calls:
                require(role == "user", "a function call turn must come after a user turn")
                require(
                    "thoughtSignature" in calls[0], "Function call is missing a thought_signature"
                )
            for part in calls:
                call, signature = part["functionCall"], part.get("thoughtSignature", UNSIGNED)
                require(type(call["args"]) is dict, "args must be an object")
                is_valid = signature == UNSIGNED or self.signed.get(signature) == call["name"]
                require(is_valid, "Corrupted thought signature")
            awaited, role = [_identity(part["functionCall"]) for part in calls], content["role"]
        require(not awaited, "calls without a response")

    def whole(self, reply, body):
        parts = self._parts(reply, body, lambda text: [text] if text else [])
        return _response(parts, body, reply)

    def frames(self, reply, body):
        chunks = [_response([part], body) for part in self._parts(reply, body, words)]
        for chunk in (*chunks, _response([{"text": ""}], body, reply)):
            yield sse(chunk).replace(b"\n", b"\r\n")

    def _parts(self, reply, body, split):
        thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
        thoughts = reply.reasoning if thinking.get("includeThoughts") else ""
        parts = [{"text": piece, "thought": True} for piece in split(thoughts)]
        parts += [{"text": piece} for piece in split(reply.text)]
        calls = [
            {"functionCall": {"name": call.name, "args": json.loads(call.text or "{}")}}
            for call in reply.calls
        ]
        for part, call in zip(calls, reply.calls, strict=True):
            if call.id:
                part["functionCall"]["id"] = call.id
        if calls:
            signature = base64.b64encode(b"signature %d" % self.number()).decode()
            self.signed[signature] = reply.calls[0].name
            calls[0]["thoughtSignature"] = signature
        return parts + calls


def _camel(value):
    """Google takes its field names in either case."""
    if type(value) is dict:
        named = {re.sub(r"_(.)", lambda m: m[1].upper(), k): v for k, v in value.items()}
        return {k: v if k.endswith("JsonSchema") else _camel(v) for k, v in named.items()}
    return list(map(_camel, value)) if type(value) is list else value


def _identity(call):
    return call["name"], call.get("id")


def _response(parts, body, finished=None):
    candidate, rest = {"content": {"role": "model", "parts": parts}}, {}
    if finished:
        candidate["finishReason"] = FINISH_REASONS[finished.finish]
        rest["usageMetadata"] = {
            "promptTokenCount": finished.input_tokens,
            "candidatesTokenCount": finished.output_tokens,
            "totalTokenCount": finished.input_tokens + finished.output_tokens,
            "cachedContentTokenCount": finished.cached_tokens,
        }
    count = body.get("generationConfig", {}).get("candidateCount", 1)
    return {"candidates": [candidate | {"index": index} for index in range(count)], **rest}
