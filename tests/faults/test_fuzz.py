"""Damaged answers on each wire, carried through a gateway into each dialect."""

import json
import os
import random
import re

import pytest

from tests.support.upstream import Call, Raw, Reply
from tests.support.wires import DIALECTS, WIRES, config_for

ROUNDS = int(os.environ.get("AGENTPIER_FUZZ_ROUNDS", "200"))
SOUND = Reply(
    "Tide at 12 — 潮 🌊",
    [Call("tide", {"port": "Oban"}), Call("now")],
    reasoning="Look it up.",
    cached_tokens=3,
)
ODD_VALUES = [
    "null", "true", "0", "-1", "1", "7", "1.5", "1e999", str(10**30), str(10**400), '""', '"x"',
    r'"\ud800"', r'"\u0000\r\n"', "[]", "{}", "[null]", "[[]]", "[{}]", '{"type":[]}', '{"a":1}',
    "[" * 5000 + "]" * 5000,
]  # fmt: skip
_HOLE = "<hole>"


def slots(value):
    """Each container in a JSON value, with each of its keys."""
    keys = value if type(value) is dict else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from slots(value[key])


def damage_json(rng, frame):
    found = re.search(rb"\{.*\}", frame)
    try:
        value = json.loads(found[0] if found else b"")
        container, key = rng.choice(list(slots(value)))
    except (ValueError, IndexError, RecursionError):
        return frame
    if rng.random() < 0.2:
        del container[key]
    else:
        container[key] = _HOLE
    text = json.dumps(value).replace(f'"{_HOLE}"', rng.choice(ODD_VALUES))
    return frame[: found.start()] + text.encode() + frame[found.end() :]


def damage(rng, frames):
    for _ in range(rng.choice((1, 1, 2, 3))):
        at, other = rng.randrange(len(frames)), rng.randrange(len(frames))
        cut = rng.randrange(len(frames[at]) + 1)
        match rng.randrange(10):
            case 0:
                frames[at] = b""
            case 1:
                frames.insert(other, frames[at])
            case 2:
                frames[at], frames[other] = frames[other], frames[at]
            case 3:
                frames[at] = frames[at][:cut] + rng.randbytes(1) + frames[at][cut + 1 :]
            case 4:
                frames[at:] = [frames[at][:cut]]
            case _:
                frames[at] = damage_json(rng, frames[at])
    return b"".join(frames)


@pytest.mark.parametrize("wire", WIRES)
async def test_a_damaged_answer_ends_whole_or_in_an_error_that_is_not_ours(start, wire, caplog):
    async with WIRES[wire][0]() as fake:
        gateway = await start(config_for(wire, fake, turn_timeout=20))
        outcomes = set()
        for seed in range(ROUNDS):
            rng = random.Random(seed)
            dialect, stream = rng.choice(DIALECTS), rng.random() < 0.7

            def step(body, rng=rng, stream=stream, seed=seed):
                if stream:
                    frames = list(fake.frames(SOUND, body))
                    split = seed if seed % 10 == 0 else None
                    return Raw(damage(rng, frames), content_type=fake.stream_type, seed=split)
                whole = json.dumps(fake.whole(SOUND, body)).encode()
                return Raw(damage(rng, [whole]), content_type="application/json")

            fake.default = step
            response = await dialect.post(gateway, stream=stream)
            outcomes.add(dialect.error_of(response) is None)
            assert response.status_code != 500, seed
            assert "turn_timeout" not in response.text, seed
            assert "ERROR" not in caplog.text, seed
        assert outcomes == {True, False}
        assert len(fake.requests) == ROUNDS


@pytest.mark.parametrize("wire", WIRES)
async def test_absurd_token_counts_spoil_neither_the_answer_nor_the_books(start, wire, caplog):
    async with WIRES[wire][0]() as fake:
        gateway = await start(config_for(wire, fake))
        for count in (-5, 10**30, 10**400):
            fake.script(Reply("Fine.", input_tokens=count, output_tokens=count))
            usage = (await gateway.chat("it", stream=True)).usage
            assert (usage is None and count < 0) or 0 <= usage.completion_tokens < 2**53
        assert (await gateway.http.get("/usage")).status_code == 200
        assert "ERROR" not in caplog.text
