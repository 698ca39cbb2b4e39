"""Real programs and files that some tests need and that a machine may lack."""

import json
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RECORDINGS = Path(os.environ.get("AGENTPIER_RECORDINGS", ROOT.parent / "shared" / "recordings"))


def missing(reason):
    """Skip, unless this is CI, which installs everything and so must run everything."""
    if os.environ.get("AGENTPIER_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(*names):
    """The path of the first of these programs in `.tools/bin` or on PATH."""
    path = os.pathsep.join([str(ROOT / ".tools" / "bin"), os.environ.get("PATH", os.defpath)])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    return missing(f"{names[0]} is not installed")


def recording(name):
    """A recorded provider answer. These are others' files, so they are not in the repository."""
    if not (RECORDINGS.is_dir() or "AGENTPIER_RECORDINGS" in os.environ):
        pytest.skip("no recorded provider answers: point AGENTPIER_RECORDINGS at them")
    return (RECORDINGS / name).read_bytes()


def recordings(*folders):
    """The names of the recordings in some folders, for `parametrize`."""
    found = [path for folder in folders for path in sorted((RECORDINGS / folder).glob("*"))]
    names = [str(path.relative_to(RECORDINGS)) for path in found if ".req." not in path.name]
    return names or ["absent"]


def real_mcp_tools():
    """The tools of many real MCP servers, by server. They lie beside the recordings."""
    path = RECORDINGS.parent / "mcp-tools" / "servers.json"
    if not path.exists():
        pytest.skip("no real MCP tools: put `mcp-tools` beside AGENTPIER_RECORDINGS")
    return json.loads(path.read_bytes())


def clean_environment(home, **variables):
    """Variables for a child process, with none of this machine's keys or logins."""
    return {
        "PATH": os.defpath,
        "HOME": str(home),
        "AP_DISCOVER_OLLAMA": "false",
        "AP_DISCOVER_CLAUDE_LOGIN": "false",
        **variables,
    }
