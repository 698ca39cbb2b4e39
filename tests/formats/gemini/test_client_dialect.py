"""Properties of reading a Gemini client's request and of writing its answer."""

import base64
import json
import re
from contextlib import suppress
from types import SimpleNamespace

import jsonschema
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.answer import Answer
from agentpier.core.call_ids import ContinuationId
from agentpier.core.errors import InvalidRequest
from agentpier.core.models import ModelInfo
from agentpier.core.parts import CallDelta, CallStart, Finish, ReasoningDelta, TextDelta
from agentpier.formats.codec import encode
from agentpier.formats.gemini.client_answer import GeminiEncoder
from agentpier.formats.gemini.client_json_schema import json_schema
from agentpier.formats.gemini.client_request import decode
from agentpier.formats.gemini.client_signatures import call_id_in, signature_for
from agentpier.formats.gemini.provider_request import encode_request

HI = {"role": "user", "parts": [{"text": "Hi"}]}
RUN = SimpleNamespace(id="run_1", model="m")
WHOLE = {
    "systemInstruction": {"parts": [{"text": "Be brief."}]},
    "contents": [
        {"role": "user", "parts": [{"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]},
        {"role": "user", "parts": [{"fileData": {"fileUri": "https://files.example/a"}}]},
        {"role": "model", "parts": [{"functionCall": {"name": "f"}, "thoughtSignature": "AAAA"}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "f", "parts": [{"text": "a"}]}}]},
    ],
    "tools": [{"functionDeclarations": [{"name": "f", "parametersJsonSchema": {}}]}],
    "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["f"]}},
    "generationConfig": {
        "topK": 3,
        "responseMimeType": "application/json",
        "responseJsonSchema": {},
        "thinkingConfig": {"thinkingLevel": "LOW"},
    },
    "safetySettings": [],
}
SCHEMA_WORDS = st.sampled_from(
    [
        "type",
        "enum",
        "items",
        "properties",
        "anyOf",
        "nullable",
        "ref",
        "defs",
        "minItems",
        "propertyOrdering",
        "INTEGER",
        "a.b",
    ]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | SCHEMA_WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(SCHEMA_WORDS, inner, max_size=4),
    max_leaves=8,
)


def read(body):
    return decode(body, "m", set())[0]


def places(value):
    for key in value if type(value) is dict else range(len(value) if type(value) is list else 0):
        yield value, key
        yield from places(value[key])


@given(st.randoms())
def test_either_spelling_of_any_name_means_the_same(rng):
    def respelled(match):
        snake = re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", match[0])
        return rng.choice((match[0], snake))

    mixed = json.loads(re.sub(r'"\w+":', respelled, json.dumps(WHOLE)))
    sent = [encode_request(read(body), ModelInfo("gemini-3"), set()) for body in (mixed, WHOLE)]
    assert json.loads(encode(sent[0])) == json.loads(encode(sent[1]))


@given(JUNK)
def test_junk_in_any_place_is_read_or_refused(junk):
    body = json.loads(json.dumps(WHOLE))
    body["generationConfig"]["responseSchema"] = {"type": "OBJECT"}
    for holder, key in list(places(body)):
        kept, holder[key] = holder[key], junk
        with suppress(InvalidRequest):
            read(body)
        holder[key] = kept


@given(st.lists(st.sampled_from("fg"), min_size=1, max_size=6), st.booleans(), st.randoms())
def test_each_response_finds_its_call(names, has_ids, rng):
    calls = [{"name": name} | ({"id": f"id{n}"} if has_ids else {}) for n, name in enumerate(names)]
    answers = [call | {"response": {"output": str(n)}} for n, call in enumerate(calls)]
    if has_ids:
        rng.shuffle(answers)
    else:
        answers.sort(key=lambda answer: answer["name"])
    turns = [{"role": "model", "parts": [{"functionCall": call}]} for call in calls]
    responses = {"parts": [{"functionResponse": answer} for answer in answers]}
    _, turn, results = read({"contents": [HI, *turns, responses]}).messages
    said = {result.call_id: result.content[0].text for result in results.content}
    assert [said[call.id] for call in turn.calls] == list(map(str, range(len(names))))


def schemas_with_values():
    def nullable(pair):
        return st.sampled_from([pair, (pair[0] | {"nullable": True}, None)])

    def around(pair):
        schema, value = pair
        return st.sampled_from([
            ({"type": "ARRAY", "items": schema, "min_items": "1"}, [value]),
            ({"type": "OBJECT", "properties": {"type": schema}}, {"type": value}),
            ({"any_of": [schema, {"type": "BOOLEAN"}]}, value),
        ])  # fmt: skip

    leaves = st.sampled_from([
        ({"type": "STRING", "format": "enum", "enum": ["A"]}, "A"),
        ({"type": "INTEGER", "enum": ["101"]}, 101),
        ({"type": "NUMBER", "example": 1}, 0.5),
    ])  # fmt: skip
    return st.recursive(leaves.flatmap(nullable), lambda s: s.flatmap(around).flatmap(nullable))


@given(schemas_with_values())
def test_a_schema_becomes_json_schema_that_takes_the_same_values(pair):
    schema, value = pair
    converted = json_schema(schema)
    jsonschema.validate(value, converted)
    assert not jsonschema.Draft202012Validator(converted).is_valid("something else")


def test_references_and_the_order_of_properties_are_kept():
    properties = {"b_c": {"ref": "#/defs/N", "nullable": True}, "a": {}}
    schema = {"defs": {"N": {"type": "NULL"}}, "properties": properties, "propertyOrdering": ["a"]}
    converted = json_schema(schema)
    assert converted["$defs"] == {"N": {"type": "null"}}
    assert list(converted["properties"]) == ["a", "b_c"]
    assert converted["properties"]["b_c"]["anyOf"][0] == {"$ref": "#/$defs/N"}


@given(st.binary(min_size=12, max_size=12), st.booleans(), st.integers(0, 200))
def test_a_signature_holds_its_id_however_a_client_writes_it_back(token, holds_calls, number):
    id = ContinuationId(token.hex(), holds_calls).call_id(number)
    rewritten = base64.urlsafe_b64encode(base64.b64decode(signature_for(id))).decode().rstrip("=")
    assert call_id_in(signature_for(id)) == call_id_in(rewritten) == id


@given(st.lists(st.text(min_size=1)), st.lists(st.text(min_size=1)), st.text(), st.booleans())
def test_a_stream_sent_back_is_the_same_turn_as_the_whole_answer(thoughts, texts, city, as_array):
    parts = [*map(ReasoningDelta, thoughts), *map(TextDelta, texts)]
    parts += [CallStart(0, "a", "f"), CallStart(1, "b", "g")]
    parts += [CallDelta(n, letter) for letter in json.dumps({"city": city}) for n in (0, 1)]
    parts.append(Finish("tool_calls"))
    encoder = GeminiEncoder(shows_thoughts=True, form="array" if as_array else "events")
    whole = [json.loads(encoder.whole(RUN, Answer(parts)))]
    stream = (b"".join(encoder.frames(RUN, [part]) for part in parts) + encoder.end(RUN)).decode()
    lines = filter(None, stream.splitlines())
    chunks = json.loads(stream) if as_array else [json.loads(line[6:]) for line in lines]
    streamed, at_once = (
        read({"contents": [HI, *(chunk["candidates"][0]["content"] for chunk in each)]}).messages[1]
        for each in (chunks, whole)
    )
    assert streamed == at_once
    assert [json.loads(call.arguments) for call in streamed.calls] == [{"city": city}] * 2
