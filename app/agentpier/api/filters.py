"""Query strings that filter. One that is half understood gives a wrong answer that looks right."""

from collections import Counter
from typing import Any

from fastapi import Request
from pydantic import BaseModel, ConfigDict, model_validator

from agentpier.core.errors import InvalidRequest


class Filters(BaseModel):
    """A misspelt name is refused, and an empty value, as a form sends it, is no filter."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _skip_empty(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in given.items() if value != ""}


async def refuse_repeats(request: Request) -> None:
    """FastAPI would quietly keep only the last value."""
    for name, times in Counter(name for name, _ in request.query_params.multi_items()).items():
        if times > 1:
            raise InvalidRequest(f"`{name}` is given {times} times. Give it once.", param=name)
