import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.outside import ROOT, clean_environment, program

REPLICAS = ("--env-file", ".env", "-f", "deploy/docker-compose.replicas.yml")
MONITORING = ("--profile", "monitoring")
ADMIN = "made-up-admin-key-0123456789"


@pytest.fixture
def stack(tmp_path):
    """What Compose makes of a copy of the files, away from any real `.env`."""
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    for folder in ("deploy", "config"):
        shutil.copytree(ROOT / folder, tmp_path / folder)

    def stack(*arguments, dotenv=f"AP_API_KEY={ADMIN}"):
        (tmp_path / ".env").write_text(dotenv)
        command = [program("docker-compose"), *arguments, "config", "--format", "json"]
        options = {"cwd": tmp_path, "env": clean_environment(tmp_path), "stderr": subprocess.PIPE}
        return json.loads(subprocess.check_output(command, text=True, **options))

    return stack


def test_two_replicas_share_a_valkey_that_nothing_else_can_reach(stack):
    services = stack(*REPLICAS, *MONITORING)["services"]
    gateway = services["gateway"]
    assert (gateway["deploy"]["replicas"], gateway.get("ports")) == (2, None)
    assert gateway["environment"]["AP_VALKEY_URL"] == "valkey://valkey:6379/0"
    assert float(gateway["environment"]["AP_DRAIN_SECONDS"]) + 5 < int(
        gateway["stop_grace_period"].removesuffix("s")
    )
    assert list(services["valkey"]["networks"]) == ["state"]
    assert {name for name in services if "state" in services[name]["networks"]} == {
        "gateway",
        "valkey",
    }


def test_replicas_do_not_start_without_an_admin_key(stack):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        stack(*REPLICAS, dotenv="")
    assert "AP_API_KEY" in failure.value.stderr


@pytest.mark.parametrize("files", [(), REPLICAS])
def test_the_profile_adds_monitoring_on_loopback_with_files_that_exist(stack, files):
    services = stack(*files, *MONITORING)["services"]
    assert services.keys() - stack(*files)["services"].keys() == {"prometheus", "grafana"}
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        mounts = [mount for mount in service.get("volumes", ()) if mount["type"] == "bind"]
        assert all(Path(mount["source"]).exists() for mount in mounts)


@pytest.mark.parametrize("files", [(), REPLICAS])
@pytest.mark.parametrize(("more", "key"), [("", ADMIN), ("AP_SCRAPE_KEY=made-up", "made-up")])
def test_prometheus_finds_its_key_where_its_config_looks(stack, files, more, key):
    found = stack(*files, *MONITORING, dotenv=f"AP_API_KEY={ADMIN}\n{more}")
    scraping = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    (mounted,) = found["services"]["prometheus"]["configs"]
    assert mounted["target"] == scraping["scrape_configs"][0]["authorization"]["credentials_file"]
    assert found["configs"][mounted["source"]]["content"] == key
