"""`doctor`: checks a setup from end to end, without calling a model or storing anything."""

import asyncio
import logging
import os
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import asdict, dataclass, replace
from typing import Literal

import msgspec
import typer

from agentpier.cli import terminal
from agentpier.cli.offline import inputs_of, look_for_login
from agentpier.cli.variables import misspelt, without_secrets
from agentpier.config.file import DEFAULT_PATHS
from agentpier.config.setup import Setup, Sources
from agentpier.core.errors import AgentpierError, ConfigError, NoProviders, UpstreamAuthError
from agentpier.core.request import Tool
from agentpier.providers.provider import Provider
from agentpier.providers.spec import Endpoint, ProviderSpec
from agentpier.providers.transport import Transport
from agentpier.providers.vendors import TIERS
from agentpier.routing.model_check import mismatch
from agentpier.routing.preflight import absent_provider, check, declared
from agentpier.routing.resolver import AUTO, resolve
from agentpier.routing.route import Snapshot
from agentpier.runtime.key_store import has_stored_keys
from agentpier.runtime.loading import LoadedSetup, load_setup
from agentpier.state.stores import open_state
from agentpier.tools.mcp.pool import McpPool
from agentpier.tools.python import BrokenToolset
from agentpier.tools.rules import idle_rules

Level = Literal["ok", "warning", "error"]

_PROVIDER_SECONDS = 10
_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    message: str
    fix: str | None = None


def examine(sources: Sources, *, as_json: bool) -> bool:
    """Whether there was no error."""
    logging.disable()  # What a connection would log becomes a finding.
    findings = list(_all_findings(sources))
    is_healthy = all(finding.level != "error" for finding in findings)
    if as_json:
        terminal.show_json({"ok": is_healthy, "findings": [asdict(f) for f in findings]})
        return is_healthy
    for finding in findings:
        typer.secho(f"{finding.level:8}", fg=_COLOURS[finding.level], nl=False)
        text = f"{finding.subject}: {finding.message}"
        text += f"\nfix: {finding.fix}" if finding.fix else ""
        terminal.show(text.replace("\n", "\n" + " " * 8))
    return is_healthy


def _all_findings(sources: Sources) -> Iterator[Finding]:
    try:
        for name, nearest in misspelt(sources).items():
            yield Finding("warning", name, "This is not a setting.", f"Rename it to {nearest}.")
        settings = sources.read().settings
        inputs = replace(inputs_of(sources), listening=(settings.host, settings.port))
        loaded = load_setup(inputs, lambda _: None)
    except ConfigError as error:
        yield Finding("error", "config", error.message, "Correct that, and run this again.")
        return
    setup = loaded.snapshot.setup
    yield Finding("ok", "config", str(setup.config_path or "No file, and none is needed."))
    for path in () if setup.config_path else DEFAULT_PATHS:
        if (stray := setup.directory / path.with_suffix(".yml")).is_file():
            yield Finding("warning", "config", f"{stray} is not read.", f"Rename it to {path}.")
    if has_stored_keys(setup.data_dir) and not setup.settings.api_key:
        problem = "There are stored keys, and no admin key with which to change or revoke them."
        yield Finding("warning", "keys", problem, "Run `agentpier config set AP_API_KEY`.")
    dotenv = setup.directory / ".env"
    if dotenv.is_file() and dotenv.stat().st_mode & 0o077:
        yield Finding("warning", ".env", "Other users can read it.", f"Run `chmod 600 {dotenv}`.")

    async def from_outside() -> tuple[list[Finding], ...]:
        return await asyncio.gather(_store(setup), _models(loaded.snapshot), _tools(loaded))

    for findings in asyncio.run(from_outside()):
        yield from findings


async def _store(setup: Setup) -> list[Finding]:
    if url := setup.settings.valkey_url:
        try:
            state = await open_state(setup, carry_over=False)
            problem = state.problem
            await state.aclose()
        except ConfigError as error:
            problem = error.message
        place, fix = without_secrets(url), "Start Valkey, or correct AP_VALKEY_URL."
    else:
        place, fix = str(setup.data_dir), "Set AP_DATA_DIR to a folder that you can write to."
        nearest = next(path for path in (setup.data_dir, *setup.data_dir.parents) if path.exists())
        is_usable = nearest.is_dir() and os.access(nearest, os.W_OK)
        problem = None if is_usable else f"{nearest} is not a writable folder."
    return [Finding("error", "store", problem, fix) if problem else Finding("ok", "store", place)]


async def _models(snapshot: Snapshot) -> list[Finding]:
    transport = Transport()
    places = [(key, spec, e) for key, spec in snapshot.providers.items() for e in spec.endpoints]
    try:
        answers = await asyncio.gather(*(_ask(spec, e, transport) for _, spec, e in places))
    finally:
        await transport.aclose()
    findings: list[Finding] = []
    offered: dict[str, list[str]] = {}
    for (key, _, _), (finding, names) in zip(places, answers, strict=True):
        if names is not None:
            offered.setdefault(key, []).extend(name.lower() for name in names)
        elif snapshot.is_undiscovered(key):
            continue  # Nobody said that there is one.
        findings.append(finding)
    if "ollama" in offered:
        snapshot = snapshot.with_ollama(frozenset(offered["ollama"]))
    snapshot = await look_for_login(snapshot, declared(snapshot))
    for name in declared(snapshot):
        findings += _route(name, snapshot, offered)
    return [*findings, *_search_models(snapshot, offered), *_tiers(snapshot, offered)]


