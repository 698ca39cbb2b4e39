"""Stored responses, behind `previous_response_id`, `item_reference`, GET and DELETE.

A response's record holds one turn and names the turns before it. Once a response is continued,
its turn is also stored apart as a *link*, which is kept for as long as a later response needs it.
"""

import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from agentpier.core.errors import InvalidRequest, NotFound, StateUnavailable
from agentpier.core.messages import Json
from agentpier.core.request import Caller
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.formats.responses.output import response_id_of
from agentpier.runs.recent_responses import Recent
from agentpier.state.interface import Values

logger = logging.getLogger(__name__)

_ANCESTORS = 32
"""How many earlier turns a record names, and so how many are read in one round trip."""
_RECORDS_AT_ONCE = 8
"""Of whole records, whose sizes are not known beforehand."""
_PARSED = frozenset({"parsed", "parsed_arguments"})
_MAX_ID_LENGTH = 64
_MAX_REFERENCES = 10_000
_MAX_ITEMS = 100_000


class _Addition(Struct, omit_defaults=True):
    """What a response adds to its conversation, and where the rest of that is."""

    items: list[Any]
    ancestors: list[str] = []
    """The ids of the responses before it, latest first."""
    is_linked: bool = False
    """Its ancestors have links. Otherwise only their own records hold them."""
    expires: float = 0
    """Set when it is stored apart, and then its items include the response's output."""


class Turn(Struct):
    """A turn that is under way, with the turns before it by their responses' ids."""

    items: list[Any] = []
    chain: dict[str, _Addition] = {}
    recalled_bytes: int = 0
    unstored: list[Json] = []
    """The items of earlier turns that were never stored, and so are stored with this one."""

    @property
    def all_items(self) -> list[Json]:
        earlier = [item for link in reversed(self.chain.values()) for item in link.items]
        return [*earlier, *self.unstored, *self.items]

    def distrust_links(self) -> None:
        """Have them all stored again with this turn, since a full store may have dropped some."""
        for link in self.chain.values():
            link.expires = 0


class _Record(Struct):
    """In MessagePack, which copies a long text where JSON would scan it for what to escape."""

    turn: _Addition
    response: bytes


class _Output(Struct):
    output: list[Json]


_read_record = msgspec.msgpack.Decoder(_Record).decode
_read_link = msgspec.msgpack.Decoder(_Addition).decode
_read_output = msgspec.json.Decoder(_Output).decode


