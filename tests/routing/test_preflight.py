from dataclasses import replace

import pytest
import yaml

from agentpier.config.setup import Sources
from agentpier.providers.configured import configured_providers
from agentpier.routing.preflight import check, declared
from agentpier.routing.route import Snapshot

PROFILES = {
    "writer": {"model": "claude-x"},
    "fast": {"provider": "groq", "model": "any"},
    "named": {"model": "openai/any"},
    "local": {"model": "qwen3:4b"},
    "odd": {"model": "zebra"},
    "plain": {},
}


@pytest.fixture
def checked(tmp_path):
    def checked(config=None, env=None, names=None, **discovered):
        (tmp_path / "agentpier.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        setup = Sources(tmp_path, env or {}).read()
        snapshot = replace(Snapshot(setup, configured_providers(setup)), **discovered)
        return check(snapshot, names or declared(snapshot))

    return checked


def test_with_no_credential_it_names_what_each_model_needs(checked):
    found = checked({"profiles": PROFILES})
    assert found.is_blocked
    assert found.needs == {
        "anthropic": ["writer"], "groq": ["fast"], "openai": ["named"], "ollama": ["local"],
    }  # fmt: skip
    assert (found.needs_any, found.unmatched) == (["auto", "plain"], ["zebra"])


def test_one_credential_is_enough_to_go_on(checked):
    found = checked({"profiles": PROFILES}, {"GROQ_API_KEY": "made-up"})
    assert (found.is_blocked, found.usable) == (False, ["auto", "fast", "plain"])


def test_a_gateway_serves_all_but_a_profile_that_names_its_provider(checked):
    found = checked({"profiles": PROFILES}, {"AP_GATEWAY_BASE_URL": "http://127.0.0.1:1"})
    assert (found.needs, found.unmatched) == ({"groq": ["fast"]}, [])


@pytest.mark.parametrize(
    "situation",
    [
        {"ollama_models": frozenset()},
        {"has_claude_login": True},
        {"env": {"AP_FALLBACK_TO_MOCK": "true"}},
        {"config": {"providers": {"vllm": {"base_url": "http://127.0.0.1:1"}}}},
        {"config": {"profiles": {"own": {"base_url": "http://127.0.0.1:1"}}}},
    ],
)
def test_a_setup_that_needs_no_key_is_not_blocked(checked, situation):
    assert not checked(**situation).is_blocked


def test_an_empty_key_is_no_key(checked):
    assert checked(env={"OPENAI_API_KEY": " "}).is_blocked


def test_another_providers_key_does_not_serve_the_default_model(checked):
    found = checked(env={"GROQ_API_KEY": "made-up", "AP_MODEL": "gpt-4o"})
    assert (found.is_blocked, found.needs) == (True, {"openai": ["auto"]})


def test_a_misspelt_name_is_not_a_missing_credential(checked):
    found = checked(env={"GROQ_API_KEY": "made-up"}, names=["sonet"])
    assert (found.is_blocked, found.unmatched) == (False, ["sonet"])


def test_a_claude_runner_needs_a_key_or_a_login(checked):
    config = {"profiles": {"coder": {"runner": "claude-code"}}}
    assert checked(config).needs == {"anthropic": ["coder"]}
    assert "coder" in checked(config, has_claude_login=True).usable
