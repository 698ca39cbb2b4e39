import json
import sys

from aiohttp import web

from benchmarks.ports import free_port
from tests.support.fake_ollama import FakeOllama
from tests.support.gateway import eventually, openai_env
from tests.support.mcp_client import process_state, shell


async def examined(cli):
    ended = await cli("doctor", "--json")
    findings = json.loads(ended.out)["findings"]
    assert all(finding["fix"] for finding in findings if finding["level"] != "ok")
    return ended.code, {f["subject"]: f"{f['level']}: {f['message']} {f['fix']}" for f in findings}


async def test_a_healthy_setup_passes_with_no_model_call_and_no_data_folder(cli, upstream):
    cli.env |= openai_env(upstream)
    ended = await cli("doctor")
    assert ended.code == 0
    assert {line.split()[0] for line in ended.out.splitlines()} == {"ok"}
    assert f"provider openai: {upstream.base_url} offers 1 model." in ended.out
    assert not upstream.requests
    assert not list(cli.directory.iterdir())


async def test_a_mistake_in_the_config_is_a_finding(cli):
    cli.env["AP_PROT"] = "1"
    cli.write("agentpier.yaml", {"profiles": {"a": {"modle": "b"}}})
    code, found = await examined(cli)
    assert code == 1
    assert "did you mean `model`" in found["config"]
    assert "AP_PORT" in found["AP_PROT"]


async def test_providers_and_the_store_are_tried(cli):
    class Refusing(FakeOllama):
        async def list_models(self, request):
            return web.json_response({"error": "no such key: s3cret"}, status=401)

    async with Refusing() as refusing:
        providers = {
            "locked": {"wire": "ollama", "base_url": refusing.url, "api_key": "s3cret"},
            "down": {"base_url": f"http://me:s3cret@127.0.0.1:{free_port()}/v1"},
        }
        cli.write("agentpier.yaml", {"providers": providers})
        cli.env["AP_VALKEY_URL"] = f"redis://:s3cret@127.0.0.1:{free_port()}"
        code, found = await examined(cli)
    assert code == 1
    assert "Put a valid credential in providers.locked.api_key" in found["provider locked"]
    assert found["provider down"].startswith("error: No answer")
    assert found["store"].startswith("error")
    assert "s3cret" not in str(found)


async def test_models_that_ollama_lacks_come_with_the_pull_command(cli):
    async with FakeOllama(models=["qwen3:14b", "tiny:latest"]) as ollama:
        cli.env["OLLAMA_HOST"] = ollama.url
        profiles = {"held": {"model": "tiny"}, "absent": {"model": "big:70b"}}
        cli.write("agentpier.yaml", {"profiles": profiles})
        code, found = await examined(cli)
    assert code == 1
    assert found["model auto"].startswith("ok")
    assert found["model held"].startswith("ok")
    assert (
        "error: Ollama does not hold big:70b. Run `agentpier pull big:70b`" in found["model absent"]
    )
    assert found["tier haiku"].startswith("warning")


async def test_a_retired_default_is_found(cli, upstream):
    providers = {"deepseek": {"base_url": upstream.base_url, "api_key": "made-up"}}
    tiers = {"deepseek": {"sonnet": "deepseek-chat"}}
    cli.write("agentpier.yaml", {"providers": providers, "tiers": tiers})
    code, found = await examined(cli)
    assert (code, "deepseek-chat was retired on" in found["model auto"]) == (1, True)


async def test_mcp_servers_are_started_and_idle_patterns_found(cli):
    cli.env["AP_FALLBACK_TO_MOCK"] = "true"
    servers = {
        "time": {"command": sys.executable, "args": ["-m", "mcp_server_time"]},
        "gone": {"command": "no-such-program"},
    }
    profile = {"tools": ["time.*"], "approve": ["time.convret_*"]}
    cli.write("agentpier.yaml", {"mcp_servers": servers, "profiles": {"p": profile}})
    code, found = await examined(cli)
    assert code == 1
    assert found["toolset time"].startswith("ok: 2 tools")
    assert "no-such-program" in found["toolset gone"]
    assert "time.convert_time" in found["profiles.p.approve"]


async def test_files_that_are_unread_or_exposed_are_only_warnings(cli):
    cli.write("agentpier.yml", "profiles: {}")
    cli.write(".env", "AP_FALLBACK_TO_MOCK=true")
    (cli.directory / ".env").chmod(0o644)
    code, found = await examined(cli)
    assert code == 0
    assert "Rename it to agentpier.yaml" in found["config"]
    assert "chmod 600" in found[".env"]


async def test_ctrl_c_stops_a_server_that_hangs(cli):
    hanging = shell("echo $$ > writing && mv writing pid; exec sleep 100")
    cli.write("agentpier.yaml", {"mcp_servers": {"slow": hanging}})
    screen = await cli.on_terminal("doctor")
    await eventually((cli.directory / "pid").exists, 60)
    screen.press("\x03")
    assert await screen.exit_code() == 130
    assert not process_state(int((cli.directory / "pid").read_text()))


async def test_a_claude_runner_without_a_credential_is_an_error(cli, upstream):
    cli.env |= openai_env(upstream)
    cli.write("agentpier.yaml", {"profiles": {"coder": {"runner": "claude-api"}}})
    code, found = await examined(cli)
    assert (code, "no key and no login" in found["model coder"]) == (1, True)


async def test_a_search_model_that_cannot_be_served_is_a_warning(cli, upstream):
    cli.env |= openai_env(upstream)
    models = {"a": "openai/text-embeding-3-small", "b": "ollama/x", "c": "text-embedding-3-small"}
    profiles = {name: {"tool_search_model": model} for name, model in models.items()}
    cli.write("agentpier.yaml", {"profiles": profiles})
    code, found = await examined(cli)
    assert code == 0 and "profiles.c.tool_search_model" not in found
    assert "does not list text-embeding" in found["profiles.a.tool_search_model"]
    assert "OLLAMA_HOST" in found["profiles.b.tool_search_model"]


async def test_stored_keys_that_nobody_can_manage_are_a_finding(cli, upstream):
    cli.env |= openai_env(upstream) | {"AP_HOST": "0.0.0.0"}
    (cli.directory / ".agentpier").mkdir()
    (cli.directory / ".agentpier" / "has-keys").touch()
    code, found = await examined(cli)
    assert code == 0 and "AP_API_KEY" in found["keys"]