class StoredResponses:
    """One caller's responses. Nobody else's can be read or deleted, even with the admin key."""

    def __init__(
        self,
        values: Values,
        ttl: float,
        caller: Caller,
        max_bytes: int,
        on_load: Callable[[int], None],
    ) -> None:
        """`on_load` is told the size of each part of a conversation, and may refuse it."""
        self._on_load = on_load
        self._values = values
        self._ttl = ttl
        self._max_bytes = max_bytes
        self._owner = caller.name
        self._records = f"response:{len(caller.name)}:{caller.name}:"
        self._links = f"link:{len(caller.name)}:{caller.name}:"

    async def recall(self, body: Json, recent: Recent | None = None) -> tuple[list[Json], Turn]:
        """Resolve the references in `body`. Returns the earlier items, and the turn to save.

        `recent` is the previous response, if it was never stored. Anything malformed is left
        for the dialect to refuse.
        """
        given, previous = body.get("input"), body.get("previous_response_id")
        turn = Turn()
        if isinstance(given, str):
            turn.items = [{"role": "user", "content": given}]
        elif isinstance(given, list):
            await self._resolve_references(given, turn)
            turn.items = given
        if recent:
            self._count(recent.size, turn)
            if len(recent.items) > _MAX_ITEMS:
                raise _too_long(f"{_MAX_ITEMS} items")
            turn.unstored = recent.items
            return recent.items, turn
        if not previous or not isinstance(previous, str):
            return [], turn
        (record,) = await self._read([previous])
        if record is None:
            raise self._broken("The response", previous)
        count = 0
        async for id, link, size in self._walk(previous, record):
            turn.chain[id] = link
            self._count(size, turn)
            if (count := count + len(link.items)) > _MAX_ITEMS:
                raise _too_long(f"{_MAX_ITEMS} items")
        return [item for link in reversed(turn.chain.values()) for item in link.items], turn

    async def save(self, id: str, turn: Turn, response: bytes) -> None:
        """The answer has been paid for, so the client gets it even if it cannot be stored."""
        items = [_without_parsed(item) for item in (*turn.unstored, *turn.items)]
        own = _Addition(items, list(islice(turn.chain, _ANCESTORS)), is_linked=bool(turn.chain))
        try:
            record = msgspec.msgpack.encode(_Record(own, response))
            await self._keep_links(turn.chain)
            await self._values.put(self._records + id, record, self._ttl, self._owner)
        except (StateUnavailable, RecursionError, OverflowError) as error:
            logger.warning("The response %s was not stored: %s", id, error)

    async def get(self, id: str) -> bytes:
        """A response whose conversation a full store has cut short is gone with it."""
        (record,) = await self._read([id])
        if record is None:
            raise self._not_found(id)
        if record.turn.is_linked:
            try:
                async for _, _, size in self._walk(id, record):
                    self._on_load(size)
            except InvalidRequest:
                raise self._not_found(id) from None
        return record.response

    async def input_of(self, id: str) -> list[Json]:
        """All the items that a response was made from, the earlier turns' included."""
        (record,) = await self._read([id])
        if record is None:
            raise self._not_found(id)
        turns = []
        try:
            async for own_id, link, size in self._walk(id, record):
                self._on_load(size)
                turns.append(record.turn.items if own_id == id else link.items)
        except InvalidRequest:
            raise self._not_found(id) from None
        return [item for items in reversed(turns) for item in items]

    async def delete(self, id: str) -> None:
        if len(id) > _MAX_ID_LENGTH or not await self._values.delete(self._records + id):
            raise self._not_found(id)

    async def _read(self, ids: Sequence[str]) -> list[_Record | None]:
        found = await self._values.get([self._records + id[:_MAX_ID_LENGTH] for id in ids])
        return [_read_record(data) if data else None for data in found]

    async def _walk(self, last: str, record: _Record) -> AsyncIterator[tuple[str, _Addition, int]]:
        """Each id, link and size in bytes, from the response `last` backwards."""
        link, size = _link_of(record)
        yield last, link, size
        while ids := link.ancestors:
            found = await self._values.get([self._links + id for id in ids])
            for id, data in zip(ids, found, strict=True):
                if data:
                    size = len(data)
                    link = await in_thread_if(size > LARGE_BYTES, _read_link, data)
                elif earlier := (await self._read([id]))[0]:
                    link, size = _link_of(earlier)
                else:
                    raise self._broken("An earlier response in this conversation,", id)
                yield id, link, size

    async def _keep_links(self, chain: dict[str, _Addition]) -> None:
        """A link is written for two lifetimes, so at most once in each, however many need it."""
        now = time.time()
        for id, link in chain.items():
            if link.expires < now + self._ttl:
                link.expires = now + 2 * self._ttl
                data = msgspec.msgpack.encode(link)
                await self._values.put(self._links + id, data, 2 * self._ttl, self._owner)

    async def _resolve_references(self, items: list[Any], turn: Turn) -> None:
        wanted = {
            n: item["id"]
            for n, item in enumerate(items)
            if type(item) is dict
            and item.get("type") in (None, "item_reference")
            and _is_reference(item)
        }
        if not wanted:
            return
        # A short reference stands for a long item, so the body's size is no bound on these.
        ids = set(wanted.values())
        if len(wanted) > min(_MAX_REFERENCES, len(ids)):
            raise InvalidRequest(
                f"`input` may refer to at most {_MAX_REFERENCES} items, and to each only once.",
                param="input",
            )
        sources = list({source for id in ids if (source := response_id_of(id))})
        known: dict[str, Json] = {}
        for start in range(0, len(sources), _RECORDS_AT_ONCE):
            records = filter(None, await self._read(sources[start : start + _RECORDS_AT_ONCE]))
            found = {
                i["id"]: i
                for record in records
                for i in output_of(record.response)
                if i.get("id") in ids
            }
            self._count(len(msgspec.json.encode(found)), turn)
            known |= found
        for n, id in wanted.items():
            if id not in known:
                raise NotFound(
                    f"{self._missing('The item', id)} Send the item itself instead.",
                    param=f"input[{n}].id",
                    code="item_not_found",
                )
            items[n] = known[id]

    def _count(self, size: int, turn: Turn) -> None:
        turn.recalled_bytes += size
        if turn.recalled_bytes > self._max_bytes:
            raise _too_long(f"{self._max_bytes / 2**20:.3g} MB")
        self._on_load(size)

    def _broken(self, what: str, id: str) -> InvalidRequest:
        return InvalidRequest(
            f"{self._missing(what, id)} Send the history in `input` instead.",
            param="previous_response_id",
            code="previous_response_not_found",
        )

    def _not_found(self, id: str) -> NotFound:
        return NotFound(self._missing("The response", id), code="response_not_found")

    def _missing(self, what: str, id: str) -> str:
        return (
            f"{what} `{id[:_MAX_ID_LENGTH]}` was not found. A response is kept for "
            f"{self._ttl / 3600:.3g} hours, for the key that made it, unless `store` was false "
            "or the store fills up."
        )


def _too_long(limit: str) -> InvalidRequest:
    return InvalidRequest(
        f"The stored responses that this request refers to hold more than {limit}. "
        "Send a shorter history in `input` instead.",
        status=413,
        code="request_too_large",
    )


def _without_parsed(item: Json) -> Json:
    """An SDK adds a parsed copy to an answer, and clients send that back."""
    if _PARSED.isdisjoint(item):
        return item
    return {name: value for name, value in item.items() if name not in _PARSED}


def _link_of(record: _Record) -> tuple[_Addition, int]:
    link = _Addition(record.turn.items + output_of(record.response), record.turn.ancestors)
    return link, len(msgspec.msgpack.encode(link))


def output_of(response: bytes) -> list[Json]:
    return _read_output(response).output


def _is_reference(item: Json) -> bool:
    """Without a type, only its role tells a message from a reference."""
    return isinstance(item.get("id"), str) and bool(item.get("type") or "role" not in item)
