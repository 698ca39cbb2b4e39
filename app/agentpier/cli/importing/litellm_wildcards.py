"""LiteLLM's patterns for model names, which a profile's name cannot be."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from agentpier.cli.importing.litellm_models import LitellmDeployment
from agentpier.cli.importing.litellm_providers import vendor_of
from agentpier.providers import catalogue
from agentpier.providers.vendors import VENDORS
from agentpier.routing.families import pattern_family


@dataclass
class Wildcard:
    pattern: str
    place: str
    deployments: list[LitellmDeployment] = field(default_factory=list)
    """Each `*` in a target stands for what the pattern's has matched."""
    known: list[str] = field(default_factory=list)
    """The names that it matches, as far as the catalogue can tell them."""
    is_whole: bool = False
    """Every name that it matches reaches the same model here, without a profile."""

    def deployments_for(self, name: str) -> list[LitellmDeployment]:
        """There are none if the name does not match."""
        parts = _parts(self.pattern, name)
        if parts is None:
            return []
        return [replace(each, target=_filled(each.target, parts)) for each in self.deployments]


def provider_for(pattern: str, kind: str, model: str) -> str | None:
    """The name under which a provider would get the pattern's names by itself, if there is one.

    Here `provider/model` reaches any model, and so does a bare name of a vendor's family.
    """
    prefix, _, rest = pattern.partition("/")
    vendor = vendor_of(kind)
    if rest == model and re.fullmatch(r"[\w.-]+", prefix):
        return prefix.lower()
    if pattern == model and (pattern == "*" or (vendor and pattern_family(pattern) == vendor)):
        return vendor or kind
    return None


def can_translate(pattern: str, model: str) -> bool:
    """Whether the pattern's stars and the model's go together in pairs, or the model has none."""
    return model.count("*") in (0, pattern.count("*"))


def known_names(pattern: str, model: str, listed_as: str | None) -> Iterator[str]:
    """`listed_as` is the provider's name in the catalogue, unless it is somebody's own server."""
    if listed_as and "*" in model:
        for name in catalogue.live_models(listed_as):
            if parts := _parts(model, name):
                yield _filled(pattern, parts)
    if pattern == "*":
        return
    # Without a profile these would go to their vendor, and not where the pattern sent them.
    for vendor in VENDORS.values():
        if vendor.family and vendor.catalogue:
            names = catalogue.live_models(vendor.catalogue)
            yield from (name for name in names if pattern_family(name) and _parts(pattern, name))


def _parts(pattern: str, name: str) -> tuple[str, ...] | None:
    found = re.fullmatch(re.escape(pattern).replace(r"\*", "(.*)"), name)
    return found.groups() if found else None


def _filled(template: str, parts: tuple[str, ...]) -> str:
    rest = iter(parts)
    return re.sub(r"\*", lambda _: next(rest), template)
