import copy

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.errors import InvalidRequest
from agentpier.core.request import JsonFormat, Request, Tool
from agentpier.formats.ollama.schemas import PromptSchemas, for_grammar
from agentpier.formats.ollama.tools import encode_format, encode_tools

PLACE = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TRIP = {
    "type": "object",
    "properties": {"to": {"$ref": "#/$defs/Place", "description": "Where."}},
    "$defs": {"Place": PLACE},
}


def test_what_ollama_would_hide_from_the_model_is_spelled_out():
    more = {"kind": {"oneOf": [{"const": "a"}, {"allOf": [{"$ref": "#/$defs/Place"}]}]}, "x": True}
    schema = TRIP | {"properties": TRIP["properties"] | more}
    assert PromptSchemas().write_out(schema)["properties"] == {
        "to": PLACE | {"description": "Where."},
        "kind": {"anyOf": [{"enum": ["a"]}, PLACE]},
        "x": {},
    }


def test_a_recursive_schema_stops_at_the_cycle():
    node = {"properties": {"next": {"$ref": "#/$defs/Node"}}}
    schema = {"$ref": "#/$defs/Node", "$defs": {"Node": node}}
    assert PromptSchemas().write_out(schema) == {"properties": {"next": {"type": "object"}}}


def test_references_that_multiply_are_refused():
    levels = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 9} for n in range(20)}
    with pytest.raises(InvalidRequest, match="Simplify"):
        PromptSchemas().write_out({"$ref": "#/$defs/0", "$defs": levels})


def test_keywords_that_crash_ollama_are_left_out_and_named():
    text = {"type": "string", "pattern": r"^\d+$", "minLength": 2, "maxLength": 5000}
    request = Request(messages=[], response_format=JsonFormat({"properties": {"pattern": text}}))
    dropped = set()
    kept = {"properties": {"pattern": {"type": "string", "minLength": 2}}}
    assert encode_format(request, dropped) == kept
    assert dropped == {"response_format.pattern", "response_format.maxLength"}


def test_references_still_resolve_inside_the_grammar():
    tools = [Tool("wait"), Tool("go", parameters=TRIP)]
    request = Request(
        messages=[], tools=tools, response_format=JsonFormat(TRIP | {"required": ["to"]})
    )
    is_valid = jsonschema.Draft202012Validator(encode_format(request, set())).is_valid
    assert is_valid({"name": "go", "arguments": {"to": {"city": "Oslo"}}})
    assert is_valid({"to": {"city": "Oslo"}})
    assert not is_valid({"name": "go", "arguments": {"to": {}}})
    assert not is_valid({"to": {}})


KEYS = st.sampled_from(["$ref", "$defs", "properties", "items", "allOf", "oneOf", "maxItems", "a"])
VALUES = st.recursive(
    st.sampled_from([True, None, 5000, "#", "#/$defs/a", "#/allOf/0", "other.json"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, VALUES))
def test_any_schema_is_rewritten_without_changing_the_callers_copy(schema):
    before = copy.deepcopy(schema)
    assert "$ref" not in PromptSchemas().write_out(schema)
    assert for_grammar(schema, "#", set()).get("maxItems") != 5000
    assert schema == before


@pytest.mark.parametrize(
    ("target", "limit"),
    [({"description": "x" * 20_000}, "8 MB"), ({"anyOf": [{}] * 600}, "80,000 keywords")],
)
def test_all_the_tools_of_a_request_share_one_allowance(target, limit):
    tool = Tool("f", parameters={"anyOf": [{"$ref": "#/$defs/a"}] * 10, "$defs": {"a": target}})
    assert encode_tools([tool])[0]["function"]["parameters"] == {"anyOf": [target] * 10}
    with pytest.raises(InvalidRequest, match=limit):
        encode_tools([tool] * 50)
