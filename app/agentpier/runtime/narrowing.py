"""Compares what two setups allow, and makes the one that allows only what both do."""

import glob
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TypeVar

from agentpier.config.profile import DenyRule, Profile, ToolRule
from agentpier.config.schema import Config, KeyConfig
from agentpier.config.settings import Settings
from agentpier.config.setup import Setup
from agentpier.runtime.keys import digest
from agentpier.tools.claude import CLAUDE_CODE
from agentpier.tools.rules import named_toolsets
from agentpier.tools.tool_list import in_full

Number = TypeVar("Number", int, float)
_PERIODS = ("day", "week", "month", "total")


def narrowed(old: Setup, new: Setup, *, is_open: bool) -> Setup:
    """`old`, less all that `new` takes away. It equals `old` if that is nothing."""
    keys = {
        name: _key(key, other)
        for name, key in old.config.keys.items()
        if (other := new.config.keys.get(name)) and _secret(key) == _secret(other)
    }
    gone = _toolsets(old.config) - _toolsets(new.config)
    profiles = {
        name: _profile(profile, new.config.profiles[name], sorted(gone))
        for name, profile in old.config.profiles.items()
        if name in new.config.profiles
    }
    config = old.config.model_copy(update={"keys": keys, "profiles": profiles})
    return replace(old, config=config, settings=_settings(old.settings, new.settings, is_open))


def differ_in_access(one: Setup, other: Setup) -> bool:
    return _access(one) != _access(other)


def loosens(old: Setup, new: Setup, *, is_open: bool) -> bool:
    """Whether `new` may allow something that `old` does not."""
    before, after = old.config, new.config
    # A new profile without tools is only another name for a model.
    plain = {
        name: profile
        for name, profile in after.profiles.items()
        if not profile.tools and (profile.runner or new.settings.runner) != CLAUDE_CODE
    }
    old = replace(old, config=before.model_copy(update={"profiles": plain | before.profiles}))
    return (
        differ_in_access(narrowed(new, old, is_open=is_open), new)
        or not {*before.python_gates} <= {*after.python_gates}
        or any(after.prices.get(model) != price for model, price in before.prices.items())
        or any(before.mcp_servers.get(n, s) != s for n, s in after.mcp_servers.items())
        or after.workspace not in (None, before.workspace)
        or after.all_webhooks != before.all_webhooks
    )


def with_keys_of(old: Setup, new: Setup) -> Setup:
    """For a server that was open, where even a key that is cut short takes access away."""
    keys = {name: key for name, key in new.config.keys.items() if _secret(key)}
    return _with_keys(old, keys, new.settings.api_key)


def rotated(old: Setup, new: Setup, is_whole: Callable[[str], bool]) -> Setup:
    """`old`, with each new secret that is known to be whole, so that a rotation leaves no gap."""
    keys = dict(old.config.keys)
    for name, key in keys.items():
        other = new.config.keys.get(name)
        if other and (secret := other.key or other.sha256) and is_whole(secret):
            keys[name] = key.model_copy(update={"key": other.key, "sha256": other.sha256})
    admin = old.settings.api_key
    if admin and new.settings.api_key and is_whole(new.settings.api_key):
        admin = new.settings.api_key
    return _with_keys(old, keys, admin)


def _with_keys(setup: Setup, keys: dict[str, KeyConfig], admin: str | None) -> Setup:
    config = setup.config.model_copy(update={"keys": keys})
    settings = setup.settings.model_copy(update={"api_key": admin})
    return replace(setup, config=config, settings=settings)


def _access(setup: Setup) -> object:
    return dict(setup.settings), setup.config.keys, setup.config.profiles


def _secret(key: KeyConfig) -> str | None:
    return digest(key.key) if key.key else key.sha256


