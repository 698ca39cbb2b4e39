"""Walks an official SDK's request types, so that a test can send all that they define.

`cases(MessageCreateParams)` gives one `Case` for each optional field and each member of a union.
Whatever tells its `value` from its `without` must show at the upstream, or be reported.
"""

import collections.abc
import types
import typing
from dataclasses import dataclass
from typing import get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

_ABSENT = object()
_WRAPPERS = (typing.Required, typing.NotRequired, typing.Annotated)


@dataclass(frozen=True)
class Case:
    path: tuple[str, ...]
    """Field names, and `<type>` for one of a union, as in `("tools", "<custom>", "format")`."""
    value: object
    """The smallest whole request that has it."""
    without: object
    """The same request, less the last field or list entry on the path."""

    def __str__(self):
        return ".".join(self.path)


def cases(shape, examples=None, *, depth=99, stop=()):
    """`examples` gives values by field name, where any text or number would not do.

    The walk goes no deeper than `depth` fields, and not into the fields named in `stop`. A type
    that occurs in several places is walked in the first.
    """
    walk = _Walk(examples or {}, stop)
    return [Case(*case) for case in walk.variants(shape, "", depth) if case[0]]


class _Walk:
    def __init__(self, examples, stop):
        self._examples = examples
        self._stop = stop
        self._seen = set()

    def smallest(self, hint, name):
        if name in self._examples:
            return self._examples[name]
        return self._smallest(_members(hint)[0], name)

    def _smallest(self, member, name):
        if is_typeddict(member):
            fields = _fields(member).items()
            needed = {n: h for n, h in fields if n == "type" or _is_required(h)}
            return {n: self.smallest(hint, n) for n, hint in needed.items()}
        if get_origin(member) is typing.Literal:
            return get_args(member)[-1 if name != "type" else 0]
        if _is_list(member):
            return [self.smallest(get_args(member)[0], f"{name}[]")]
        if member is object or get_origin(member) in (dict, collections.abc.Mapping):
            return {"some": "thing"}
        return self._examples.get(name, {bool: True, int: 17, float: 0.5}.get(member, f"a_{name}"))

    def variants(self, hint, name, depth):
        """Triples of a path, a value of type `hint`, and that value without the path's end."""
        members = _members(hint)
        for member in members:
            value = self._smallest(member, name)
            if is_typeddict(member):
                tag = (f"<{value.get('type', member.__name__)}>",) if len(members) > 1 else ()
                yield tag, value, _ABSENT
                for path, *pair in self._optional(member, value, depth):
                    yield (*tag, *path), *pair
            elif _is_list(member):
                for path, entry, without in self.variants(get_args(member)[0], f"{name}[]", depth):
                    yield path, [entry], [] if without is _ABSENT else [without]
            else:
                yield (), value, _ABSENT

    def _optional(self, shape, smallest, depth):
        if depth == 0 or shape in self._seen:
            return
        self._seen.add(shape)
        for name, hint in _fields(shape).items():
            if name in self._examples or name in self._stop:
                found = [((), self.smallest(hint, name), _ABSENT)]
            else:
                found = self.variants(hint, name, depth - 1)
            for path, value, without in found:
                if value != smallest.get(name):
                    less = smallest if without is _ABSENT else smallest | {name: without}
                    yield (name, *path), smallest | {name: value}, less


def _fields(shape):
    return get_type_hints(shape, include_extras=True)


def _is_required(hint):
    while get_origin(hint) is typing.Annotated:
        hint = get_args(hint)[0]
    return get_origin(hint) is typing.Required


def _members(hint):
    if get_origin(hint) in _WRAPPERS:
        return _members(get_args(hint)[0])
    if get_origin(hint) in (typing.Union, types.UnionType):
        return [member for part in get_args(hint) for member in _members(part)]
    if hasattr(hint, "__value__"):  # An alias of a recursive type.
        return _members(hint.__value__)
    # Unions also admit the SDK's answer classes, whose fields the dictionaries repeat.
    return [] if hint is type(None) or hasattr(hint, "model_fields") else [hint]


def _is_list(member):
    origin = get_origin(member)
    is_collection = isinstance(origin, type) and issubclass(origin, collections.abc.Iterable)
    return is_collection and not issubclass(origin, collections.abc.Mapping)
