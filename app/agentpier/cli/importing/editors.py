"""Finds the MCP servers in an editor's settings, and turns its placeholders into variables."""

import re
from pathlib import Path
from typing import Any

from agentpier.cli.importing.draft import ConfigDraft, SourceSection, map_text
from agentpier.cli.importing.servers import add_servers
from agentpier.core.messages import Json

_SECTIONS = ("mcpServers", "servers", "context_servers", "mcp.servers")
_PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}|\{env:(\w+)\}|(?:^|(?<=^Bearer ))\$([A-Z_][A-Z0-9_]*)$")
_OURS = re.compile(r"\w+(:-.*)?", re.DOTALL)


def import_editor(draft: ConfigDraft, document: Json, path: Path) -> bool:
    """False if the document has no place for MCP servers."""
    top = SourceSection(document, "", draft)
    holder = top.section("mcp") if "mcp" in top else top
    inputs = [each for each in holder.items("inputs") if isinstance(each, dict)]
    sections = [(each, name) for each in (holder, top) for name in _SECTIONS if name in each]
    projects = top.mapping("projects")
    if sections:
        fields, name = sections[0]
        place, servers = fields.at(name), _by_name(fields.take(name))
    elif holder is not top or all(map(_is_server, document.values())):
        # opencode has them right under `mcp`, and a plugin's file has nothing else.
        place, servers = "mcp", {name: holder.take(name) for name in holder}
    elif projects:
        place, servers = "mcpServers", {}
    else:
        return False
    project = _project_of(path.absolute())
    for folder, settings in projects.items():  # Claude Code keeps each project's servers here.
        own = _by_name(settings.get("mcpServers")) if isinstance(settings, dict) else {}
        if Path(folder) == draft.folder:
            servers, project = servers | own, draft.folder
        elif own:
            draft.leave_out(
                f"projects.{folder}", "Import the file in that folder to get its servers"
            )
    placeholders = _Placeholders(project or draft.folder, inputs)
    add_servers(draft, map_text(servers, placeholders.fill), place, project)
    top.report_rest({r"^\$schema$": "", "": "Only MCP servers are imported"})
    return True


def _by_name(servers: Any) -> Json:
    """Continue has a list, with each name inside its entry."""
    if isinstance(servers, list):
        entries = enumerate(each for each in servers if isinstance(each, dict))
        return {str(each.get("name", number)): each for number, each in entries}
    return {str(name): each for name, each in servers.items()} if isinstance(servers, dict) else {}


def _is_server(value: object) -> bool:
    return isinstance(value, dict) and ("command" in value or "url" in value)


def _project_of(path: Path) -> Path | None:
    if path.parent.name.startswith("."):
        return path.parent.parent
    return path.parent if path.name.startswith((".mcp.", "opencode.")) else None


class _Placeholders:
    def __init__(self, project: Path, inputs: list[Json]) -> None:
        self._fixed = {
            "workspaceFolder": str(project),
            "workspaceRoot": str(project),
            "workspaceFolderBasename": project.name,
            "userHome": "${HOME}",
            "pathSeparator": "/",
            "/": "/",
            "caller": "$${caller}",
        }
        self._defaults = {f"input:{i.get('id')}": i["default"] for i in inputs if i.get("default")}

    def fill(self, text: str) -> str:
        return _PLACEHOLDER.sub(self._replace, text)

    def _replace(self, found: re.Match[str]) -> str:
        inside = (found[1] or found[2] or found[3] or "").removeprefix("env:")
        if inside in self._fixed:
            return self._fixed[inside]
        if _OURS.fullmatch(inside):
            return f"${{{inside}}}"
        if not inside.startswith(("input:", "config:", "command:")):
            return found[0]
        # The editor would ask for the value, or look it up. Here it comes from a variable.
        name = re.sub(r"\W+", "_", inside.partition(":")[2], flags=re.ASCII).upper()
        default = str(self._defaults.get(inside, ""))
        return f"${{{name}:-{default}}}" if default and "}" not in default else f"${{{name}}}"
