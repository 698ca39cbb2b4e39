"""What holds of the dashboard's files without a browser."""

import re
from pathlib import Path

import pytest

from agentpier.api import dashboard


@pytest.mark.parametrize("path", ["/", "/docs", "/static/js/main.js"])
async def test_files_are_open_and_come_with_a_strict_policy(start, path):
    gw = await start(env={"AP_API_KEY": "made-up-admin-key-0123456789"})
    response = await gw.http.get(path, headers={"authorization": ""})
    policy = response.headers["content-security-policy"]
    assert response.status_code == 200
    assert "default-src 'none'" in policy
    assert not re.search(r"unsafe|http|\*", policy)


@pytest.mark.parametrize("name", ["nothing.js", "js", "%2e%2e/dashboard.py", "%00"])
async def test_only_the_static_files_are_served(start, name):
    gw = await start()
    assert (await gw.http.get(f"/static/{name}")).status_code == 404


def test_no_script_parses_text_as_markup():
    scripts = list(Path(dashboard.__file__).with_name("static").rglob("*.js"))
    sinks = re.compile(r"(inner|outer|Adjacent)HTML|DOMParser|document\.write")
    assert scripts
    assert [path.name for path in scripts if sinks.search(path.read_text())] == []
