"""`serve` and `playground`."""

import threading
import webbrowser

from agentpier.api import server
from agentpier.cli import terminal
from agentpier.cli.preflight import preflight
from agentpier.config.setup import Sources
from agentpier.runs.engine import Engine

_DEMO_BODY = '{"model": "auto", "messages": [{"role": "user", "content": "What time is it?"}]}'


def serve(sources: Sources) -> None:
    def on_ready(url: str, engine: Engine) -> None:
        terminal.show(f"Agentpier is listening on {url}")
        if engine.runtime.setup.settings.demo:
            terminal.show(f"Try it:\n  curl {url}/v1/chat/completions -d '{_DEMO_BODY}'")

    preflight(sources)
    server.serve(sources, on_ready)


def playground(sources: Sources, *, opens_browser: bool) -> None:
    def on_ready(url: str, _: Engine) -> None:
        page = f"{url}/#/playground"
        terminal.show(f"Agentpier is listening on {url}\nThe playground is at {page}")
        if opens_browser:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[page], daemon=True).start()

    preflight(sources)
    server.serve(sources, on_ready)
