import difflib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.config.environment import Environment
from agentpier.config.schema import Config
from agentpier.config.settings import Settings
from agentpier.config.setup import Setup
from agentpier.core.errors import (
    AgentpierError,
    ConfigError,
    ModelNotFound,
    NoProviders,
    ProviderNotConfigured,
)
from agentpier.providers import catalogue
from agentpier.providers.configured import configured_providers
from agentpier.providers.vendors import VENDORS
from agentpier.routing.resolver import resolve
from agentpier.routing.route import Snapshot
from agentpier.runners.mock import MockRunner

RUNGS = [
    ("AP_RUNNER", "mock", "explicit-runner"),
    ("AP_GATEWAY_BASE_URL", "http://127.0.0.1:1/v1", "gateway"),
    ("AP_PROVIDER", "xai", "explicit-provider"),
    ("ANTHROPIC_API_KEY", "k", "env-anthropic"),
    ("OPENAI_API_KEY", "k", "env-openai"),
    ("GOOGLE_GENERATIVE_AI_API_KEY", "k", "env-google"),
    ("GOOGLE_API_KEY", "k", "env-google"),
    ("GEMINI_API_KEY", "k", "env-google"),
    ("GROQ_API_KEY", "k", "env-groq"),
    ("MISTRAL_API_KEY", "k", "env-mistral"),
    ("XAI_API_KEY", "k", "env-xai"),
    ("DEEPSEEK_API_KEY", "k", "env-deepseek"),
    ("OPENROUTER_API_KEY", "k", "env-openrouter"),
    ("OLLAMA_HOST", "127.0.0.1:1", "env-ollama"),
    ("AP_FALLBACK_TO_MOCK", "true", "mock-fallback"),
]
ALL_KEYS = {name: value for name, value, source in RUNGS if source.startswith("env-")}
GATEWAY = {"AP_GATEWAY_BASE_URL": "http://127.0.0.1:1/v1"}


def snapshot(env=(), config=None, **found):
    environment = Environment(dict(env))
    setup = Setup(environment, Settings.read(environment), Config.model_validate(config), Path())
    return Snapshot(setup, configured_providers(setup), **found)


def where(name, *args, **found):
    route = resolve(name, snapshot(*args, **found))
    return route.targets[0].provider, route.targets[0].model, route.source, route.route


@pytest.mark.parametrize("top", range(len(RUNGS)))
def test_the_highest_rung_wins(top):
    route = resolve("auto", snapshot({name: value for name, value, _ in RUNGS[top:]}))
    assert (route.source, route.route) == (RUNGS[top][2], "default")


def test_what_is_discovered_comes_after_keys_and_before_the_mock():
    mock = {"AP_FALLBACK_TO_MOCK": "1"}
    both = {"ollama_models": frozenset(), "has_claude_login": True}
    assert where("auto", {"XAI_API_KEY": "k"}, **both)[2] == "env-xai"
    assert where("auto", mock, **both)[:3] == ("ollama", "qwen3:14b", "env-ollama")
    login = resolve("auto", snapshot(mock, has_claude_login=True))
    assert (login.runner, login.source) == ("claude-api", "claude-cli")


def test_a_model_object_beats_a_gateway():
    assert where("auto", GATEWAY, model=MockRunner(model="mine"))[:3] == (
        "custom",
        "mine",
        "explicit-model",
    )


def test_with_nothing_the_error_lists_every_fix_and_notes_empty_variables():
    with pytest.raises(NoProviders) as raised:
        resolve("auto", snapshot({"OPENAI_API_KEY": " "}))
    for fix in ("GROQ_API_KEY", "OLLAMA_HOST", "AP_GATEWAY_BASE_URL", "--demo", "Claude Code"):
        assert fix in raised.value.message
    assert "OPENAI_API_KEY is empty" in raised.value.message


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({"ANTHROPIC_API_KEY": "sk one", "OPENAI_API_KEY": "k"}, "ANTHROPIC_API_KEY"),
        ({"AP_PROVIDER": "groq", "OPENAI_API_KEY": "k"}, "GROQ_API_KEY"),
        ({"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": "nowhere"}, "OPENAI_BASE_URL"),
        (GATEWAY | {"AP_GATEWAY_BASIC_USER": "u"}, "AP_GATEWAY_BASIC_PASS"),
        (GATEWAY | {"AP_GATEWAY_API_KEY": "k", "AP_GATEWAY_BASIC_PASS": "p"}, "Keep one kind"),
    ],
)
def test_an_unusable_credential_is_an_error_not_a_step_down(env, named):
    with pytest.raises(ConfigError, match=named):
        resolve("auto", snapshot(env))


