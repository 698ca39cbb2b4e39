"""Stored responses, behind `previous_response_id`, `item_reference`, GET and DELETE.

A record holds one turn and names the turns before it, so a conversation is stored once.
"""

import logging
import time
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from agentpier.core.errors import InvalidRequest, NotFound, StateUnavailable
from agentpier.core.messages import Json
from agentpier.core.request import Caller
from agentpier.formats.responses.client_schema import InputItem
from agentpier.formats.responses.output import response_id_of
from agentpier.state.interface import Values

logger = logging.getLogger(__name__)

_ANCESTORS = 32
"""How many earlier turns a record names, and so how many are read in one round trip."""
_MAX_ID_LENGTH = 64
_MAX_REFERENCES = 10_000


class Turn(Struct, omit_defaults=True):
    """What a response adds to its conversation, and where the rest of that is."""

    items: list[Any]
    began: float
    """When the oldest record that this one depends on was written."""
    ancestors: list[str] = []
    """The ids of the responses before it, latest first."""


class _Record(Struct):
    """In MessagePack, which copies a long text where JSON would scan it for what to escape."""

    turn: Turn
    response: bytes


class _Output(Struct):
    output: list[Json]


_read_record = msgspec.msgpack.Decoder(_Record).decode
_read_output = msgspec.json.Decoder(_Output).decode


class StoredResponses:
    """One caller's responses. Nobody else's can be read or deleted, even with the admin key."""

    def __init__(self, values: Values, ttl: float, caller: Caller) -> None:
        self._values = values
        self._ttl = ttl
        self._owner = caller.name
        self._prefix = f"response:{len(caller.name)}:{caller.name}:"

    async def recall(self, body: Json) -> tuple[list[Json], Turn]:
        """Resolve the references in `body`. Returns the earlier items, and the turn to save.

        Anything malformed is left for the dialect to refuse.
        """
        given, previous = body.get("input"), body.get("previous_response_id")
        turn = Turn([], time.time())
        if isinstance(given, str):
            turn.items = [{"role": "user", "content": given}]
        elif isinstance(given, list):
            await self._resolve_references(given)
            turn.items = given
        if not previous or not isinstance(previous, str):
            return [], turn
        chain = await self._chain(previous)
        earlier = [item for link in chain for item in link.items]
        latest = chain[-1]
        if turn.began - latest.began > self._ttl / 2:
            # A conversation that is still going must not lose its start: this turn takes it over.
            turn.items = earlier + turn.items
        else:
            turn.began = latest.began
            turn.ancestors = [previous, *latest.ancestors][:_ANCESTORS]
        return earlier, turn

    async def save(self, id: str, turn: Turn, response: bytes) -> None:
        """The answer has been paid for, so the client gets it even if it cannot be stored."""
        # Clients send much that is never read, such as the parsed copy of an answer.
        turn.items = msgspec.convert(turn.items, list[InputItem])
        try:
            record = msgspec.msgpack.encode(_Record(turn, response))
            await self._values.put(self._prefix + id, record, self._ttl, self._owner)
        except (StateUnavailable, RecursionError, OverflowError) as error:
            logger.warning("The response %s was not stored: %s", id, error)

    async def get(self, id: str) -> bytes:
        if (record := (await self._read([id]))[0]) is None:
            raise self._not_found(id)
        return record.response

    async def delete(self, id: str) -> None:
        if len(id) > _MAX_ID_LENGTH or not await self._values.delete(self._prefix + id):
            raise self._not_found(id)

    async def _read(self, ids: Sequence[str]) -> list[_Record | None]:
        found = await self._values.get([self._prefix + id[:_MAX_ID_LENGTH] for id in ids])
        return [_read_record(data) if data else None for data in found]

    async def _chain(self, last: str) -> list[Turn]:
        """The turns up to the response `last`, oldest first, each with its output.

        A response repeats its request's tools and instructions, so records are read a few at a
        time and not kept.
        """
        chain: list[Turn] = []
        ids = [last]
        while ids:
            for id, record in zip(ids, await self._read(ids), strict=True):
                if record is None:
                    what = "An earlier response in this conversation," if chain else "The response"
                    raise InvalidRequest(
                        f"{self._missing(what, id)} Send the history in `input` instead.",
                        param="previous_response_id",
                        code="previous_response_not_found",
                    )
                record.turn.items += _output_of(record)
                chain.append(record.turn)
            ids = chain[-1].ancestors
        return chain[::-1]

    async def _resolve_references(self, items: list[Any]) -> None:
        wanted = {n: item["id"] for n, item in enumerate(items) if _is_reference(item)}
        if not wanted:
            return
        # A short reference stands for a long item, so the body's size is no bound on these.
        if len(wanted) > min(_MAX_REFERENCES, len(set(wanted.values()))):
            raise InvalidRequest(
                f"`input` may refer to at most {_MAX_REFERENCES} items, and to each only once.",
                param="input",
            )
        sources = list({source for id in wanted.values() if (source := response_id_of(id))})
        known: dict[str, Json] = {}
        for start in range(0, len(sources), _ANCESTORS):
            records = filter(None, await self._read(sources[start : start + _ANCESTORS]))
            known |= {item["id"]: item for record in records for item in _output_of(record)}
        for n, id in wanted.items():
            if id not in known:
                raise NotFound(
                    f"{self._missing('The item', id)} Send the item itself instead.",
                    param=f"input[{n}].id",
                    code="item_not_found",
                )
            items[n] = known[id]

    def _not_found(self, id: str) -> NotFound:
        return NotFound(self._missing("The response", id), code="response_not_found")

    def _missing(self, what: str, id: str) -> str:
        return (
            f"{what} `{id[:_MAX_ID_LENGTH]}` was not found. A response is kept for "
            f"{self._ttl / 3600:.3g} hours, for the key that made it, unless `store` was false "
            "or the store fills up."
        )


def _output_of(record: _Record) -> list[Json]:
    return _read_output(record.response).output


def _is_reference(item: Any) -> bool:
    if not isinstance(item, dict) or not isinstance(item.get("id"), str):
        return False
    return item.get("type") == "item_reference" or not (item.get("type") or "role" in item)