def _key(old: KeyConfig, new: KeyConfig) -> KeyConfig:
    periods = [key.budget_period for key in (old, new) if key.budget_usd is not None]
    changes = {
        "models": _common(old.models, new.models),
        "rpm": _lower(old.rpm, new.rpm),
        "tpm": _lower(old.tpm, new.tpm),
        "max_concurrent": _lower(old.max_concurrent, new.max_concurrent),
        "budget_usd": _lower(old.budget_usd, new.budget_usd),
        "budget_period": max(periods, key=_PERIODS.index, default=old.budget_period),
        "approves": _common(old.approves, new.approves),
        "can_approve": old.can_approve and new.can_approve,
        "expires_at": _lower(old.expires_at, new.expires_at),
        "can_scrape": old.can_scrape and new.can_scrape,
    }
    return old.model_copy(update=changes)


def _profile(old: Profile, new: Profile, gone: Sequence[str]) -> Profile:
    tools = _common(old.tools, new.tools, in_full)
    lost = [DenyRule(tool=f"{glob.escape(name)}.*") for name in named_toolsets(gone, tools)]
    rates = {
        pattern: min(n, old.rate_limits.get(pattern, n)) for pattern, n in new.rate_limits.items()
    }
    changes = {
        "tools": tools,
        "deny": (*old.deny, *(rule for rule in (*new.deny, *lost) if rule not in old.deny)),
        "approve": (
            *old.approve,
            *(rule for rule in new.approve if not _is_held(rule, old.approve)),
        ),
        "rate_limits": old.rate_limits | rates,
        "show_tools": old.show_tools and new.show_tools,
        "client_tools": old.client_tools and new.client_tools,
        "max_turns": min(old.max_turns, new.max_turns),
        "token_budget": _lower(old.token_budget, new.token_budget),
    }
    return old.model_copy(update=changes)


def _is_held(rule: ToolRule, others: Sequence[ToolRule]) -> bool:
    by_name = [other.tool for other in others if other == ToolRule(tool=other.tool)]
    return rule in others or _is_covered(rule.tool, by_name, in_full)


def _settings(old: Settings, new: Settings, is_open: bool) -> Settings:
    # With keys, naming no host allows them all. Loopback is always allowed.
    unnamed = [] if is_open else ["*"]
    hosts = old.allowed_hosts or unnamed
    common = [*_common(hosts, new.allowed_hosts or unnamed)]
    changes = {
        "api_key": old.api_key if old.api_key == new.api_key else None,
        "allow_anonymous": old.allow_anonymous and new.allow_anonymous,
        "allowed_hosts": old.allowed_hosts if common == hosts else common or ["localhost"],
        "cors_origins": [origin for origin in old.cors_origins if origin in new.cors_origins],
    }
    return old.model_copy(update=changes)


def _toolsets(config: Config) -> set[str]:
    names = {name for name, server in config.mcp_servers.items() if not server.disabled}
    names |= {path.stem for path in config.python_tools}
    return names | {
        n for n, is_on in (("files", config.workspace), ("skills", config.skills)) if is_on
    }


def _lower(old: Number | None, new: Number | None) -> Number | None:
    return min((limit for limit in (old, new) if limit is not None), default=None)


def _common(
    old: Sequence[str], new: Sequence[str], spelt: Callable[[str], str] = str
) -> tuple[str, ...]:
    """Patterns for what both lists match. Two that overlap only in part are both left out."""
    kept = [pattern for pattern in old if _is_covered(pattern, new, spelt)]
    within = [pattern for pattern in new if _is_covered(pattern, old, spelt)]
    return (*kept, *(pattern for pattern in within if not _is_covered(pattern, kept, spelt)))


def _is_covered(pattern: str, others: Sequence[str], spelt: Callable[[str], str]) -> bool:
    return pattern in others or any(_covers(spelt(other), spelt(pattern)) for other in others)


def _covers(wide: str, narrow: str) -> bool:
    # A wildcard can be matched as if it were text only by a `*`.
    is_name = {*"*?["}.isdisjoint(narrow)
    has_only_stars = {*"?["}.isdisjoint(wide) and "[" not in narrow
    return wide in (narrow, "*") or ((is_name or has_only_stars) and fnmatchcase(narrow, wide))
