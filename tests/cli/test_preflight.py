import pytest

from agentpier.config.environment import Environment
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import openai_env
from tests.support.upstream import KEY, Reply

PROFILES = {"profiles": {"writer": {"model": "claude-x"}, "odd": {"model": "[red]zebra"}}}


async def stderr_of_serve(cli):
    process = await cli.spawn("serve", "--port", "0")
    assert (await process.stdout.readline()).startswith(b"Agentpier is listening on http://")
    process.terminate()
    return (await process.communicate())[1].decode()


async def test_without_a_terminal_serve_warns_once_and_goes_on(cli):
    cli.write("agentpier.yaml", PROFILES)
    err = await stderr_of_serve(cli)
    assert err.count("Missing credentials") == err.count("No provider is set up") == 1
    assert "anthropic is needed for `writer`, but ANTHROPIC_API_KEY is not set" in err
    assert "No family matches `[red]zebra`" in err


async def test_with_some_credentials_each_gap_is_one_line(cli, upstream):
    cli.env |= openai_env(upstream)
    cli.write("agentpier.yaml", PROFILES)
    err = await stderr_of_serve(cli)
    assert "warning: anthropic is needed for `writer`" in err
    assert "Missing credentials" not in err


@pytest.mark.parametrize("variable", ["CI", "AP_NO_PROMPT"])
async def test_a_terminal_gets_no_menu_when_told_so(cli, variable):
    cli.env[variable] = "true"
    screen = await cli.on_terminal("run", "Hi")
    assert await screen.exit_code() == 1
    assert "Missing credentials" in screen.text
    assert "Choose" not in screen.text


async def test_a_key_from_the_menu_is_hidden_saved_and_used_at_once(cli, upstream):
    cli.write(".env", f"# mine\nOPENAI_BASE_URL={upstream.base_url}\n")
    upstream.script(Reply("It works."))
    screen = await cli.on_terminal("run", "-m", "gpt-4o", "Hi")
    await screen.answer("Choose 1 to 5", "2")
    await screen.answer("OPENAI_API_KEY (hidden)", "two words")
    await screen.expect("holds a space")
    await screen.answer("Choose 1 to 5", "2")
    await screen.answer("OPENAI_API_KEY (hidden)", KEY)
    assert await screen.exit_code() == 0
    assert "It works." in screen.text
    assert KEY not in screen.text
    saved = cli.directory / ".env"
    assert saved.read_text().startswith("# mine\n")
    assert (Environment({}, saved)["OPENAI_API_KEY"], saved.stat().st_mode & 0o777) == (KEY, 0o600)


async def test_the_menu_configures_a_gateway_in_place_of_an_old_key(cli):
    cli.write(".env", "AP_GATEWAY_API_KEY=old\n")
    async with FakeOpenAI(key=None) as gateway:
        gateway.script(Reply("Through."))
        screen = await cli.on_terminal("run", "-m", "gpt-4o", "Hi")
        await screen.answer("Choose 1 to 5", "3")
        await screen.answer("Base URL", gateway.base_url)
        await screen.answer("Auth", "Basic")
        await screen.answer("User", "me")
        await screen.answer("Password (hidden)", "a #b")
        await screen.answer("Model prefix", "auto")
        assert await screen.exit_code() == 0
    assert gateway.last["model"] == "openai/gpt-4o"
    assert gateway.headers[0]["authorization"] == "Basic bWU6YSAjYg=="


@pytest.mark.parametrize(("keys", "code"), [("5\n", 1), ("\x03", 130), ("\x04", 130)])
async def test_leaving_the_menu_leaves_nothing_behind(cli, keys, code):
    screen = await cli.on_terminal("serve", "--port", "0")
    await screen.expect("Choose 1 to 5")
    screen.press(keys)
    assert await screen.exit_code() == code
    assert not list(cli.directory.iterdir())


async def test_continuing_without_a_login_says_so_and_serves(cli):
    screen = await cli.on_terminal("serve", "--port", "0")
    await screen.answer("Choose 1 to 5", "4")
    await screen.expect("No Claude login")
    await screen.expect("Agentpier is listening")


async def test_a_bad_gateway_address_is_refused_before_its_key_is_asked_for(cli):
    screen = await cli.on_terminal("run", "Hi")
    await screen.answer("Choose 1 to 5", "3")
    await screen.answer("Base URL", "localhost:4000")
    await screen.expect("starts with http://")
    assert "Auth" not in screen.text
