from contextlib import AsyncExitStack

import pytest

from tests.support.pair import Pair
from tests.support.upstream import Reply
from tests.support.wires import WIRES, config_for


@pytest.fixture
async def pair_on(start):
    async with AsyncExitStack() as stack:

        async def pair_on(wire, model=None, more=None, files=None, **profile):
            fake = await stack.enter_async_context(WIRES[wire][0]())
            fake.default = Reply("Fine.")
            config = config_for(wire, fake, **profile) | (more or {})
            config["profiles"]["it"]["model"] = model or WIRES[wire][1]
            return Pair(await start(config, files=files), fake)

        yield pair_on
