"""Turns LiteLLM's `config.yaml` into providers, profiles, prices, servers and a key."""

import re
import secrets
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from agentpier.cli.importing.draft import VARIABLE, ConfigDraft, SourceSection, map_text
from agentpier.cli.importing.litellm_models import (
    REASONS,
    LitellmDeployment,
    number,
    read_deployment,
    weights_of,
)
from agentpier.cli.importing.litellm_providers import Providers, split_model
from agentpier.cli.importing.litellm_wildcards import (
    Wildcard,
    can_translate,
    known_names,
    provider_for,
)
from agentpier.cli.importing.servers import add_servers
from agentpier.config.section import spelling
from agentpier.core.messages import Json
from agentpier.providers.vendors import TIERS
from agentpier.routing.families import pattern_family
from agentpier.routing.resolver import AUTO
from agentpier.runtime.keys import digest

SECTIONS = (
    "modellist", "litellmsettings", "routersettings", "generalsettings", "credentiallist",
    "include",
)  # fmt: skip
_MAX_FALLBACKS = 32
_MAX_SPELT_OUT = 200


class LitellmImport:
    def __init__(self, draft: ConfigDraft, document: Json) -> None:
        self._draft = draft
        self._own_variables = SourceSection(document, "", draft).mapping("environment_variables")
        self._used_variables: set[str] = set()
        self._top = top = SourceSection(map_text(document, self._in_our_terms), "", draft)
        self._router, self._library = (
            top.section("router_settings"),
            top.section("litellm_settings"),
        )
        self._providers = Providers(draft, self._variable)
        self._groups: defaultdict[str, list[LitellmDeployment]] = defaultdict(list)
        self._wildcards: dict[str, Wildcard] = {}
        self._aliases: dict[str, str] = {}
        self._fallbacks: dict[str, list[str]] = {}

    def run(self) -> None:
        draft, top, router, library = self._draft, self._top, self._router, self._library
        general = top.section("general_settings")
        self._read_models()
        self._read_aliases()
        self._read_fallbacks()
        timeouts = (router.take("timeout"), library.take("request_timeout"))
        timeout = next(filter(None, map(number, timeouts)), None)
        for name in dict.fromkeys([*self._groups, *self._aliases]):
            self._add_profile(name, timeout)
        add_servers(draft, top.mapping("mcp_servers"), "mcp_servers")
        self._add_key(general)
        if (router.take("routing_strategy") or "simple-shuffle") != "simple-shuffle":
            draft.leave_out(router.at("routing_strategy"), "Requests are spread by weight here")
        top.take("environment_variables")
        for name in sorted(self._own_variables.keys() - self._used_variables):
            draft.leave_out(f"environment_variables.{name}", "Set it in the gateway's environment")
        for fields in (router, library, general, top):
            fields.report_rest(REASONS)

    def _in_our_terms(self, text: str) -> str:
        name = text.strip().removeprefix("os.environ/")
        if not text.strip().startswith("os.environ/"):
            return text
        return self._variable(name) or f"${{{name}}}"

    def _variable(self, name: str) -> str | None:
        """The file's own `environment_variables` win, as they do in LiteLLM."""
        if name in self._own_variables:
            self._used_variables.add(name)
            return re.sub(r"^os\.environ/(.*)", r"${\1}", str(self._own_variables[name]))
        return f"${{{name}}}" if name in self._draft.environment else None

    def _now(self, value: Any) -> Any:
        """For the few values that decide the config's shape, and so cannot wait for its loading."""
        environment = self._draft.environment
        return map_text(value, lambda t: VARIABLE.sub(lambda v: environment.get(v[1], v[0]), t))

    def _read_models(self) -> None:
        top, draft = self._top, self._draft
        credentials: dict[str, Json] = {
            str(each.get("credential_name")): each["credential_values"]
            for each in top.items("credential_list")
            if isinstance(each, dict) and isinstance(each.get("credential_values"), dict)
        }
        retries = [self._router.take("num_retries"), self._library.take("num_retries")]
        sections = [
            SourceSection(entry, f"model_list[{index}]", draft)
            for index, entry in enumerate(top.items("model_list"))
        ]
        entries = []
        for entry in sections:
            name = str(self._now(entry.take("model_name")) or "").strip()
            entry.place = f"model_list[{name}]" if name else entry.place
            entries.append((name, entry.mapping("litellm_params"), entry))
        for name, given, entry in sorted(entries, key=lambda each: _turn_to_choose(*each[:2])):
            given = credentials.get(str(given.pop("litellm_credential_name", "")), {}) | given
            given.setdefault("num_retries", next((n for n in retries if n is not None), None))
            for key in given.keys() & {"model", "weight", "rpm", "tpm", "order", "num_retries"}:
                given[key] = self._now(given[key])
            params, info = SourceSection(given, entry.place, draft), entry.section("model_info")
            if why := _obstacle(name, given):
                draft.leave_out(entry.place, why)
            elif self._read_model(name, params, info):
                for fields in (params, info, entry):
                    fields.report_rest(REASONS)
        for wildcard in self._wildcards.values():
            if not wildcard.is_whole:
                self._spell_out(wildcard)

    def _read_model(self, name: str, params: SourceSection, info: SourceSection) -> bool:
        if (found := split_model(params)) is None:
            self._draft.leave_out(params.place, "Its `model` is not a known provider and a name")
            return False
        kind, model = found
        if kind == "openai":  # The gateway knows by itself which models need Responses.
            model = model.removeprefix("responses/")
        if "*" in name:
            return self._read_wildcard(name, kind, model, params, info)
        if provider := self._providers.add(kind, model, params):
            self._groups[name].append(self._deployment(kind, provider, model, params, info))
        return bool(provider)

    def _deployment(
        self, kind: str, provider: str, model: str, params: SourceSection, info: SourceSection
    ) -> LitellmDeployment:
        deployment = read_deployment(kind, f"{provider}/{model}", params, info)
        deployment.params |= self._extra_body(provider, params)
        return deployment

    def _extra_body(self, provider: str, params: SourceSection) -> Json:
        """Our own wires send a profile's unknown `params` as they are."""
        extra = params.mapping("extra_body")
        wire = self._draft.config.get("providers", {}).get(provider, {}).get("wire")
        return {"extra_body": extra} if extra and wire == "litellm" else extra

    def _read_wildcard(
        self, name: str, kind: str, model: str, params: SourceSection, info: SourceSection
    ) -> bool:
        draft, earlier = self._draft, self._wildcards.get(name)
        if not can_translate(name, model):
            draft.leave_out(params.place, "Its name and its `model` differ in their number of `*`")
            return False
        if earlier and earlier.is_whole:
            draft.leave_out(params.place, "Add its address and key to the first's `endpoints`")
            return False
        wanted = None if earlier else provider_for(name, kind, model)
        if not (provider := self._providers.add(kind, model, params, wanted)):
            return False
        wildcard = self._wildcards.setdefault(name, Wildcard(name, params.place))
        wildcard.is_whole = provider == wanted and name != "*"
        if wildcard.is_whole:  # It has no profile that could hold its further settings.
            wildcard.deployments.append(LitellmDeployment(f"{provider}/{model}", params.place))
            return True
        wildcard.deployments.append(self._deployment(kind, provider, model, params, info))
        is_own_server = draft.config.get("providers", {}).get(provider, {}).get("wire") == "openai"
        wildcard.known += known_names(name, model, None if is_own_server else kind)
        return True

    def _spell_out(self, wildcard: Wildcard) -> None:
        """Give a profile to each known name that would not reach its model without one."""
        groups = {}
        for name in dict.fromkeys(wildcard.known):
            if name in self._groups or name.lower() in (AUTO, *TIERS):
                continue
            group = self._deployments(name)
            is_found_bare = [each.target for each in group] == [f"{pattern_family(name)}/{name}"]
            if self._wildcard_for(name) is wildcard and not is_found_bare:
                groups[name] = group
        if len(groups) > _MAX_SPELT_OUT:
            which = f"It matches over {_MAX_SPELT_OUT} known models, so none got a profile"
        elif groups:
            which = "The names that the catalogue knows got a profile each"
            self._groups |= groups
        else:
            which = "Its provider is set up"
        why = (
            f"A name cannot be a pattern here. {which}. For a name that has no profile, make one, "
            "or ask for `provider/model`"
        )
        self._draft.leave_out(wildcard.place, why)

    def _read_aliases(self) -> None:
        tables = (self._library, "model_alias_map"), (self._router, "model_group_alias")
        for fields, key in tables:
            for alias, meant in fields.mapping(key).items():
                meant = str(meant.get("model") if isinstance(meant, dict) else meant)
                if self._deployments(meant):
                    self._aliases[alias] = meant
                else:
                    self._draft.leave_out(f"{fields.at(key)}.{alias}", "It names no model here")

    def _read_fallbacks(self) -> None:
        for fields in (self._router, self._library):
            generic = fields.items("default_fallbacks")
            for rule in [*fields.items("fallbacks"), *([{"*": generic}] if generic else [])]:
                for name, names in rule.items() if isinstance(rule, dict) else [("*", rule)]:
                    self._read_fallback(f"{fields.at('fallbacks')}.{name}", str(name), names)

    def _read_fallback(self, place: str, name: str, given: object) -> None:
        names = [str(each) for each in (given if isinstance(given, list) else [given])]
        if not all(map(self._deployments, names)):
            self._draft.leave_out(place, "One of its fallbacks names no model here")
        if name != "*" and name not in self._groups and name not in self._aliases:
            if "*" in name or not (matched := self._deployments(name)):
                self._draft.leave_out(place, "Fallbacks belong to a profile, and this name is none")
                return
            self._groups[name] = matched  # It is one of a wildcard's models.
        self._fallbacks.setdefault(name, names)

    def _deployments(self, name: str) -> list[LitellmDeployment]:
        name = self._aliases.get(name, name)
        if name in self._groups:
            return self._groups[name]
        wildcard = self._wildcard_for(name)
        return wildcard.deployments_for(name) if wildcard else []

    def _wildcard_for(self, name: str) -> Wildcard | None:
        """As in LiteLLM, the longest pattern wins."""
        matching = (each for each in self._wildcards.values() if each.deployments_for(name))
        return max(matching, key=lambda each: len(each.pattern), default=None)

    def _chain(self, name: str, seen: set[str]) -> Iterator[LitellmDeployment]:
        """In LiteLLM, a fallback that fails goes on to its own fallbacks."""
        keys = (name, self._aliases.get(name, name), "*")
        seen.update(keys[:2])
        for each in next((self._fallbacks[key] for key in keys if key in self._fallbacks), []):
            if each not in seen and len(seen) <= _MAX_FALLBACKS:
                group = self._deployments(each)
                ranked = zip(group, weights_of(group), strict=True)
                yield from (d for d, _ in sorted(ranked, key=lambda p: (p[0].order, -p[1])))
                yield from self._chain(each, seen)

    def _add_profile(self, name: str, timeout: float | None) -> None:
        group = sorted(self._deployments(name), key=lambda each: each.order)
        first = [each for each in group if each.order == group[0].order]
        weights: defaultdict[str, float] = defaultdict(int)
        for each, weight in zip(first, weights_of(first), strict=True):
            weights[each.target] += weight
        later = [each.target for each in (*group, *self._chain(name, set()))]
        shared = {
            k: v for k, v in group[0].params.items() if all(d.params.get(k) == v for d in group)
        }
        if any(each.params != shared for each in group):
            why = "A profile's deployments share their `params`, so those that differ are gone"
            self._draft.leave_out(group[0].place, why)
        models = [{"model": target, "weight": weight} for target, weight in weights.items()]
        profile = {
            **({"models": models} if len(models) > 1 else {"model": first[0].target}),
            "fallbacks": [target for target in dict.fromkeys(later) if target not in weights],
            "description": group[0].description,
            "params": shared,
            "turn_timeout": max(each.timeout or timeout or 0 for each in group) or None,
        }
        self._draft.add("profiles", name, profile, group[0].place)

    def _add_key(self, general: SourceSection) -> None:
        """Clients keep their key, and the gateway is closed if LiteLLM was."""
        draft, secret = self._draft, general.take("master_key")
        secret = str(secret or self._variable("LITELLM_MASTER_KEY") or "").strip()
        if not secret:
            return
        entry = {"key": secret} if "${" in secret else {"sha256": digest(secret)}
        if (variable := VARIABLE.fullmatch(secret)) and variable[1] not in draft.environment:
            draft.unset.add(variable[1])
            entry = {"key": f"${{{variable[1]}:-{secrets.token_hex(24)}}}"}  # Nobody gets in.
        if self._now(secret) == draft.environment.get("AP_API_KEY"):
            draft.advice.append("The master key is AP_API_KEY here. Keep that variable set.")
        elif draft.add("keys", "master", entry, general.at("master_key")):
            draft.advice.append(
                "The master key still works for clients, as the key `master`. "
                "To manage keys, set AP_API_KEY to another secret."
            )


def is_litellm(document: Json) -> bool:
    servers = document.get("mcp_servers")
    entries = servers.values() if isinstance(servers, dict) else ()
    return "os.environ/" in str(entries) or any(spelling(key) in SECTIONS for key in document)


def _turn_to_choose(name: str, params: Json) -> int:
    """A wildcard that passes names on as they are needs its provider to get a certain name."""
    if "*" not in name or not str(params.get("model")).endswith(name.split("/", 1)[-1]):
        return 2
    return 0 if "/" in name else 1


def _obstacle(name: str, params: Json) -> str | None:
    model = str(params.get("model", ""))
    if not (name and model):
        return "It needs a `model_name` and a `model`"
    if "${" in name + model:
        return "Its name is in a variable that is not set. Set it, and import again"
    if model == "*" and "api_base" not in params:
        return "Every built-in provider with a key is served already. Add others to `providers`"
    if "mock_response" in params or model.startswith("auto_router/"):
        return "Agentpier has no such model"
    return None
