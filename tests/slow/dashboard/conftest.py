"""Real Chromium in front of a real gateway. An error in the browser's console fails the test."""

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import openai_env, starter
from tests.support.outside import clean_environment, program

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SHOP = '''
from agentpier import tool

@tool
def echo(text: str) -> str:
    """Say it back."""
    return text

@tool
def refund(order: int, amount: float) -> str:
    """Give money back."""
    return f"Refunded {amount:g} on {order}"
'''

expect.set_options(timeout=45_000)


@pytest.fixture
def tolerated():
    """Parts of the console messages that a test provokes: Chromium logs each failed request."""
    return []


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(tmp_path_factory):
    """A module's tests share it, so they and their fixtures must share an event loop too."""
    path = program("chromium", "chromium-browser", "google-chrome")
    variables = clean_environment(tmp_path_factory.mktemp("browser"))
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=FLAGS, env=variables)
        yield browser
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def start(tmp_path):
    async with starter(tmp_path) as start:
        yield start


@pytest_asyncio.fixture(loop_scope="module")
async def upstream():
    async with FakeOpenAI() as fake:
        yield fake


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, tolerated):
    """It has a context of its own, so no storage or connection is left from another test."""
    errors = []
    async with await browser.new_context() as context:
        page = await context.new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.stack))
        yield page
    assert [error for error in errors if not any(part in error for part in tolerated)] == []


@pytest.fixture
def shop(start, upstream):
    """Starts a gateway whose profile `shop` has two tools, of which `refund` needs approval."""

    async def shop(env=None, **config):
        profile = {"model": "gpt-4o", "tools": ["shop.*"], "approve": ["shop.refund"]}
        config = {"python_tools": ["shop.py"], "profiles": {"shop": profile}, **config}
        return await start(config, openai_env(upstream) | (env or {}), {"shop.py": SHOP})

    return shop
