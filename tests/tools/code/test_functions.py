from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.request import Tool
from agentpier.tools.code.functions import bind, function_names, signature

KEYS = st.sampled_from(["type", "items", "properties", "required", "enum", "anyOf", "$ref", "a-b"])
LEAVES = st.sampled_from(["#", "#/properties", "array", "object", "string", 1, None, True])
SCHEMAS = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=10
)


def test_names_that_python_cannot_take_get_others_of_their_own():
    names = function_names(["a-b", "a_b", "print", "import"])
    assert names == {"a-b": "a_b_", "a_b": "a_b", "print": "print_", "import": "import_"}


def test_a_signature_shows_the_shapes_and_binds_as_it_reads():
    properties = {
        "max-rows": {"type": ["integer", "null"]},
        "from": {"enum": ["a", "b"]},
        "rows": {"type": "array", "items": {"$ref": "#/$defs/Row"}},
    }
    row = {"properties": {"id": {"type": "string"}}}
    tool = Tool("f", None, {"properties": properties, "required": ["from"], "$defs": {"Row": row}})
    assert signature("f", tool) == (
        "f(from_: 'a' | 'b', max_rows: int | None = ..., rows: list[{'id': str}] = ...)"
    )
    assert bind("f", tool, ["a"], {"max_rows": 1}) == {"from": "a", "max-rows": 1}


@given(st.dictionaries(st.text(max_size=4), SCHEMAS, max_size=3), SCHEMAS)
def test_any_schema_gives_one_line_of_python(properties, output):
    tool = Tool("f", None, {"properties": properties}, output_schema={"items": output})
    line = signature("f", tool)
    assert "\n" not in line
    compile(f"def {line}: ...", "f", "exec")
