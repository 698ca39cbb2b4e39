"""Compares a model that the setup names with what its provider offers."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from agentpier.providers import catalogue
from agentpier.routing.route import Snapshot, Target


class Mismatch(NamedTuple):
    level: Literal["warning", "error"]
    message: str
    fix: str


def mismatch(
    target: Target, where: str, snapshot: Snapshot, offered: Mapping[str, list[str]]
) -> Mismatch | None:
    """`offered` has the lists that providers gave, in lower case. `where` is the setting."""
    if (spec := snapshot.providers.get(target.provider)) is None:
        return None
    model, names = target.model, offered.get(target.provider)
    is_absent = names is not None and not {model.lower(), f"{model.lower()}:latest"} & set(names)
    if snapshot.is_undiscovered(target.provider):
        fix = "Run `ollama serve`, or set OLLAMA_HOST."
        return Mismatch("error", f"{model} needs Ollama.", fix)
    if target.provider == "ollama" and is_absent:
        return Mismatch("error", f"Ollama does not hold {model}.", f"Run `agentpier pull {model}`.")
    vendor = spec.vendor.catalogue
    facts = catalogue.listed(vendor, model) if vendor else None
    if facts and catalogue.is_retired(facts):
        message = f"{model} was retired on {facts['deprecation_date']}."
        fix = f"Name a live model in {where}."
        return Mismatch("error" if is_absent else "warning", message, fix)
    # A vendor's list leaves out its aliases, which the catalogue has.
    if is_absent and not facts:
        message = f"{spec.name} does not list {model}."
        return Mismatch("warning", message, f"Check the name in {where}.")
    return None