@pytest.mark.parametrize(
    ("name", "provider"),
    [
        ("Claude-Next", "anthropic"),
        ("gpt-4o", "openai"),
        ("chatgpt-4o-latest", "openai"),
        ("o3-mini", "openai"),
        ("text-embedding-3-small", "openai"),
        ("ft:gpt-4o:org::1", "openai"),
        ("gemini-9", "google"),
        ("grok-9", "xai"),
        ("deepseek-flash", "deepseek"),
        ("devstral-small", "mistral"),
        ("deepseek-r1:14b", "ollama"),
        ("gpt-oss:20b", "ollama"),
        ("hf.co/someone/model:Q4", "ollama"),
        ("mistral", "ollama"),
    ],
)
def test_a_family_picks_the_provider(name, provider):
    found = where(name, ALL_KEYS, ollama_models=frozenset({"mistral:latest"}))
    assert found == (provider, name, f"env-{provider}", "family")


def test_a_provider_prefix_is_explicit():
    assert where("groq/openai/gpt-oss-20b", ALL_KEYS) == (
        *("groq", "openai/gpt-oss-20b", "explicit-provider", "family"),
    )
    config = {"providers": {"vllm": {"base_url": "http://127.0.0.1:1/v1"}}}
    assert where("vllm/org/model", {}, config)[:2] == ("vllm", "org/model")


def test_until_ollama_has_answered_a_pattern_takes_only_catalogued_names():
    assert where("GPT-4o", ALL_KEYS)[:2] == ("openai", "gpt-4o")
    with pytest.raises(ModelNotFound, match="Ollama has not answered"):
        where("mistral-nemo-local", ALL_KEYS)


def test_a_family_without_its_key_names_the_variable_and_never_falls_to_the_mock():
    with pytest.raises(ProviderNotConfigured, match="XAI_API_KEY is not set"):
        where("grok-4.7", {"OPENAI_API_KEY": "k", "AP_FALLBACK_TO_MOCK": "1"})
    assert where("claude-x", {"OPENAI_API_KEY": "k"}, has_claude_login=True)[2] == "claude-cli"


def test_an_unknown_model_gets_near_matches():
    with pytest.raises(ModelNotFound, match="Did you mean `helper`"):
        where("helpr", {"OPENAI_API_KEY": "k"}, {"profiles": {"helper": {}}})


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("gemini/gemini-3.5-flash", "Did you mean `google/gemini-3.5-flash`?"),
        ("whisper-large-v3", "Did you mean `groq/whisper-large-v3`?"),
        ("azure/gpt-4o", "add `azure` under `providers:`"),
        ("cohere/command-mine", "add `cohere` under `providers:`"),
        ("llama3.2", "run `ollama pull llama3.2`"),
        ("deepseek-ai/DeepSeek-R1", "`provider/model`"),
        ("mistralai/my-own-tuning", "`provider/model`"),
    ],
)
def test_another_hosts_name_goes_to_no_vendor_and_is_told_the_way(name, advice):
    with pytest.raises(ModelNotFound) as raised:
        where(name, ALL_KEYS, ollama_models=frozenset())
    assert advice in raised.value.message


def test_a_wrong_name_that_is_sent_again_is_not_matched_again(monkeypatch):
    searched, known = [], snapshot(ALL_KEYS)
    monkeypatch.setattr(difflib, "get_close_matches", lambda name, *_: searched.append(name) or [])
    for _ in range(3):
        with pytest.raises(ModelNotFound):
            resolve("sent-again", known)
    assert searched == ["sent-again"]


