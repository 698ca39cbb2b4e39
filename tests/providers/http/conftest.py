import asyncio

import pytest
import uvloop

from tests.support.raw_server import RawServer, private_tls


def pytest_asyncio_loop_factories(config, item):
    """The server runs on uvloop, and the library on whatever loop its caller has."""
    return {"asyncio": asyncio.SelectorEventLoop, "uvloop": uvloop.new_event_loop}


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    return private_tls(tmp_path_factory.mktemp("authority"))


@pytest.fixture
async def server():
    async with RawServer() as server:
        yield server


@pytest.fixture(params=["http", "https"])
async def either(request, tls):
    async with RawServer(*tls) if request.param == "https" else RawServer() as server:
        yield server
