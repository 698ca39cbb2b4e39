"""`/usage`: what has been spent, as JSON or CSV, and a key's balance."""

import csv
import io
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import lru_cache
from itertools import starmap
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse
from msgspec import defstruct, json
from pydantic import AfterValidator, Field

from agentpier.api.dependencies import AnyCall, json_response
from agentpier.api.filters import refuse_repeats
from agentpier.api.history import HistoryFilters
from agentpier.core.errors import InvalidRequest, NotFound
from agentpier.core.threads import working_for
from agentpier.state.interface import USAGE_FIGURES, Grouping, UsageQuery, UsageRow

router = APIRouter(tags=["history"], dependencies=[Depends(refuse_repeats)])

_GROUPINGS = get_args(Grouping)
_CSV = {"content-disposition": 'attachment; filename="usage.csv"'}
# Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
_FORMULA_START = re.compile(
    r"^(?=[\t\r\n])|(?:^|(?<=;))(?=[\s\0\"]*[-=+@\uff0d\uff1d\uff0b\uff20])"
)


def _groupings(text: str) -> str:
    names = [name.strip() for name in text.split(",")]
    if not set(names) <= set(_GROUPINGS):
        raise ValueError(f"expected some of {', '.join(_GROUPINGS)}, with commas between them")
    if len(set(names)) < len(names) or {"day", "month"} <= set(names):
        raise ValueError("name each group once, and either day or month")
    return ",".join(names)


class UsageFilters(HistoryFilters):
    group_by: Annotated[str, AfterValidator(_groupings)] = Field(
        "model", description=f"Some of {', '.join(_GROUPINGS)}, with commas."
    )
    format: Literal["json", "csv"] = "json"


@router.get("/usage", responses={200: {"content": {"text/csv": {}}}})
async def get_usage(call: AnyCall, filters: Annotated[UsageFilters, Query()]) -> Response:
    """Runs, tokens and cost summed over whole UTC days."""
    working_for.set(call.caller.name)
    by: Any = tuple(filters.group_by.split(","))
    query = filters.within(call)

    async def batches() -> AsyncIterator[list[UsageRow]]:
        if query:
            asked = UsageQuery(by, query["key"], query["since"], query["until"])
            async for rows in call.engine.state.history.usage(asked):
                yield rows

    # The first rows come before the status does, so that a store that is down gives its error.
    later = batches()
    first = await anext(later, None)

    async def all_batches() -> AsyncIterator[list[UsageRow]]:
        if first:
            yield first
        async for rows in later:
            yield rows

    if filters.format == "csv":
        return StreamingResponse(_as_csv(by, all_batches()), headers=_CSV, media_type="text/csv")
    return StreamingResponse(_as_json(by, all_batches()), media_type="application/json")


@router.get("/usage/balance")
async def get_balance(call: AnyCall, key: str | None = None) -> Response:
    """A key's limits and what it has spent. The admin names the key with `key`."""
    keys = call.engine.runtime.keys
    name = keys.id_of(key) if key else call.caller.scope
    if name is None:
        raise InvalidRequest("The admin key has no budget. Name a key with `key`.", param="key")
    limits = keys.limits.get(name)
    if limits is None or call.caller.scope not in (None, name):
        raise NotFound(
            "There is no such key, or it is not yours.", code="key_not_found", param="key"
        )
    return json_response(await call.engine.key_limits.balance(name, limits))


async def _as_json(
    by: Sequence[str], batches: AsyncIterator[list[UsageRow]]
) -> AsyncIterator[bytes]:
    """With a single grouping, its value is also in `group`."""
    is_single = len(by) == 1
    shape = _row_shape(*["group"] * is_single, *by)
    yield b'{"group_by":%b,"data":[' % json.encode(",".join(by))
    comma = b""
    async for rows in batches:
        columns = _columns(rows, len(by), lambda name: name or None)
        objects = starmap(shape, zip(*columns[:is_single], *columns, strict=True))
        yield comma + json.encode(list(objects))[1:-1]
        comma = b","
    yield b"]}"


async def _as_csv(
    by: Sequence[str], batches: AsyncIterator[list[UsageRow]]
) -> AsyncIterator[bytes]:
    yield _lines([(*by, *USAGE_FIGURES)])
    async for rows in batches:
        yield _lines(zip(*_columns(rows, len(by), _as_text), strict=True))


def _columns(rows: list[UsageRow], names: int, write: Callable[[str], object]) -> list[Any]:
    """The table by columns, with `write` applied to each of its names."""
    columns = list(zip(*rows, strict=True))
    return [*(list(map(write, column)) for column in columns[:names]), *columns[names:]]


def _lines(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode()


@lru_cache(4096)
def _as_text(name: str) -> str:
    """Callers choose these names, and a spreadsheet would run one that looks like a formula."""
    return _FORMULA_START.sub("'", name)


@lru_cache(64)
def _row_shape(*groups: str) -> Callable[..., object]:
    return defstruct("UsageRow", [*groups, *USAGE_FIGURES], gc=False)