@pytest.mark.parametrize(
    ("prefix", "name", "sent"),
    [
        ("", "anything", "anything"),
        ("team-", "gpt-4o", "team-gpt-4o"),
        ("team-", "team-gpt-4o", "team-gpt-4o"),
        ("team-", "openai/gpt-4o", "openai/gpt-4o"),
        ("auto", "gemini-9", "google/gemini-9"),
        ("auto", "unheard-of", "unheard-of"),
        ("auto", "haiku", "anthropic/claude-haiku-5-5"),
    ],
)
def test_a_gateway_takes_every_id(prefix, name, sent):
    env = ALL_KEYS | GATEWAY | {"AP_GATEWAY_MODEL_PREFIX": prefix}
    assert where(name, env)[:3] == ("gateway", sent, "gateway")


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ({"provider": "ollama", "model": "haiku"}, ("ollama", "qwen3:4b", "explicit-provider")),
        ({"model": "gpt-4o"}, ("gateway", "gpt-4o", "gateway")),
        ({"base_url": "http://127.0.0.1:2", "model": "m"}, ("profiles.p", "m", "explicit-model")),
        ({"runner": "mock", "model": "m"}, ("mock", "m", "explicit-runner")),
        ({"runner": "claude-code"}, ("anthropic", "claude-sonnet-5-5", "explicit-runner")),
    ],
)
def test_a_profile_wins_even_over_a_gateway(profile, expected):
    assert where("p", ALL_KEYS | GATEWAY, {"profiles": {"p": profile}}) == (*expected, "profile")


def test_a_profiles_own_address_gets_no_vendors_key():
    config = {"profiles": {"openai": {"base_url": "http://127.0.0.1:2", "model": "gpt-4o"}}}
    assert snapshot(ALL_KEYS, config).providers["profiles.openai"].endpoints[0].api_key is None


def test_fallbacks_resolve_by_themselves_and_one_without_a_key_is_skipped_visibly():
    profile = {"provider": "groq", "fallbacks": ["openai/gpt-oss-20b", "gpt-4o", "grok-4.7"]}
    route = resolve(
        "p", snapshot({"GROQ_API_KEY": "k", "OPENAI_API_KEY": "k"}, {"profiles": {"p": profile}})
    )
    assert [(t.provider, t.model) for t in route.targets[1:]] == [
        ("groq", "openai/gpt-oss-20b"),
        ("openai", "gpt-4o"),
    ]
    assert "`grok-4.7` is skipped" in route.reason


def test_the_provider_follows_the_default_model():
    assert where("auto", ALL_KEYS | {"AP_MODEL": "grok-4.7"})[::2] == ("xai", "env-xai")
    assert where("auto", ALL_KEYS | {"AP_TIER": "Haiku"})[1] == "claude-haiku-5-5"
    assert where("auto", {"OLLAMA_HOST": "::1", "OLLAMA_MODEL": "mine:1b"})[1] == "mine:1b"
    assert where("auto", ALL_KEYS | {"AP_PROVIDER": "groq", "AP_MODEL": "llama"})[:2] == (
        "groq",
        "llama",
    )
    assert where("opus", ALL_KEYS, {"tiers": {"anthropic": {"opus": "mine"}}})[1] == "mine"
    looped = {"AP_MODEL": "p", "OPENAI_API_KEY": "k"}, {"profiles": {"p": {"model": "auto"}}}
    assert where("auto", *looped) == ("openai", "gpt-6.2-sol", "env-openai", "default")


@pytest.mark.parametrize("vendor", [v for v in VENDORS.values() if v.catalogue])
def test_every_hosted_tier_is_in_the_catalogue_with_no_retirement_date(vendor):
    for model in vendor.tiers:
        assert "deprecation_date" not in catalogue.listed(vendor.catalogue, model)


@given(
    st.text(max_size=40)
    | st.from_regex(r"(gpt-|openai/|p|auto)?[a-z:/]{0,6}(:no-tools)?", fullmatch=True)
)
def test_any_name_gives_a_route_or_a_clear_error(name):
    known = snapshot(ALL_KEYS, {"profiles": {"p": {}}}, ollama_models=frozenset())
    try:
        route = resolve(name, known)
    except AgentpierError as error:
        assert error.code == "model_not_found"
    else:
        assert route.targets[0].provider in known.providers
