"""What holds for any schema, name and arguments."""

import json
import re

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from agentpier.core.request import Namespace, Tool
from agentpier.formats.tools.arguments import OriginalKeys, PlainText, with_aliases
from agentpier.formats.tools.fitted_tools import FittedTools
from agentpier.formats.tools.names import alias
from agentpier.formats.tools.rules import rules_for
from agentpier.formats.tools.schemas import Unusable, repair
from tests.support.tool_rules import check_anthropic, check_openai

CLAUDE = rules_for("anthropic", "anthropic", "claude-sonnet-5-5")
OPENAI = rules_for("openai", "openai", "gpt-4o")

keys = st.sampled_from(["a", "b", "type", "a[b]", "a b", "é", 'q"', "", "k" * 70])
values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | keys,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)
arguments = st.dictionaries(keys, values, max_size=3)
sizes = st.integers(1, 20)


def around(inner):
    choices = st.lists(inner, min_size=1, max_size=2)
    keywords = {
        "type": st.sampled_from(["object", ["object", "array"]]),
        "properties": st.dictionaries(keys, inner, max_size=3),
        "required": st.lists(keys, max_size=1),
        "anyOf": choices,
        "allOf": choices,
    }
    return st.fixed_dictionaries({}, optional=keywords)


leaves = st.sampled_from([{}, {"type": "string"}, {"type": "array"}, {"const": 1}])
sound = around(st.recursive(leaves, around, max_leaves=5))
words = st.sampled_from([
    "type", "properties", "required", "items", "anyOf", "allOf", "$ref", "$defs", "enum", "not",
    "minimum", "exclusiveMinimum", "pattern", "object", "array", "#", "#/anyOf/0", "#/$defs/type",
    "a[b]", "#/properties/a[b]", "additionalProperties", "description",
])  # fmt: skip
junk = st.recursive(
    st.none() | st.booleans() | st.just(1) | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=4),
    max_leaves=15,
)


def streamed(rewriter, text, size):
    pieces = [rewriter.feed(text[start : start + size]) for start in range(0, len(text), size)]
    return "".join(pieces) + rewriter.flush()


@given(sound | st.dictionaries(words, junk, max_size=5))
def test_a_repaired_schema_passes_and_needs_no_more(schema):
    before = json.dumps(schema)
    try:
        for_claude, for_openai = (repair(schema, r.schemas).schema for r in (CLAUDE, OPENAI))
    except Unusable:
        assume(False)
    check_anthropic([{"input_schema": for_claude}], None)
    check_openai([{"parameters": for_openai}], is_chat=True)
    assert repair(for_claude, CLAUDE.schemas).schema is for_claude
    assert json.dumps(schema) == before


@given(sound, st.lists(arguments, min_size=5, max_size=5))
def test_a_repaired_schema_allows_all_that_the_original_did(schema, calls):
    for call in filter(Draft202012Validator(schema).is_valid, calls):
        repaired = repair(schema, CLAUDE.schemas)
        renamed = json.loads(with_aliases(json.dumps(call), repaired.keys))
        Draft202012Validator(repaired.schema).validate(renamed)


@given(arguments, sizes, st.booleans())
def test_keys_come_back_however_the_stream_is_cut(call, size, is_ascii):
    aliases = {key: alias(key) for key in ("a[b]", "é", 'q"', "", "k" * 70)}
    sent = with_aliases(json.dumps(call, ensure_ascii=is_ascii), aliases)
    assert not json.loads(sent).keys() & aliases.keys()
    assert json.loads(streamed(OriginalKeys(aliases), sent, size)) == call


@given(st.text('a"\\\n/u😀é\x00'), sizes, st.booleans())
@example("😀" * 9, 5, True)
def test_plain_text_comes_out_however_the_stream_is_cut(text, size, is_ascii):
    assert streamed(PlainText(), json.dumps({"input": text}, ensure_ascii=is_ascii), size) == text


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('{"patch": "a\\nb"}', "a\nb"),
        ('{"why": "x", "input": "a"}', "a"),
        ('{"input": "a\nb \\d \\ud83d"}', "a\nb \\d ?"),
        ('{"input": "cut o', "cut o"),
        ("not JSON", "not JSON"),
        ("{}", ""),
    ],
)
def test_plain_text_is_salvaged_from_what_weak_models_write(written, meant):
    assert streamed(PlainText(), written, 3) == meant


def test_plain_text_is_passed_on_before_it_ends():
    assert PlainText().feed('{"input": "so far') == "so far"


names = st.sampled_from(["a", "b", "a__b", "b__a", "a.b", "a b", "a__", "9", "n" * 64, "n" * 65])


@given(st.lists(st.tuples(st.none() | names, names), unique=True, max_size=12))
def test_names_are_legal_distinct_and_lead_back(identities):
    tools = [Tool(name, namespace=home and Namespace(home)) for home, name in identities]
    offer = FittedTools(tools, OPENAI, True)
    given = [tool.name for tool in offer.tools]
    assert len(set(given)) == len(tools)
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in given)
    assert [offer.changed.get((None, name), Tool(name)) for name in given] == tools


def test_a_schema_cannot_grow_or_nest_without_bound():
    deep = {}
    for _ in range(100):
        deep = {"properties": {"a": deep}}
    steps = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(20)}
    steps["d20"] = {"description": "x" * 10_000}
    for schema, problem in ((deep, "nested"), ({"$ref": "#/$defs/d0", "$defs": steps}, "large")):
        with pytest.raises(Unusable, match=problem):
            repair(schema, CLAUDE.schemas)
