"""`resolve`: explains where a model's requests would go, and why."""

from agentpier.cli import terminal
from agentpier.cli.offline import discover, snapshot_of
from agentpier.cli.variables import without_secrets
from agentpier.config.setup import Sources
from agentpier.routing.resolver import resolve
from agentpier.runs.report import explain


def show_route(sources: Sources, name: str, *, as_json: bool) -> None:
    snapshot = discover(snapshot_of(sources.read()), [name])
    route = resolve(name, snapshot)
    explained = explain(name, route, snapshot)
    if as_json:
        terminal.show_json(explained)
        return
    specs = filter(None, (snapshot.providers.get(t.provider) for t in route.deployments))
    addresses = [without_secrets(e.base_url) for spec in specs for e in spec.endpoints]
    profile = snapshot.setup.config.profiles.get(route.profile or "")
    facts = {
        "because": [route.reason],
        "route": [route.route],
        "runner": [route.runner],
        "runner_source": [route.source],
        "address": list(dict.fromkeys(addresses)),
        "fallbacks": [f"{to['model']} at {to['provider']}" for to in explained["fallbacks"]],
        "tools": list(profile.tools) if profile and route.server_tools else [],
    }
    for to in explained.get("deployments", [explained]):
        weight = f" (weight {to['weight']:g})" if "weight" in to else ""
        terminal.show(f"{name} -> {to['model']} at {to['provider']}{weight}")
    for label, values in facts.items():
        if any(values):
            terminal.show(f"  {label:14} {', '.join(values)}")
