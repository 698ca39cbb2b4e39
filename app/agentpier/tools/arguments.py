"""Checks a call's arguments against the tool's JSON Schema."""

from collections.abc import Callable
from itertools import islice

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from referencing import Registry

from agentpier.core.messages import Json

_PROBLEMS_SHOWN = 5


def checker(schema: Json | None) -> Callable[[Json], str | None]:
    """A function that says what is wrong with some arguments, or None."""
    schema = schema or {}
    # An empty registry, because the default one would fetch a remote `$ref`.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())

    def check(arguments: Json) -> str | None:
        try:
            found = list(islice(validator.iter_errors(arguments), _PROBLEMS_SHOWN))
        except Exception:
            return None  # The schema itself is broken, so only the tool can judge.
        return "; ".join(f"{error.json_path}: {error.message[:300]}" for error in found) or None

    return check
