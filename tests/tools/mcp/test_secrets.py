import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.config.mcp_server import McpServerConfig
from agentpier.tools.mcp.secrets import Mask


@pytest.mark.parametrize(
    "place",
    [
        lambda secret: {"command": "x", "env": {"KEY": secret}},
        lambda secret: {"command": "x", "env": {"KEY": f'{{"token": "{secret}"}}'}},
        lambda secret: {"command": "x", "args": [f"--key={secret}"]},
        lambda secret: {"command": "x", "args": [f"postgres://me:{secret}@db/app"]},
        lambda secret: {"url": f"https://example.com/{secret}/mcp"},
        lambda secret: {"url": "https://example.com", "headers": {"A": f"Bearer {secret}"}},
    ],
)
@given(secret=st.text(string.ascii_letters + string.digits + "-_.+", min_size=8), noise=st.text())
def test_a_secret_is_masked_wherever_it_was_configured(place, secret, noise):
    mask = Mask(McpServerConfig.model_validate(place(secret)), {})
    assert secret not in mask(f"{noise}{secret}{noise}")


def test_flags_scripts_and_tiny_values_stay_readable():
    config = McpServerConfig(
        command="node", args=("--verbose", "dist/index.js"), env={"DEBUG": "1"}
    )
    mask = Mask(config, {"HTTPS_PROXY": "http://me:pw@proxy:3128"})
    assert mask("dist/index.js:1: bad --verbose, pw") == "dist/index.js:1: bad --verbose, ***"
