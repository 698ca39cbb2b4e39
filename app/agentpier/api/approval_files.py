"""The file that a waiting call would replace, so that its approver can see what would change."""

from collections.abc import Callable
from functools import partial

from agentpier.api.call import Call
from agentpier.core.approvals import Approval
from agentpier.core.messages import Json
from agentpier.core.request import Caller
from agentpier.runtime.runtime import Runtime
from agentpier.tools.deny import DenyGate
from agentpier.tools.errors import ToolError
from agentpier.tools.files.places import Place, place_of
from agentpier.tools.files.workspace import Workspace
from agentpier.tools.threads import in_thread
from agentpier.tools.tool_list import ServerTool, matches

_PATH_ARGUMENTS = {"files.write_file": "path", "claude.Write": "file_path"}


async def file_of(call: Call, approval: Approval) -> Json:
    """Its `text`, which is None for a new file; or else the `problem` with showing it."""
    runtime, argument = call.engine.runtime, _PATH_ARGUMENTS.get(approval.tool)
    files = await runtime.toolkit.workspace_of(Caller(approval.key))
    path = argument and approval.arguments.get(argument)
    if files is None or not isinstance(path, str):
        return {"problem": "This call does not write a file of the workspace."}
    is_open = (lambda _: True) if call.caller.is_admin else await _open_to(approval, runtime)
    return await in_thread((call.caller.name, "files"), partial(_read, files, path, is_open), 1)


def _read(files: Workspace, path: str, is_open: Callable[[Place], bool]) -> Json:
    try:
        if not is_open(place_of(files, path)):
            return {"problem": "Only the admin key may see what the file holds now."}
        return {"text": files.read(path) if files.exists(path) else None}
    except ToolError as error:
        return {"problem": str(error)}


async def _open_to(approval: Approval, runtime: Runtime) -> Callable[[Place], bool]:
    """Asking to write a file must not become a way to read one that the profile keeps closed."""
    profile = runtime.setup.config.profiles.get(approval.profile or "")
    if not profile or runtime.toolkit.gates or not matches("files.read_file", profile.tools):
        return lambda _: False
    toolset = runtime.toolkit.toolsets["files"]
    tool = next(tool for tool in await toolset.list_tools(None) if tool.name == "read_file")
    reader = ServerTool("files", toolset, tool, is_listed=True)
    is_denied = DenyGate(lambda: profile.deny).path_test(reader)
    return lambda place: not (is_denied and is_denied(place))