async def _ask(
    spec: ProviderSpec, endpoint: Endpoint, transport: Transport
) -> tuple[Finding, list[str] | None]:
    subject = f"provider {spec.name}"
    address = without_secrets(endpoint.base_url) or spec.wire
    provider = Provider(msgspec.structs.replace(spec, endpoints=(endpoint,)), transport)
    fix = f"Check {endpoint.url_origin or 'the network'}, and that {address} is up."
    try:
        names = await asyncio.wait_for(provider.list_models(), _PROVIDER_SECONDS)
    except TimeoutError:
        return Finding("error", subject, f"No answer in {_PROVIDER_SECONDS} s.", fix), None
    except AgentpierError as error:
        if isinstance(error, UpstreamAuthError):
            fix = f"Put a valid credential in {endpoint.key_origin}."
        # Some servers that chat perfectly well have no list of models.
        level: Level = "warning" if error.status in (404, 405) else "error"
        return Finding(level, subject, error.message.removeprefix(f"{spec.name}: "), fix), None
    if names is None:
        fix = f"Try it with `agentpier run -m {spec.name}/MODEL Hello`."
        return Finding("warning", subject, "It lists no models, so it is untested.", fix), None
    return Finding("ok", subject, f"{address} offers {_count(names, 'model')}."), names


def _route(name: str, snapshot: Snapshot, offered: Mapping[str, list[str]]) -> list[Finding]:
    subject = f"model {name}"
    try:
        route = resolve(name, snapshot)
    except AgentpierError as error:
        # A gateway can do without a default, so long as it has something else to serve.
        is_spare = name == AUTO and not check(snapshot, declared(snapshot)).is_blocked
        level: Level = "warning" if is_spare and isinstance(error, NoProviders) else "error"
        fix = "Set a provider's key with `agentpier config set NAME`, or name another model."
        is_repeat = isinstance(error, NoProviders) and name != AUTO
        return [Finding(level, subject, "It has no provider." if is_repeat else error.message, fix)]
    if absent_provider(route, snapshot) == "anthropic":
        fix = "Run `agentpier config set ANTHROPIC_API_KEY`, or log in with `claude`."
        return [Finding("error", subject, f"{route.runner} has no key and no login.", fix)]
    where = f"profiles.{route.profile}" if route.profile else "AP_MODEL"
    findings = [
        Finding(fault[0] if route.deployments == (target,) else "warning", subject, *fault[1:])
        for target in route.targets
        if (fault := mismatch(target, where, snapshot, offered))
    ]
    for key in route.skips:
        fix = f"Set up that model's provider, or take it out of {where}.{key}."
        findings.append(Finding("warning", subject, f"{route.reason}.", fix))
    served = ", ".join(f"{target.model} at {target.provider}" for target in route.deployments)
    return findings or [Finding("ok", subject, f"{served}.")]


def _search_models(snapshot: Snapshot, offered: Mapping[str, list[str]]) -> Iterator[Finding]:
    """Without its model a search still goes by words, so a fault is only a warning."""
    for name, profile in snapshot.setup.config.profiles.items():
        if not profile.tool_search_model:
            continue
        where = f"profiles.{name}.tool_search_model"
        try:
            targets = resolve(profile.tool_search_model, snapshot).deployments
        except AgentpierError as error:
            yield Finding("warning", where, error.message, "Correct that, or name another model.")
            continue
        faults = (mismatch(target, where, snapshot, offered) for target in targets)
        yield from (Finding("warning", where, *fault[1:]) for fault in faults if fault)


def _tiers(snapshot: Snapshot, offered: Mapping[str, list[str]]) -> Iterator[Finding]:
    """Tiers that no declared model uses; clients can still ask for them."""
    names = declared(snapshot)
    used = {t.model for n in check(snapshot, names).usable for t in resolve(n, snapshot).targets}
    for tier in check(snapshot, TIERS).usable:
        target = resolve(tier, snapshot).targets[0]
        where = f"tiers.{target.provider}.{tier}"
        if target.model not in used and (fault := mismatch(target, where, snapshot, offered)):
            yield Finding("warning", f"tier {tier}", *fault[1:])


async def _tools(loaded: LoadedSetup) -> list[Finding]:
    toolkit, setup, pool = loaded.toolkit, loaded.snapshot.setup, McpPool()
    unguarded = {name: config for name, config in toolkit.mcp_servers.items() if not config.oauth}
    servers = {n: pool.acquire(n, c, setup.environment) for n, c in unguarded.items()}
    findings = [Finding("error", "files", text, "Correct that file.") for text in toolkit.problems]
    tools: dict[str, Sequence[Tool] | None] = dict.fromkeys(toolkit.names)
    for name in sorted(toolkit.mcp_servers.keys() - servers):
        findings.append(Finding("ok", f"toolset {name}", "It uses OAuth, so it was not tried."))
    toolsets = {n: t for n, t in toolkit.toolsets.items() if type(t) is not BrokenToolset} | servers
    try:
        listings = [toolset.list_tools() for toolset in toolsets.values()]
        answers = await asyncio.gather(*listings, return_exceptions=True)
    finally:
        await pool.aclose()
    for name, answer in zip(toolsets, answers, strict=True):
        if isinstance(answer, BaseException):
            fix = f"Correct mcp_servers.{name}, or give it `disabled: true`."
            fix = fix if name in servers else "Correct that, and run this again."
            level: Level = "warning" if name in servers and unguarded[name].optional else "error"
            findings.append(Finding(level, f"toolset {name}", str(answer), fix))
            continue
        tools[name] = answer
        if name in servers:
            findings.append(Finding("ok", f"toolset {name}", f"{_count(answer, 'tool')}."))
    for _rule, problem in idle_rules(setup.config.profiles, tools):
        subject, _, text = problem.partition(": ")
        findings.append(Finding("warning", subject, text, "Correct it, or take it out."))
    return findings


def _count(things: Sized, noun: str) -> str:
    return f"{len(things)} {noun}{'' if len(things) == 1 else 's'}"
