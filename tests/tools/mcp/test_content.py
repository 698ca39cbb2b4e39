import pytest
from mcp import types

from agentpier.core.messages import Image, Text
from agentpier.tools.mcp.content import blocks_of
from agentpier.tools.toolset import ToolError
from tests.support.mcp_server import PNG


def blocks(*content, **fields):
    content = [
        {"type": "text", "text": item} if isinstance(item, str) else item for item in content
    ]
    return blocks_of(types.CallToolResult.model_validate({"content": content, **fields}))


def media(kind, media_type, data):
    return {"type": kind, "mimeType": media_type, "data": data}


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "file:///a", **fields}}


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (media("image", "IMAGE/JPG", "aG\nk="), Image("data:image/jpeg;base64,aGk=")),
        (media("image", "image/tiff", "aGk="), Text("[image left out: image/tiff, 2 bytes]")),
        (media("image", "image/png", "é!"), Text("[image left out: not valid base64]")),
        (media("audio", "audio/wav", "aGk="), Text("[audio left out: audio/wav, 2 bytes]")),
        (resource(text="hi"), Text("Resource file:///a:\nhi")),
        (resource(blob="aGk=", mimeType="text/plain; charset=utf-8"), Text("hi")),
        (resource(blob=PNG, mimeType="image/png"), Image(f"data:image/png;base64,{PNG}")),
        (resource(blob="aGk="), Text("[resource file:///a left out: unknown type, 2 bytes]")),
        (
            {"type": "resource_link", "name": "a", "uri": "file:///a", "description": "Notes"},
            Text("[a](file:///a): Notes"),
        ),
    ],
)
def test_each_kind_of_content_becomes_something_a_model_accepts(item, expected):
    assert blocks(item) == [expected]


@pytest.mark.parametrize(
    ("texts", "structured", "added"),
    [
        ([], {"a": 1}, ['{"a":1}']),
        (["Found one."], {"a": 1}, ['{"a":1}']),
        (['{\n  "a": 1, "b": 2\n}'], {"b": 2, "a": 1}, []),
        (["hello"], {"result": "hello"}, []),
        (["1", "2"], {"result": [1, 2]}, []),
        (["[" * 100_000], {"a": 1}, ['{"a":1}']),
    ],
    ids=["alone", "summary", "copy", "wrapped", "wrapped list", "deep text"],
)
def test_structured_content_is_shown_once(texts, structured, added):
    assert blocks(*texts, structuredContent=structured) == [Text(text) for text in texts + added]


def test_an_error_without_text_still_says_something():
    with pytest.raises(ToolError, match="gave no reason"):
        blocks(isError=True)
