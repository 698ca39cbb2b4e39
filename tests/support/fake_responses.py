"""OpenAI's Responses API, with its rules. It serves chat completions too, as OpenAI does."""

import json
import re

from aiohttp import web

from tests.support.fake_openai import FakeOpenAI
from tests.support.tool_rules import check_openai
from tests.support.upstream import KEY, require, sse, words

FIELDS = {
    "model", "input", "instructions", "include", "store", "stream", "tools", "tool_choice", "text",
    "reasoning", "temperature", "top_p", "top_logprobs", "max_output_tokens", "max_tool_calls",
    "parallel_tool_calls", "user", "metadata", "safety_identifier", "service_tier", "truncation",
    "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "client_metadata",
    "access_programs", "context_management", "moderation", "stream_options", "image",
}  # fmt: skip
INPUT_PARTS = {"input_text", "input_image", "input_file", "input_audio", "input_video_reference"}
BUILT_INS = {
    "local_shell": "action",
    "shell": "action",
    "apply_patch": "operation",
    "tool_search": "arguments",
}
HOSTED = {
    "web_search",
    "web_search_preview",
    "file_search",
    "code_interpreter",
    "image_generation",
    "computer",
}
HOSTED_ITEMS = {*(f"{kind}_call" for kind in HOSTED), "computer_call_output", "compaction"}
OUTPUTS = {
    "function_call": ("function_call_output",),
    "custom_tool_call": ("custom_tool_call_output",),
    "local_shell_call": ("local_shell_call_output", "function_call_output"),
    "shell_call": ("shell_call_output",),
    "apply_patch_call": ("apply_patch_call_output",),
    "tool_search_call": ("tool_search_output",),
}


class FakeResponses(FakeOpenAI):
    """`paths` tells which of the two APIs each request used."""

    def __init__(self, key=KEY, **options):
        super().__init__("openai", key, **options)
        self.paths = []
        self._encrypted = {}
        """The id of each reasoning item, by its encrypted content."""
        self._reasoning_before = {}
        """For the id of an item, and the `call_id` of a call: the reasoning that led to it."""

    def routes(self):
        counting = web.post("/v1/responses/input_tokens", self._count)
        return [web.post("/v1/responses", self.answer), counting, *super().routes()]

    async def _count(self, request):
        self.counted = await request.json()
        return web.json_response({"input_tokens": len(json.dumps(self.counted))})

    def check(self, request, body):
        self.paths.append(request.path)
        if request.path != "/v1/responses":
            reasons = body.get("reasoning_effort") != "none" and re.match(r"gpt-6", body["model"])
            require(not (reasons and body.get("tools")), "use /v1/responses for tools")
            return super().check(request, body)
        sent = request.headers.get("authorization")
        require(not self.key or sent == f"Bearer {self.key}", f"Incorrect API key: {sent}", 401)
        require(body.keys() <= FIELDS, f"Unknown parameters: {body.keys() - FIELDS}")
        require(body.get("input"), "input must not be empty")
        require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below 16")
        if re.match(r"gpt-[5-9]|o\d", body["model"]):
            is_off = body.get("reasoning", {}).get("effort") == "none"
            require(is_off or "temperature" not in body, "temperature is not supported")
        if body["model"].startswith("gpt-4"):
            require("reasoning" not in body, "reasoning is not supported with this model")
            require(not _encrypts(body), "Encrypted content is not supported with this model.")
        tools = list(_tools_of(body))
        names = [(namespace, tool.get("name", tool["type"])) for namespace, tool in tools]
        require(len(set(names)) == len(names), "tool names must be unique")
        for _, tool in tools:
            if tool["type"] not in ("function", "custom"):
                require(tool["type"] in (*HOSTED, *BUILT_INS), f"Invalid value: '{tool['type']}'.")
                continue
            require(re.fullmatch(r"[\w-]{1,64}", tool.get("name", ""), re.ASCII), "bad tool name")
            if tool["type"] == "function" and tool.get("strict", True):
                closed = tool["parameters"].get("additionalProperties") is False
                require(closed, "a strict tool needs additionalProperties: false")
        check_openai([tool for _, tool in tools if tool["type"] == "function"], is_chat=False)
        if isinstance(choice := body.get("tool_choice"), dict):
            chosen = choice.get("namespace"), choice.get("name", choice["type"])
            require(chosen in names, "tool_choice names no tool")
        format = body.get("text", {}).get("format", {})
        require(format.get("type") != "json_schema" or "name" in format, "the format needs a name")
        return self._check_items(body["input"])

    def _check_items(self, items):
        unanswered, reasoning, ids = {}, set(), set()
        for item, following in zip(items, [*items[1:], {}], strict=True):
            kind = item.get("type", "message")
            if needed := self._reasoning_before.get(item.get("id")):
                require(needed in ids, f"{item['id']} came without its reasoning item")
            ids.add(item.get("id"))
            if kind == "reasoning":
                own = self._encrypted.get(item.get("encrypted_content"))
                require(own, "reasoning needs its encrypted content when store is false")
                require(item.get("id", own) == own and "summary" in item, "reasoning was altered")
                require("id" not in item or "id" in following, "reasoning lacks its following item")
                reasoning.add(own)
            elif item.get("execution") == "server":
                continue
            elif kind in OUTPUTS:
                require(len(item["call_id"]) <= 64, "call_id is too long")
                text = item["arguments"] if kind == "function_call" else item.get("input", "")
                require(isinstance(text, str), "arguments must be text")
                needed = self._reasoning_before.get(item["call_id"])
                require(not needed or needed in reasoning, "a call came without its reasoning")
                unanswered[item["call_id"]] = OUTPUTS[kind]
            elif any(kind in kinds for kinds in OUTPUTS.values()):
                fitting = unanswered.pop(item.get("call_id") or item["id"], ())
                require(kind in fitting, "No tool call found for an output")
                if kind in ("function_call_output", "custom_tool_call_output"):
                    _check_content(item["output"], INPUT_PARTS)
            elif kind not in (*HOSTED_ITEMS, "additional_tools"):
                require(kind == "message", f"unknown item type {kind}")
                is_ours = item["role"] == "assistant"
                _check_content(item["content"], {"output_text"} if is_ours else INPUT_PARTS)
        require(not unanswered, f"No tool output found for {unanswered}")

    def whole(self, reply, body):
        if "messages" in body:
            return super().whole(reply, body)
        cause = {"length": "max_output_tokens"}.get(reply.finish, reply.finish)
        return {
            "id": f"resp_up{self.number()}",
            "object": "response",
            "status": "incomplete" if cause else "completed",
            "incomplete_details": {"reason": cause} if cause else None,
            "error": None,
            "model": body["model"],
            "output": self._output(reply, body),
            "usage": {
                "input_tokens": reply.input_tokens,
                "input_tokens_details": {"cached_tokens": reply.cached_tokens},
                "output_tokens": reply.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": reply.input_tokens + reply.output_tokens,
            },
        }

    def frames(self, reply, body):
        if "messages" in body:
            yield from super().frames(reply, body)
            return
        for number, (kind, fields) in enumerate(events_of(self.whole(reply, body))):
            name = f"response.{kind}"
            yield sse({"type": name, "sequence_number": number, **fields}, name)

    def _output(self, reply, body):
        items = []
        if reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            id = f"msg_up{self.number()}"
            items.append({"type": "message", "id": id, "role": "assistant", "content": content})
        for call in reply.calls:
            ids = {"id": f"fc_up{self.number()}", "call_id": call.id or f"call_{self.number()}"}
            items.append(_call_item(call, body) | ids)
        if reply.reasoning:
            id = f"rs_up{self.number()}"
            for item in items:
                self._reasoning_before[item["id"]] = id
                self._reasoning_before[item.get("call_id", item["id"])] = id
            is_shown = body.get("reasoning", {}).get("summary")
            summary = [{"type": "summary_text", "text": reply.reasoning}] if is_shown else []
            items.insert(0, {"type": "reasoning", "id": id, "summary": summary})
            if _encrypts(body):
                items[0]["encrypted_content"] = f"encrypted-{id}"
                self._encrypted[f"encrypted-{id}"] = id
        return items


