"""Everything that the `openai` SDK lets a client send to `/v1/responses`, on each wire."""

import json
import re

import pytest
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from tests.support.gateway import user
from tests.support.responses_client import dropped_in
from tests.support.sdk_types import cases
from tests.support.upstream import Call, Reply
from tests.support.wires import WIRES, config_for

EXAMPLES = {
    "model": "it",
    "name": "look",
    "call_id": "call_1",
    "parameters": {"type": "object", "properties": {"a": {"type": "string"}}},
    "schema": {"type": "object", "properties": {}},
    "image_url": "data:image/png;base64,iVBORw0KGgo=",
    "file_data": "JVBERi0=",
    "file_url": "https://files.test/a.pdf",
    "arguments": '{"a": "b"}',
    "parallel_tool_calls": False,
    "truncation": "auto",
}
LOOK = {"type": "function", "name": "look", "parameters": {"type": "object", "properties": {}}}
NO_LOSS = re.compile(
    r"""
    ^(background|store|metadata|stream_options|truncation)\b  # The gateway serves these itself.
    | \.(id|status|logprobs|approval_request_id)$  # Bookkeeping of an earlier answer.
    | _call>\.environment\.<local>  # The client's own machine, as it is without this.
    | ^(model|reasoning|text|text\.format\.<text>)$  # The walk gives these their defaults.
    | ^reasoning\.summary$  # Other APIs show what reasoning they can without being asked.
    | <json_schema>\.strict$  # Some APIs always are.
    """,
    re.VERBOSE,
)
REFUSED = re.compile(
    r"conversation|prompt\b"  # These are not served.
    r"|previous_response_id|input\.<item_reference>|tool_choice"  # These name what is not there.
)
SOURCES = {"input_image": "image_url", "input_file": "file_data"}
ANSWERS = {
    "function_call": "Seen.",
    "custom_tool_call": "Seen.",
    "shell_call": [],
    "apply_patch_call": "Done.",
}


def with_sources(value):
    """The SDK's types allow an image or a file that is nowhere."""
    if isinstance(value, list):
        return [with_sources(each) for each in value]
    if not isinstance(value, dict):
        return value
    source = SOURCES.get(str(value.get("type")))
    if source and not value.keys() & {"file_id", "file_url"}:
        return {
            source: "data:image/png;base64,iVBORw0KGgoA" if source == "image_url" else "JVBERi0x"
        } | value
    return {name: with_sources(each) for name, each in value.items()}


def whole(body, case):
    """A request that makes sense around the part that is tried."""
    body = {"model": "it", "input": "Hi"} | body
    if case.path[0] in ("tool_choice", "parallel_tool_calls"):
        body["tools"] = [LOOK, LOOK | {"name": "other"}]
    if isinstance(items := body["input"], list):
        kind = case.value["input"][0].get("type", "")
        call = {"type": kind.removesuffix("_output"), "call_id": "call_1", "name": "look"}
        before = [call] if kind in ("function_call_output", "custom_tool_call_output") else []
        answer = {"type": f"{kind}_output", "call_id": "call_1", "output": ANSWERS.get(kind)}
        after = [answer] if items and kind in ANSWERS else []
        body["input"] = [*user("Hi"), *before, *with_sources(items), *after, *user("Go on.")]
    return body


@pytest.mark.parametrize("wire", WIRES)
async def test_nothing_is_dropped_without_a_word(start, wire):
    async with WIRES[wire][0]() as fake:
        fake.default = lambda body: Reply(
            "{}", [Call("look", {"input": "a"})] if body.get("tools") else []
        )
        fake.check = lambda *_: None  # The values are arbitrary.
        gw = await start(config_for(wire, fake))
        seen = {}

        async def effect(body):
            if (key := json.dumps(body)) not in seen:
                response = await gw.http.post("/v1/responses", json=body)
                # Ollama's scripted answer is not the call that a forced choice asks for.
                is_served = response.status_code == 200 or "malformed_tool_call" in response.text
                assert is_served or response.status_code in (400, 404), (body, response.text)
                seen[key] = (fake.last, dropped_in(response)) if is_served else None
            return seen[key]

        lost = []
        tried = cases(ResponseCreateParamsBase, EXAMPLES, depth=3, stop=("filters", "action"))
        for case in tried:
            after, before = [await effect(whole(b, case)) for b in (case.value, case.without)]
            if after is None:
                is_fine = REFUSED.match(str(case))
            else:
                is_fine = after != before or after[1] or NO_LOSS.search(str(case))
            lost += [] if is_fine else [str(case)]
    assert len(tried) > 400 and not lost, lost
