"""A small stdio MCP server that keeps notes in memory. Without the SDK, it starts at once.

`notes_server(folder)` is an entry for `mcp_servers:`. Run as a program, this file is the server.
"""

import json
import os
import sys
import time
from pathlib import Path


def notes_server(folder, *arguments, **config):
    arguments = ["-IS", __file__, str(folder / "notes.pids"), *arguments]
    return {"command": sys.executable, "args": arguments, **config}


def started(folder):
    """The process id of each server that has started so far."""
    journal = folder / "notes.pids"
    return journal.read_text().split() if journal.exists() else []


def _call(name, arguments, notes):
    if name == "crash":
        sys.exit(" ".join(notes))
    if name == "settings":
        return json.dumps([sys.argv[2:], os.environ.get("OWNER"), str(Path.cwd())])
    time.sleep(arguments.get("seconds", 0))
    notes += arguments.get("text", "").split()
    return " ".join(notes)


def _answer(method, params, notes):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        }
    if method == "tools/list":
        names = ["note", "crash", "settings", *sys.argv[2:]]
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}
    if method == "tools/call":
        text = _call(params["name"], params.get("arguments", {}), notes)
        return {"content": [{"type": "text", "text": text}]}
    return None


def main():
    with Path(sys.argv[1]).open("a") as journal:
        print(os.getpid(), file=journal)
    notes = []
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = _answer(request["method"], request.get("params"), notes)
            unknown = {"error": {"code": -32601, "message": "Method not found"}}
            answer = {"result": result} if result else unknown
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)


if __name__ == "__main__":
    main()
