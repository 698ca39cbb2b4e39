"""Runs a decoder over bytes the way that the transport does."""

from agentpier.core.answer import Answer
from tests.support.upstream import split_randomly


def decode_parts(decoder, data, *, stream=True, seed=0):
    parts = []
    if stream:
        frames = decoder.framing()
        for piece in (*split_randomly(data, seed), b"\n\n"):
            for frame in frames.feed(piece):
                decoder.frame(frame, parts)
    else:
        decoder.whole(data, parts)
    decoder.close(parts)
    return parts


def decode(decoder, data, **options):
    return Answer(decode_parts(decoder, data, **options))
