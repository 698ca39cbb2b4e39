"""Reads the MCP SDK's errors, and words them for a message or the log."""

from mcp import types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from agentpier.tools.mcp.endpoint import Refused
from agentpier.tools.mcp.oauth.client import explain

_TURNED_AWAY = (401, 403, 405, 413, 415, 429, 431)
"""A server or its proxy gives these before it acts on a request."""


def was_turned_away(error: Exception) -> bool:
    return isinstance(error.__cause__, Refused) and error.__cause__.status in _TURNED_AWAY


def could_not_ask(error: Exception) -> bool:
    """The protocol has no number for this. The Python SDK names the request that it cannot send."""
    is_invalid = isinstance(error, MCPError) and error.code == types.INVALID_REQUEST
    return is_invalid and "elicitation/create" in str(error)


def first_of(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    error = first_of(error)
    if isinstance(error, SessionNotFoundError):
        return "it no longer knows the session"
    if isinstance(error, OAuthError):
        return explain(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its answer is not valid MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
    if isinstance(error, ConnectionClosedError) and error.__cause__ is not None:
        error = error.__cause__
    return str(error) or type(error).__name__


def one_line(text: str) -> str:
    """A server's text goes into logs, where control characters could forge a line."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())