def events_of(response):
    """The stream that amounts to a response, as pairs of a type and its fields."""
    opening = response | {"status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": opening}
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        growing = item.keys() & {"content", "arguments", "input"}
        empty = {name: type(item[name])() for name in growing}
        yield "output_item.added", {"output_index": index, "item": item | empty}
        for number, part in enumerate(item.get("summary", ())):
            yield "reasoning_summary_part.added", at | {"summary_index": number}
            for word in words(part["text"]):
                yield "reasoning_summary_text.delta", at | {"summary_index": number, "delta": word}
        for part in item.get("content", ()):
            for word in words(part.get("text") or part["refusal"]):
                yield f"{part['type']}.delta", at | {"delta": word}
        for word in words(item["arguments"] if item["type"] == "function_call" else ""):
            yield "function_call_arguments.delta", at | {"delta": word}
        for word in words(item.get("input", "")):
            yield "custom_tool_call_input.delta", at | {"delta": word}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def _tools_of(body):
    """Each tool with its namespace, wherever it is declared."""
    loading = ("additional_tools", "tool_search_output")
    for holder in [body, *(item for item in body["input"] if item.get("type") in loading)]:
        for tool in holder.get("tools", ()):
            if tool["type"] == "namespace":
                yield from ((tool["name"], inner) for inner in tool["tools"])
            else:
                yield None, tool


def _call_item(call, body):
    """A scripted call, in the form that the tool of its name asks for."""
    named = [pair for pair in _tools_of(body) if pair[1].get("name", pair[1]["type"]) == call.name]
    namespace, tool = named[0] if named else (None, {"type": "function"})
    if field := BUILT_INS.get(tool["type"]):
        marks = {"execution": "client"} if tool["type"] == "tool_search" else {}
        return {"type": f"{tool['type']}_call", field: call.arguments, **marks}
    item = {"name": call.name} | ({"namespace": namespace} if namespace else {})
    if tool["type"] == "custom":
        return item | {"type": "custom_tool_call", "input": call.arguments["input"]}
    return item | {"type": "function_call", "arguments": call.text}


def _encrypts(body):
    return "reasoning.encrypted_content" in body.get("include", ())


def _check_content(content, kinds):
    for part in () if isinstance(content, str) else content:
        require(part["type"] in kinds, f"content of type {part['type']} is not allowed here")
        require(not isinstance(part.get("image_url"), dict), "image_url must be text")
        require("file_data" not in part or "filename" in part, "file_data needs a filename")
