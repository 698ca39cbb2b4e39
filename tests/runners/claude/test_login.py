import json

import pytest

from agentpier.runners.claude.login import has_login
from tests.support.upstream import KEY, Reply

TOKEN = "sk-ant-oat01-made-up-0123456789"
LOGIN = {
    "accessToken": TOKEN,
    "refreshToken": "made-up",
    "expiresAt": 4_000_000_000_000,
    "scopes": ["user:inference"],
    "subscriptionType": "max",
}
LOGGED_IN = {".claude/.credentials.json": json.dumps({"claudeAiOauth": LOGIN})}
NO_KEY = {"ANTHROPIC_API_KEY": "", "AP_DISCOVER_CLAUDE_LOGIN": "true"}
WITH_TOKEN = NO_KEY | {"CLAUDE_CODE_OAUTH_TOKEN": TOKEN}


async def test_the_probe_tells_whether_a_home_has_a_login(tmp_path):
    assert not await has_login({"HOME": str(tmp_path)})
    for name, text in LOGGED_IN.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert await has_login({"HOME": str(tmp_path)})


@pytest.mark.parametrize("way", [{"env": WITH_TOKEN}, {"env": NO_KEY, "files": LOGGED_IN}])
async def test_a_login_is_the_ladders_rung_and_serves_profiles(serve, claude, way):
    claude.token, claude.default = TOKEN, Reply("ok")
    gateway = await serve(**way)
    for model, source in [("auto", "claude-cli"), ("c", "explicit-runner")]:
        response = await gateway.post(model)
        assert response.json()["choices"][0]["message"]["content"] == "ok"
        assert response.headers["x-agentpier-runner-source"] == source


async def test_a_key_is_preferred_to_a_login(serve, claude):
    gateway = await serve(env={"CLAUDE_CODE_OAUTH_TOKEN": TOKEN}, files=LOGGED_IN)
    claude.default = Reply("ok")
    assert (await gateway.post()).headers["x-agentpier-runner-source"] == "env-anthropic"
    await gateway.chat("c")
    assert claude.headers[-1]["x-api-key"] == KEY and TOKEN not in str(claude.headers)


@pytest.mark.parametrize(
    "shared",
    [
        {"env": WITH_TOKEN, "config": {"keys": {"team": {"key": "team-key-0123456789"}}}},
        {"env": WITH_TOKEN | {"AP_HOST": "0.0.0.0"}},
    ],
)
async def test_a_login_is_not_lent_to_others_even_by_a_profile(serve, claude, shared):
    gateway = await serve(files=LOGGED_IN, **shared)
    response = await gateway.post("c", headers={"authorization": "Bearer team-key-0123456789"})
    assert (response.status_code, claude.requests) == (503, [])
    assert "ANTHROPIC_API_KEY" in response.text and "without `keys:`" in response.text


async def test_a_refused_token_is_named_and_not_shown(serve, claude):
    claude.token = "another"
    response = await (await serve(env=WITH_TOKEN)).post("c")
    assert response.status_code == 502 and "CLAUDE_CODE_OAUTH_TOKEN" in response.text
    assert TOKEN not in response.text


async def test_a_profiles_own_address_and_key_are_used(serve, claude):
    env = {"ANTHROPIC_API_KEY": "", "ANTHROPIC_BASE_URL": ""}
    gateway = await serve(env=env, base_url=claude.url, api_key=KEY)
    claude.script(Reply("ok"))
    assert (await gateway.chat("c")).choices[0].message.content == "ok"
    assert "agentpier-" in claude.headers[-1]["via"]
