import pytest

from tests.support.fake_tasks import FakeTasks
from tests.support.gateway import openai_env


@pytest.fixture
async def upstream():
    async with FakeTasks() as fake:
        yield fake


@pytest.fixture
async def gateway(start, upstream):
    return await start(env=openai_env(upstream))
