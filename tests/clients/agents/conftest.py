import asyncio

import pytest

from tests.support.targets import TARGETS, fakes  # noqa: F401
from tests.support.windowed_model import WINDOW, Model

ADMIN_KEY = "made-up-admin-key-0123456789"
CLIENT_KEY = "made-up-client-key-0123456789"


@pytest.fixture
async def dead_end():
    """Variables for a proxy that leads nowhere, so that no agent can leave this machine."""
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1") as server:
        address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield {"HTTP_PROXY": address, "HTTPS_PROXY": address, "NO_PROXY": "127.0.0.1"}


@pytest.fixture
def connected(start, fakes, dead_end, tmp_path):  # noqa: F811
    """`agent, model = await connected(Codex, "anthropic")`, through a gateway that wants a key."""

    async def connected(kind, upstream, *options, name=None):
        name = name or kind.model
        target = TARGETS[upstream]
        model = Model(await fakes.serve(target), target.api, kind.asks_for_summary)
        gateway = await start(
            {
                "providers": fakes.providers,
                "profiles": {
                    "coder" if name == "auto" else name: {"model": target.model},
                    "desk": {"tools": ["clock.now"], "approve": ["clock.now"]},
                },
                "capabilities": {target.model: {"max_input_tokens": WINDOW}},
                "keys": {"agent": {"key": CLIENT_KEY}},
            },
            {"AP_API_KEY": ADMIN_KEY},
            files={".env": "AP_MODEL=coder"} if name == "auto" else None,
        )
        agent = kind(tmp_path / "home", dead_end | {"AGENTPIER_KEY": CLIENT_KEY})
        await agent.connect(gateway, "--model", name, *options)
        return agent, model

    return connected
