"""`/markdown`: a model's answer as a tree, from which the dashboard builds elements.

The page may not parse a string as HTML, so none is made here.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Response
from msgspec import Meta, Struct

from agentpier.api.dependencies import AnyCall, documented_body, json_response
from agentpier.formats.codec import validate

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

router = APIRouter(tags=["dashboard"])

MAX_CHARS = 100_000
_MAX_DEPTH = 40
_MAX_CELLS = 50_000
_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)


class MarkdownText(Struct, forbid_unknown_fields=True):
    text: Annotated[str, Meta(max_length=MAX_CHARS)]


class MarkdownNode(Struct, omit_defaults=True):
    tag: str
    children: "list[MarkdownNode | str]" = []
    attributes: dict[str, str | int | float] = {}
    line: int | None = None
    """Where a block of the top level starts, counting from 0."""


@router.post("/markdown", openapi_extra=documented_body(MarkdownText))
async def parse_markdown(call: AnyCall) -> Response:
    """Markdown as a tree of `blocks`. Raw HTML stays text, and an image becomes a link."""
    text = validate(await call.json(), MarkdownText).text
    # It takes its turns apart from the key's requests to models, which must not wait for it.
    blocks = await call.workload.read(f"{call.caller.name} markdown", True, blocks_of, text)
    return json_response({"blocks": blocks})


def blocks_of(text: str) -> list[MarkdownNode | str]:
    lines = text.splitlines()
    columns = max((line.count("|") for line in lines if not line.strip(" \t>|:-")), default=0)
    # Short rows are filled up with empty cells, so a small text could ask for millions.
    return _tree(_parser(has_tables=columns * len(lines) <= _MAX_CELLS).parse(text))


@cache
def _parser(*, has_tables: bool) -> "MarkdownIt":
    from markdown_it import MarkdownIt  # Most servers never format an answer.

    options = {"html": False, "maxNesting": _MAX_DEPTH}
    parser = MarkdownIt("commonmark", options).enable("strikethrough")
    return parser.enable("table") if has_tables else parser


def _tree(tokens: "Iterable[Token]") -> list[MarkdownNode | str]:
    top: list[MarkdownNode | str] = []
    levels = [top]
    for token in tokens:
        if token.hidden:  # These are the paragraphs of a tight list.
            continue
        if token.nesting < 0:
            levels.pop()
        elif token.type == "inline":
            levels[-1] += _tree(token.children or ())
        elif token.type == "text":
            levels[-1].append(token.content)
        elif token.nesting and len(levels) > _MAX_DEPTH:  # The library does not limit emphasis.
            levels.append(levels[-1])
        else:
            node = _node(token)
            node.line = token.map[0] if token.map and len(levels) == 1 else None
            levels[-1].append(node)
            if token.nesting:
                levels.append(node.children)
    return top


def _node(token: "Token") -> MarkdownNode:
    match token.type:
        case "fence" | "code_block":
            return MarkdownNode("pre", [token.content], {"language": token.info.strip()})
        case "code_inline":
            return MarkdownNode("code", [token.content])
        case "link_open":
            return _link(str(token.attrs["href"]))
        case "image":
            return _link(str(token.attrs["src"]), f"Image: {token.content or token.attrs['src']}")
    return MarkdownNode(token.tag, [], token.attrs)


def _link(address: str, *text: str) -> MarkdownNode:
    """An address with no scheme would lead into the gateway itself."""
    if _SAFE_LINK.match(address):
        return MarkdownNode("a", [*text], {"href": address})
    return MarkdownNode("span", [*text])
