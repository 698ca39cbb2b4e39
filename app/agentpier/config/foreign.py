"""Reads MCP settings as other programs write them: Claude Desktop, Cline, Roo, Cursor, VS Code.

What only they use is left out. A key that looks like a slip for one of ours stays, to be refused.
"""

import difflib
import re
from collections.abc import Collection
from typing import Any

from agentpier.config.mcp_server import McpServerConfig
from agentpier.config.profile import Profile
from agentpier.config.schema import Config
from agentpier.config.section import spelling

_THEIR_SECTIONS = frozenset({
    "$schema", "globalshortcut", "inputs", "preferences", "projects", "sandbox", "tipshistory",
})  # fmt: skip
_THEIR_KEYS = frozenset({
    "alwaysallow", "author", "autoapprove", "description", "dev", "envfile", "name", "options",
    "timeout", "version",
})  # fmt: skip
_OUR_NAMES = {"serverurl": "url", "httpurl": "url", "transporttype": "type"}
_OUR_SECTIONS = frozenset(map(spelling, Config.model_fields))
_OUR_KEYS = frozenset(map(spelling, McpServerConfig.model_fields))
_PROFILE_KEYS = frozenset(map(spelling, Profile.model_fields))
_THEIR_OAUTH_KEYS = frozenset({
    "audiences", "authorizationurl", "authservermetadataurl", "callbackport", "enabled",
    "redirecturi", "tokenparamname", "tokenurl",
})  # fmt: skip
_SERVERS = "mcpservers"
_LIKENESS = 0.65
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|//.*|/\*(?s:.*?)(?:\*/|\Z)')


def without_comments(text: str) -> str:
    """JSON without the comments that editors allow in it. Each line keeps its number."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)


def own_document(document: Any, ignored: list[str]) -> Any:
    """A file's content in our own terms. The place of what is left out is added to `ignored`."""
    if not isinstance(document, dict):
        return document
    if _SERVERS not in map(spelling, document):  # VS Code has another name for them.
        document = {"mcpServers" if k == "servers" else k: v for k, v in document.items()}
    is_theirs = "mcpServers" in document and len(_OUR_SECTIONS & {*map(spelling, document)}) == 1
    own = {}
    for key, value in document.items():
        name = spelling(key)
        if name in _THEIR_SECTIONS or (is_theirs and not _resembles(name, _OUR_SECTIONS)):
            ignored.append(str(key))
        elif name == _SERVERS and isinstance(value, dict):
            own[key] = {n: own_server(entry, f"{key}.{n}", ignored) for n, entry in value.items()}
        else:
            own[key] = value
    return own


def own_server(entry: Any, at: str, ignored: list[str]) -> Any:
    if not isinstance(entry, dict):
        return entry
    own: dict[Any, Any] = {}
    given = set(map(spelling, entry))
    for key, value in entry.items():
        name = spelling(key)
        if name in _OUR_NAMES and _OUR_NAMES[name] not in given:
            key = name = _OUR_NAMES[name]
        if name == "enabled":
            if spelling(value) in ("false", "no", "off"):
                own["disabled"] = True
        elif name in ("auth", "oauth") and isinstance(value, (dict, bool)):
            if value is not False and (value is True or value.get("enabled") is not False):
                own["oauth"] = _own_oauth({} if value is True else value, f"{at}.{key}", ignored)
        elif _is_only_theirs(name, value):
            ignored.append(f"{at}.{key}")
        else:
            own.setdefault(key, value)
    return own


def _own_oauth(entry: dict[Any, Any], at: str, ignored: list[str]) -> dict[Any, Any]:
    theirs = [key for key in entry if spelling(key) in _THEIR_OAUTH_KEYS]
    ignored += [f"{at}.{key}" for key in theirs]
    return {key: value for key, value in entry.items() if key not in theirs}


def _is_only_theirs(name: str, value: Any) -> bool:
    if name in _THEIR_KEYS or (name, value) == ("tools", ["*"]):
        return True
    # A profile's `deny` or `approve` in the wrong place must not look as if it applied.
    return not (name in _PROFILE_KEYS or _resembles(name, _OUR_KEYS))


def _resembles(name: str, ours: Collection[str]) -> bool:
    return bool(difflib.get_close_matches(name, ours, 1, _LIKENESS))
