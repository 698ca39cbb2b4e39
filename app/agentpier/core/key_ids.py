"""A key's name, which people type, and its id, which owns its runs, spend, files and sign-ins.

The two are the same unless an earlier key had the name. The id then has an ending, so that the new
key inherits nothing. `Caller.name` is an id, and `Keyring.id_of` finds the one that a person means.
"""

import re

_ENDING = re.compile(r"~(\d+|config)\Z")


def stored_id(name: str, generation: int) -> str:
    return name if generation == 1 else f"{name}~{generation}"


def config_id(name: str) -> str:
    """The id of a key in the config whose name a stored key had first."""
    return f"{name}~config"


def name_of(id: str) -> str:
    return _ENDING.sub("", id)


def id_in_config(id: str) -> str:
    """What the config calls a key. Its own go by their names, and a stored key by its id."""
    name = name_of(id)
    return name if id == config_id(name) else id


def can_mean(text: str, id: str) -> bool:
    """Whether `text` is the name of the key with this id, or spells out that very id."""
    return name_of(text) == name_of(id) and exact_id(text) in (None, id)


def exact_id(text: str) -> str | None:
    """The id that `text` spells out, or None for a bare name. The first `ann` is `ann~1`."""
    return None if name_of(text) == text else text.removesuffix("~1")
