"""Bedrock's Converse API: signed requests in, AWS's binary event stream out."""

import json
import re
import struct
from zlib import crc32

from aiohttp import web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.upstream import KEY, FakeUpstream, require, words

ACCESS_KEY = "MADEUPACCESSKEY"
OPTIONS = {
    "aws_region_name": "eu-west-1",
    "aws_access_key_id": ACCESS_KEY,
    "aws_secret_access_key": KEY,
}
STOP_REASONS = {"length": "max_tokens", "content_filter": "content_filtered"}


def event(kind, payload, message_type="event"):
    fields = {f":{message_type}-type": kind, ":message-type": message_type}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    message = prelude + struct.pack(">I", crc32(prelude)) + headers + data
    return message + struct.pack(">I", crc32(message))


class FakeBedrock(FakeUpstream):
    stream_type = "application/vnd.amazon.eventstream"

    def __init__(self, key=KEY, **options):
        super().__init__(key, **options)
        self.thoughts = {}
        """Each reasoning block that was given out, by its signature."""

    @property
    def base_url(self):
        return self.url

    def routes(self):
        return [
            web.post("/model/{model}/converse", self.answer),
            web.post("/model/{model}/converse-stream", self.answer),
            web.post("/model/{model}/invoke", self.embed),
        ]

    def is_stream(self, request, body):
        return request.path.endswith("-stream")

    def envelope(self, status, message):
        return {"message": message}

    async def answer(self, request):
        self._signed_body = await request.read()
        return await super().answer(request)

    async def embed(self, request):
        self.requests.append(body := await request.json())
        vector = [float(len(body["inputText"])), 0.5, -0.25]
        return web.json_response({"embedding": vector, "inputTextTokenCount": 3})

    def check(self, request, body):
        self._check_signature(request)
        messages = body["messages"]
        roles = [message["role"] for message in messages]
        require(roles == (["user", "assistant"] * len(roles))[: len(roles)], "roles must alternate")
        awaited, ongoing = [], []
        for message in messages:
            blocks = message["content"]
            if message["role"] == "assistant":
                ongoing.append(blocks)
            elif not awaited:
                ongoing = []
            require(all(block.get("text", "x").strip() for block in blocks), "a text is blank")
            results = [b["toolResult"]["toolUseId"] for b in blocks if "toolResult" in b]
            require(results == awaited, "Expected toolResult blocks")
            awaited = [b["toolUse"]["toolUseId"] for b in blocks if "toolUse" in b]
            require(not awaited or "toolConfig" in body, "The toolConfig field must be defined")
            require(all(re.fullmatch(r"[\w-]{1,64}", id) for id in awaited), "invalid toolUseId")
            thoughts = [block for block in blocks if "reasoningContent" in block]
            require(all(t in self.thoughts.values() for t in thoughts), "Invalid signature")
        if ongoing and "thinking" in body.get("additionalModelRequestFields", {}):
            is_led = "reasoningContent" in ongoing[0][0]
            require(is_led, "Expected `thinking`, but found `tool_use`")

    def _check_signature(self, request):
        pattern = rf"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/.*SignedHeaders=(.*), Signature=(.*)"
        sent = re.fullmatch(pattern, request.headers.get("authorization", ""))
        require(sent, "The security token included in the request is invalid.", 403)
        headers = {name: request.headers[name] for name in sent[1].split(";")}
        signed = AWSRequest("POST", self.url + request.raw_path, headers, self._signed_body)
        signed.context["timestamp"] = request.headers["x-amz-date"]
        auth = SigV4Auth(Credentials(ACCESS_KEY, self.key), "bedrock", OPTIONS["aws_region_name"])
        expected = auth.signature(
            auth.string_to_sign(signed, auth.canonical_request(signed)), signed
        )
        require(sent[2] == expected, "The request signature does not match.", 403)

    def whole(self, reply, body):
        message = {"role": "assistant", "content": self._blocks(reply)}
        return {"output": {"message": message}, "stopReason": _stop(reply), "usage": _usage(reply)}

    def frames(self, reply, body):
        yield event("messageStart", {"role": "assistant"})
        for index, block in enumerate(self._blocks(reply)):
            at = {"contentBlockIndex": index}
            if call := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
                yield event("contentBlockStart", {**at, "start": start})
                deltas = [{"toolUse": {"input": p}} for p in words(json.dumps(call["input"]))]
            elif thought := block.get("reasoningContent", {}).get("reasoningText"):
                pieces = [{"text": word} for word in words(thought["text"])]
                pieces.append({"signature": thought["signature"]})
                deltas = [{"reasoningContent": piece} for piece in pieces]
            else:
                deltas = [{"text": word} for word in words(block["text"])]
            for delta in deltas:
                yield event("contentBlockDelta", {**at, "delta": delta})
            yield event("contentBlockStop", at)
        yield event("messageStop", {"stopReason": _stop(reply)})
        yield event("metadata", {"usage": _usage(reply), "metrics": {"latencyMs": 1}})

    def _blocks(self, reply):
        blocks = []
        if reply.reasoning:
            thought = {"text": reply.reasoning, "signature": f"signature-{self.number()}"}
            blocks.append({"reasoningContent": {"reasoningText": thought}})
            self.thoughts[thought["signature"]] = blocks[0]
        if reply.text:
            blocks.append({"text": reply.text})
        for call in reply.calls:
            id, arguments = call.id or f"tooluse_{self.number()}", json.loads(call.text or "{}")
            blocks.append({"toolUse": {"toolUseId": id, "name": call.name, "input": arguments}})
        return blocks


def _stop(reply):
    return STOP_REASONS.get(reply.finish, reply.finish) or (
        "tool_use" if reply.calls else "end_turn"
    )


def _usage(reply):
    return {
        "inputTokens": reply.input_tokens - reply.cached_tokens,
        "cacheReadInputTokens": reply.cached_tokens,
        "outputTokens": reply.output_tokens,
        "totalTokens": reply.input_tokens + reply.output_tokens,
    }
