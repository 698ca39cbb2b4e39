import json

import pytest

from agentpier.cli.variables import without_secrets


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("http://localhost:1/v1", "http://localhost:1/v1"),
        ("redis://:s3cret@db:6379/0", "redis://********@db:6379/0"),
        ("redis://me:s3@c/r#et@db", "redis://********@db"),
        ("me:s3cret@proxy:3128", "********@proxy:3128"),
        ("unix:///run/db?password=s3cret", "unix:///run/db?********"),
        ("redis://db?password=s3@cret", "redis://********"),
    ],
)
def test_an_address_loses_its_secrets(address, shown):
    assert without_secrets(address) == shown


async def test_config_gives_each_source_and_no_secret(cli):
    cli.env |= {"AP_PORT": "9", "AP_API_KYE": "s3cret", "AP_TEAM": "s3cret", "XAI_API_KEY": ""}
    cli.write(
        ".env", "AP_PORT=1\nGROQ_API_KEY=s3cret\nMINE=s3cret\nAP_VALKEY_URL=redis://:s3cret@db"
    )
    cli.write("agentpier.yaml", {"keys": {"team": {"key": "${AP_TEAM}"}}})
    text, as_json = await cli("config"), await cli("config", "--json")
    assert "s3cret" not in text.out + text.err + as_json.out
    assert "AP_API_KYE is not a setting. Did you mean AP_API_KEY?" in text.err
    listed = json.loads(as_json.out)
    assert listed["unknown"] == {"AP_API_KYE": "AP_API_KEY"}
    rows = {row["name"]: (row["source"], row["value"]) for row in listed["variables"]}
    assert rows["AP_PORT"] == ("environment", "9")
    assert rows["AP_HOST"] == ("default", "127.0.0.1")
    assert rows["GROQ_API_KEY"] == rows["MINE"] == (".env", "********")
    assert rows["XAI_API_KEY"] == ("empty", None)


async def test_a_broken_setup_can_be_listed_and_mended(cli):
    cli.write(".env", "AP_PORT=many\n")
    broken = await cli("config")
    assert (broken.code, "many" in broken.out, "AP_PORT" in broken.err) == (2, True, True)
    assert (await cli("config", "set", "ap_port=9000")).code == 0
    assert (cli.directory / ".env").read_text() == "AP_PORT=9000\n"
    await cli("config", "unset", "AP_PORT")
    assert (cli.directory / ".env").read_text() == ""


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("AP_PROT", "1", "Did you mean AP_PORT?"),
        ("AP_PORT", "70000", "less than or equal to 65535"),
        ("OPENAI_BASE_URL", "localhost:1", "starts with http://"),
        ("AP_MODEL", "a\nAP_HOST=b", "line break"),
    ],
)
async def test_a_bad_value_is_not_saved(cli, name, value, message):
    ended = await cli("config", "set", name, value)
    assert (ended.code, message in ended.err) == (2, True)
    assert not list(cli.directory.iterdir())


async def test_half_a_login_is_saved_with_a_warning(cli):
    cli.env["AP_GATEWAY_BASIC_PASS"] = "other"
    ended = await cli("config", "set", "AP_GATEWAY_BASIC_PASS", input="piped\n")
    assert (cli.directory / ".env").read_text() == "AP_GATEWAY_BASIC_PASS=piped\n"
    assert "needs AP_GATEWAY_BASIC_USER too" in ended.err
    assert "also set in the environment" in ended.err


async def test_a_secret_is_typed_unseen(cli):
    screen = await cli.on_terminal("config", "set", "AP_API_KEY")
    await screen.answer("(hidden)", "s3cret")
    assert (await screen.exit_code(), "s3cret" in screen.text) == (0, False)
    assert (cli.directory / ".env").read_text() == "AP_API_KEY=s3cret\n"
