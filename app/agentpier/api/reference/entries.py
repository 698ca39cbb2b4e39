"""Reads the files beside this one."""

from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import Struct

from agentpier.core.messages import Json


class RouteEntry(Struct, kw_only=True, forbid_unknown_fields=True):
    """One route in routes.yaml. Its shapes are written as in shapes.yaml."""

    right: str
    """One of the `rights` in terms.yaml."""
    summary: str | None = None
    """Only for a route that has no handler's docstring to give it."""
    note: str = ""
    parameters: Json = {}
    body: Json | None = None
    """With `parameters`, an example of a request. In a form, `@name` stands for a file."""
    query: dict[str, str] = {}
    """The parameters that the code does not declare, and what they mean."""
    takes: str | None = None
    """The body's shape, where the code declares none."""
    socket: str | None = None
    """The shape of what a WebSocket's client sends. `body` and `answer` are then messages too."""
    answer: str | None = None
    streams: str | None = None
    """The shape of each server-sent event."""
    media: dict[str, str] = {}
    """The answers that are not JSON, by their type."""
    error: str = "Error"
    error_media: dict[str, str] = {}
    """The errors that are not JSON, by their type."""
    headers: list[str] = []
    """Groups from terms.yaml."""


class HeaderGroup(Struct, forbid_unknown_fields=True):
    request: dict[str, str] = {}
    answer: dict[str, str] = {}
    error: dict[str, str] = {}


class Terms(Struct, forbid_unknown_fields=True):
    introduction: str
    rights: dict[str, str]
    parameters: dict[str, str]
    headers: dict[str, HeaderGroup]


def read_file(name: str) -> Any:
    return yaml.load(Path(__file__).with_name(name).read_bytes(), yaml.CSafeLoader)


def read_sections() -> dict[str, dict[str, RouteEntry]]:
    """By section, and then by `METHOD /path`."""
    return msgspec.convert(read_file("routes.yaml"), dict[str, dict[str, RouteEntry]])


def read_terms() -> Terms:
    return msgspec.convert(read_file("terms.yaml"), Terms)
