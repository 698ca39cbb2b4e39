"""The error for a name that nothing serves, with what the caller may have meant."""

import difflib
import re
from collections.abc import Iterator
from functools import lru_cache

from agentpier.core.errors import ModelNotFound
from agentpier.providers import catalogue
from agentpier.providers.vendors import VENDORS
from agentpier.routing.route import Snapshot

_PULLABLE = re.compile(r"\w[\w.-]{0,79}", re.ASCII)


def not_found(name: str, aliases: tuple[str, ...], snapshot: Snapshot) -> ModelNotFound:
    message = f"The model `{name}` is not known here."
    known = (*snapshot.setup.config.profiles, *aliases, *_models(snapshot))
    prefix, _, rest = name.partition("/")
    same = list(_same_elsewhere(name, snapshot))
    if near := same or _near(name[:64], known):
        message += f" Did you mean {' or '.join(f'`{match}`' for match in near)}?"
    if rest and not same and catalogue.live_models(prefix):
        message += f" To reach {prefix} through litellm, add `{prefix}` under `providers:`."
    if snapshot.is_ollama_configured and snapshot.ollama_models is None:
        message += " Ollama has not answered yet, and the name may be one of its models."
    elif snapshot.has_ollama and not near and _PULLABLE.fullmatch(name):
        message += f" If it is one of Ollama's, run `ollama pull {name}`."
    message += (
        " Use `auto`, a tier (opus, sonnet, haiku), a profile, `provider/model`, or `name:tag` "
        "for Ollama. GET /v1/models lists what there is."
    )
    return ModelNotFound(message, param="model")


def _models(snapshot: Snapshot) -> Iterator[str]:
    yield from snapshot.ollama_models or ()
    for name, vendor in VENDORS.items():
        if name in snapshot.providers and vendor.family and vendor.catalogue:
            yield from catalogue.live_models(vendor.catalogue)


def _same_elsewhere(name: str, snapshot: Snapshot) -> Iterator[str]:
    """A provider's model that lacks its prefix, or has litellm's, as `gemini/…` does."""
    for provider, spec in snapshot.providers.items():
        if (vendor := spec.vendor.catalogue) and spec.name == provider:
            model = name.removeprefix(f"{vendor}/")
            if catalogue.listed(vendor, model):
                yield f"{provider}/{model}"


@lru_cache(maxsize=64)
def _near(name: str, known: tuple[str, ...]) -> list[str]:
    """The closest names.

    They are cached, as a client with a wrong name sends it again and again.
    """
    return difflib.get_close_matches(name, known, 3)
