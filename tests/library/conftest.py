import pytest

from tests.support.gateway import openai_env
from tests.support.upstream import Reply


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def openai(upstream, monkeypatch):
    """The fake, as the provider that the variables name."""
    for name, value in (openai_env(upstream) | {"AP_MODEL": "gpt-4o"}).items():
        monkeypatch.setenv(name, value)
    upstream.default = Reply("ok")
    return upstream
