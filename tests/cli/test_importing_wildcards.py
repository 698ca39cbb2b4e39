"""`import` carries over as much of a LiteLLM wildcard as providers and profiles can say."""

# ruff: noqa: F811

import pytest

from agentpier.core.errors import ModelNotFound
from agentpier.providers import catalogue
from tests.cli.test_importing import imported, model, run  # noqa: F401

BOX = {"api_base": "http://box/v1", "api_key": "b"}


def test_a_pattern_for_an_own_server_keeps_its_provider_and_the_names_in_use(imported):
    models = [
        model("ft-*", "openai/tuned-*", temperature=0.2, **BOX),
        model("main", "openai/gpt-4o", api_key="o"),
    ]
    settings = {"model_group_alias": {"law": "ft-law"}, "fallbacks": [{"main": ["ft-spare"]}]}
    moved = imported({"model_list": models, "router_settings": settings})
    assert moved.reaches("box/tuned-any") == [("http://box/v1", "b", "tuned-any")]
    assert moved.models("law") == ["tuned-law"]
    assert moved.config.profiles["law"].params == {"temperature": 0.2}
    assert moved.models("main") == ["gpt-4o", "tuned-spare"]
    assert "model_list[ft-*]" in moved.report and "cannot be a pattern" in moved.report


def test_a_vendors_names_go_where_the_pattern_sent_them(imported):
    first, *others = [name for name in catalogue.live_models("anthropic") if "haiku" not in name]
    models = [
        model("claude-*", "openai/big", **BOX),
        model("claude-haiku-*", "openai/small", **BOX),
        model(first, "openai/own", **BOX),
    ]
    moved = imported({"model_list": models}, ANTHROPIC_API_KEY="a")
    assert moved.models(first) == ["own"]
    assert {moved.reaches(name)[0] for name in others} == {("http://box/v1", "b", "big")}
    assert moved.models("claude-haiku-4-5") == ["small"]


@pytest.mark.parametrize("pattern", ["*", "*-fast"])
def test_the_catalogues_models_of_its_provider_get_profiles(imported, pattern):
    moved = imported({"model_list": [model(pattern, "groq/*", api_key=key) for key in "gh"]})
    names = catalogue.live_models("groq")
    assert names and "model_list[*" in moved.report
    for name in names:
        reached = moved.reaches(pattern.replace("*", name))
        assert [each[1:] for each in reached] == [("g", name), ("h", name)]


def test_a_name_that_is_found_bare_needs_no_profile(imported):
    moved = imported({"model_list": [model("*", "anthropic/*", api_key="a")]})
    assert not moved.config.profiles and moved.reaches("claude-9")[0][1] == "a"


def test_two_patterns_of_one_vendor_keep_their_own_keys(imported):
    models = [
        model("gpt-4o*", "openai/gpt-4o*", api_key="one"),
        model("gpt-5*", "openai/gpt-5*", api_key="two"),
    ]
    moved = imported({"model_list": models})
    newer = next(name for name in catalogue.live_models("openai") if name.startswith("gpt-5"))
    assert [moved.reaches(name)[0][1] for name in ("gpt-4o", newer)] == ["one", "two"]


def test_what_cannot_be_carried_over_is_listed_with_its_reason(imported, monkeypatch):
    monkeypatch.setattr("agentpier.cli.importing.litellm_config._MAX_SPELT_OUT", 1)
    models = [model("a-*-*", "openai/*", **BOX), model("my-*", "groq/*", api_key="g")]
    moved = imported({"model_list": models})
    assert "number of `*`" in moved.report and "none got a profile" in moved.report
    with pytest.raises(ModelNotFound):
        moved.reaches("my-" + catalogue.live_models("groq")[0])
