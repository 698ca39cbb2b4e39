"""`serve` and `playground`."""

import threading
import webbrowser
from collections.abc import Callable

from agentpier.api import server
from agentpier.cli import terminal
from agentpier.cli.preflight import preflight
from agentpier.config.settings import Settings
from agentpier.config.setup import Sources

_DEMO_BODY = '{"model": "auto", "messages": [{"role": "user", "content": "What time is it?"}]}'


def serve(sources: Sources) -> None:
    def on_ready(url: str, settings: Settings) -> None:
        terminal.show(f"Agentpier is listening on {url}")
        if settings.demo:
            terminal.show(f"Try it:\n  curl {url}/v1/chat/completions -d '{_DEMO_BODY}'")

    _serve(sources, on_ready)


def playground(sources: Sources, *, opens_browser: bool) -> None:
    def on_ready(url: str, _: Settings) -> None:
        page = f"{url}/#/playground"
        terminal.show(f"Agentpier is listening on {url}\nThe playground is at {page}")
        if opens_browser:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[page], daemon=True).start()

    _serve(sources, on_ready)


def _serve(sources: Sources, on_ready: Callable[[str, Settings], None]) -> None:
    preflight(sources)
    settings, start = sources.read().settings, server.serve
    if settings.workers > 1:
        from agentpier.api.workers import parent

        start = parent.serve
    start(sources, settings, lambda url: on_ready(url, settings))
