"""The file that `eval` reads, and what it means for an answer to pass."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from pydantic import AfterValidator, Field, ValidationError, model_validator
from referencing import Registry
from referencing.exceptions import Unresolvable

from agentpier.config.environment import read_text
from agentpier.config.file import describe, parse_yaml
from agentpier.config.section import Names, OneOrMany, Section
from agentpier.core.errors import ConfigError
from agentpier.core.messages import Json
from agentpier.tools.tool_list import matches


def _check_schema(schema: Json) -> Json:
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema: {error.message}") from None
    return schema


class Expectation(Section):
    equals: str | None = None
    contains: Names = ()
    not_contains: Names = ()
    matches: Annotated[tuple[re.Pattern[str], ...], OneOrMany] = ()
    tools: Names = ()
    json_schema: Annotated[dict[str, Any], AfterValidator(_check_schema)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_blanks(cls, data: Any) -> Any:
        """Elsewhere a blank is left out, but here it would let every answer pass."""
        for key, value in data.items() if isinstance(data, dict) else ():
            if value is None:
                raise ValueError(f"`{key}` has no value; text with a `#` needs quotes")
        return data

    def failures(self, answer: str, called: Sequence[str]) -> Iterator[str]:
        folded = _fold(answer)
        if self.equals is not None and folded.strip() != _fold(self.equals):
            yield f"is not `{self.equals}`"
        yield from (f"lacks `{text}`" for text in self.contains if _fold(text) not in folded)
        yield from (f"has `{text}`" for text in self.not_contains if _fold(text) in folded)
        yield from (f"does not match `{p.pattern}`" for p in self.matches if not p.search(answer))
        for pattern in self.tools:
            if not any(matches(name, [pattern, f"*.{pattern}"]) for name in called):
                yield f"did not call {pattern} (it called {', '.join(called) or 'nothing'})"
        if self.json_schema is not None:
            yield from _schema_failures(self.json_schema, answer)


class Case(Section):
    prompt: str = Field(min_length=1)
    name: str | None = None
    system: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    expect: Expectation = Field(default_factory=Expectation)


class Suite(Section):
    models: Names = ()
    cases: list[Case] = Field(min_length=1)


def read_suite(path: Path) -> Suite:
    data = parse_yaml(read_text(path), path, free_form=("params", "jsonschema"))
    try:
        return Suite.model_validate({"cases": data} if isinstance(data, list) else data)
    except ValidationError as error:
        raise ConfigError("\n".join(describe(path, found) for found in error.errors())) from None


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _schema_failures(schema: Json, answer: str) -> Iterator[str]:
    # An empty registry, because the default one would fetch a remote `$ref`.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        if problem := best_match(validator.iter_errors(json.loads(answer))):
            yield f"breaks the schema at {problem.json_path}: {problem.message}"
    except (ValueError, RecursionError):
        yield "is not JSON"
    except Unresolvable as error:
        yield f"cannot be checked: the schema does not hold `{error.ref}`"
