import gc
import os
import signal
import time

import pytest
import trustme
from hypothesis import HealthCheck, settings

from agentpier.runtime import doubt
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import start
from tests.support.patience import patience

__all__ = ["patience", "start"]

# As in `agentpier serve`. With the default, a third of collection goes on looking for garbage.
gc.set_threshold(20_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

_KEPT = ("PATH", "LANG", "TMPDIR", "SSL_CERT_", "REQUESTS_CA_", "PYTEST_", "AGENTPIER_", "HF_")


def pytest_collection_modifyitems(items):
    """A long test that began last would keep the run going while the other workers had nothing."""
    items.sort(key=lambda item: item.get_closest_marker("long") is None)


def pytest_collection_finish():
    """What has been imported stays, so no collection of garbage needs to walk it again."""
    gc.freeze()


def pytest_runtest_setup():
    """Budgets and usage go by the day in UTC, so no test starts just before that ends."""
    if (left := -time.time() % 86_400) < 45:
        time.sleep(left + 1)


@pytest.fixture(scope="session", autouse=True)
def _no_real_credentials(tmp_path_factory):
    """No test can reach a real model: this machine's keys, logins and Ollama are out of sight."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if not name.startswith(_KEPT)]:
            patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("AP_DISCOVER_OLLAMA", "false")
        patch.setenv("AP_DISCOVER_CLAUDE_LOGIN", "false")
        if not os.environ.get("AGENTPIER_LIVE"):
            # Every SDK client loads the authorities anew, and the real ones take it 25 ms.
            authority = tmp_path_factory.mktemp("authority") / "ca.pem"
            trustme.CA().cert_pem.write_to_path(authority)
            patch.setenv("SSL_CERT_FILE", str(authority))
        yield


@pytest.fixture(scope="session", autouse=True)
def _children_hear_signals():
    """A background job ignores SIGINT, `nohup` SIGHUP. Children inherit that, but not a handler."""
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    """Tests write whole files, so a gateway in this process waits a tenth as long for the rest."""
    tenths = {
        why: doubt.Wait(*(seconds / 10 for seconds in wait)) for why, wait in doubt.WAITS.items()
    }
    monkeypatch.setattr(doubt, "WAITS", tenths)


@pytest.fixture
async def upstream():
    async with FakeOpenAI() as fake:
        yield fake
