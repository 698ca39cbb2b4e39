"""The gateway waits only briefly for some things, and then makes do without them.

On a busy machine any test could meet that by chance. So a gateway in the test's process waits far
longer, unless the test is about such a wait and is marked `impatient`.
"""

import pytest

SECONDS = 20
WAITS = (
    "api.call._DIGEST_WAIT_SECONDS",
    "api.detaching._ACCEPTING_SECONDS",
    "providers.checks.ANSWER_SECONDS",
    "providers.http.pool._BOUNCE_SECONDS",
    "providers.http.relay._LAST_BYTES_SECONDS",
    "runners.claude.login.PROBE_SECONDS",
    "runs.health._CHECK_WAIT_SECONDS",
    "runs.report._TOOLS_SECONDS",
    "runs.search_and_code._ASKING_SECONDS",
    "runtime.discovery.OLLAMA_SECONDS",
    "runtime.model_list._FIRST_ANSWER_SECONDS",
    "state.shared.client.TIMEOUT",
    "state.shared.peers.PATIENCE",
    "telemetry.otlp.CLOSE_SECONDS",
    "tools.mcp.tool_watch._SUBSCRIBE_SECONDS",
)


@pytest.fixture(autouse=True)
def patience(request, monkeypatch):
    if not request.node.get_closest_marker("impatient"):
        for name in WAITS:
            monkeypatch.setattr(f"agentpier.{name}", SECONDS)
