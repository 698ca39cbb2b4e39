"""A body as a provider reads it."""

import msgspec

from agentpier.formats.codec import encode


def as_sent(body):
    """A translated body can hold structs and pieces that are JSON already."""
    return msgspec.json.decode(encode(body))
