"""The files in deploy/, against a real Prometheus that scrapes a real gateway."""

import json
import math
import re
import shutil
import subprocess
from contextlib import asynccontextmanager, suppress

import httpx
import pytest
import yaml

from agentpier.core import events
from benchmarks.ports import free_port
from tests.support import kitchen
from tests.support.gateway import eventually, openai_env
from tests.support.outside import ROOT, clean_environment, program
from tests.support.process import serving
from tests.support.upstream import Call, Failure, Reply

DEPLOY = ROOT / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/agentpier.json").read_text())
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
SCRAPE_KEY = "made-up-scrape-key-0123456789"


@asynccontextmanager
async def prometheus(directory, *targets):
    """The shipped config, with quicker clocks and loopback addresses in place of Docker's DNS."""
    shutil.copytree(DEPLOY / "prometheus", directory)
    config = yaml.safe_load((directory / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "200ms"}
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": targets}]
    job["authorization"]["credentials_file"] = "key"
    (directory / "key").write_text(SCRAPE_KEY)
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]
    command = [program("prometheus"), *flags, f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=directory, env=clean_environment(directory)) as process:
        try:
            async with httpx.AsyncClient(base_url=f"http://{address}", timeout=30) as client:

                async def is_ready():
                    with suppress(httpx.TransportError):
                        return (await client.get("/-/ready")).is_success

                async def query(expression):
                    answer = await client.get("/api/v1/query", params={"query": expression})
                    assert answer.is_success, answer.text
                    found = answer.json()["data"]["result"]
                    return [row["metric"] for row in found if math.isfinite(float(row["value"][1]))]

                await eventually(is_ready)
                yield query
        finally:
            process.kill()


def dashboard_queries():
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            query = re.sub(r"\$__\w+", "5m", target["expr"]).replace("$source", ".*")
            yield query, set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))


def alert_queries():
    """With `bool`, a rule gives its figure whether or not that is over the threshold."""
    for rule in RULES:
        if not rule["expr"].startswith("absent"):
            labels = set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"])))
            yield re.sub(r"(>|==) ([\d.]+)$", r"\1 bool \2", rule["expr"].strip()), labels


async def cause_everything(gateway, upstream):
    upstream.script(Reply(calls=[Call("explode")], cached_tokens=4), Reply("ok"))
    assert (await gateway.post("helper")).is_success
    upstream.script(*[Failure(500, headers={"retry-after": "60"})] * 2)
    assert (await gateway.post("failing")).is_server_error


@pytest.mark.long
async def test_every_query_gives_data_and_the_alerts_see_trouble(tmp_path, upstream):
    config = kitchen.config() | {
        "keys": {"prometheus": {"key": SCRAPE_KEY, "models": [], "can_scrape": True}}
    }
    config["profiles"]["failing"] = {"model": "gpt-4o", "fallbacks": ["gpt-4o-mini"]}
    env = {**openai_env(upstream), "AP_API_KEY": "made-up-admin-key-0123456789"}
    broken = {"AP_FALLBACK_TO_MOCK": "true", "AP_VALKEY_URL": f"valkey://127.0.0.1:{free_port()}"}
    async with (
        serving(tmp_path / "good", config, env, {"kit.py": kitchen.TOOLS}) as good,
        serving(tmp_path / "broken", env=broken) as on_mock,
        prometheus(
            tmp_path / "prometheus",
            *(gateway.url.removeprefix("http://") for gateway in (good, on_mock)),
            f"127.0.0.1:{free_port()}",
        ) as query,
    ):
        # A rate needs a counter to have been scraped both before and after it grows.
        for times in (1, 2):
            await cause_everything(good, upstream)
            await on_mock.chat()
            scraped = f"sum(agentpier_runs_total) == {3 * times}"
            await eventually(lambda scraped=scraped: query(scraped))

        for expression, labels in (*dashboard_queries(), *alert_queries()):
            rows = await query(expression)
            assert rows, expression
            assert labels <= rows[0].keys(), expression

        async def raised(*names):
            found = {row["alertname"].removeprefix("Agentpier") for row in await query("ALERTS")}
            return found >= {*names} and found

        failing = ("RunsFailing", "ProviderFailing", "ToolFailing")
        found = await eventually(lambda: raised("ReplicaDown", "StoreDown", "OnTheMock", *failing))
        assert found.isdisjoint({"SlowFirstToken", "SpendHigh"})
        for gateway in (good, on_mock):
            gateway.process.kill()
        await eventually(lambda: raised("Down"))


def test_prometheus_accepts_the_shipped_files(tmp_path):
    command = [program("promtool"), "check", "config", "--syntax-only", "prometheus.yml"]
    subprocess.run(command, cwd=DEPLOY / "prometheus", env=clean_environment(tmp_path), check=True)


def test_the_reference_has_every_event_with_its_fields_and_every_alert():
    reference = (ROOT / "docs/observability.md").read_text()
    rows = dict(re.findall(r"^\| `([\w.]+)` \|(.*?)\|", reference, re.MULTILINE))
    common = set(events.ToolEvent.__struct_fields__)
    for kind in vars(events).values():
        if isinstance(kind, type) and issubclass(kind, events.Event) and not kind.__subclasses__():
            documented = re.findall(r"`(\w+)`", rows[kind.__struct_config__.tag])
            assert set(documented) == set(kind.__struct_fields__) - common, kind
    assert {rule["alert"] for rule in RULES} <= rows.keys()
