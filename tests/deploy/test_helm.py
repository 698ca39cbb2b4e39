import base64
import subprocess

import httpx
import pytest
import yaml

from tests.support import kitchen
from tests.support.gateway import openai_env
from tests.support.outside import ROOT, clean_environment, program
from tests.support.process import serving
from tests.support.upstream import Call, Reply
from tests.support.valkey import valkey  # noqa: F401

CHART = ROOT / "deploy/helm/agentpier"
SECRETS = {"AP_API_KEY": "made-up-admin-key-0123456789", "AP_VALKEY_URL": "valkey://valkey"}
MONITORED = {"enabled": True, "labels": {"release": "prometheus"}}


@pytest.fixture
def helm(tmp_path):
    def helm(*arguments, **values):
        (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
        command = [program("helm"), *arguments, CHART, "--values", tmp_path / "values.yaml"]
        env = clean_environment(tmp_path)
        return subprocess.check_output(command, env=env, text=True, stderr=subprocess.PIPE)

    return helm


@pytest.fixture
def render(helm):
    def render(**values):
        documents = yaml.safe_load_all(helm("template", "team", **values))
        return {document["kind"]: document for document in documents if document}

    return render


def pod(objects):
    return objects["Deployment"]["spec"]["template"]


def test_the_chart_passes_a_strict_lint(helm):
    assert "0 chart(s) failed" in helm(
        "lint", "--strict", secrets=SECRETS, serviceMonitor=MONITORED
    )


@pytest.mark.parametrize(
    ("values", "told"),
    [
        ({}, "secrets.AP_API_KEY"),
        ({"secrets": {"AP_API_KEY": "made-up"}}, "secrets.AP_VALKEY_URL"),
        ({"secrets": SECRETS, "existingSecret": "mine"}, "not both"),
        ({"secrets": SECRETS, "serviceMonitor": MONITORED | {"secretKey": "K"}}, "secrets.K"),
        ({"secrets": SECRETS | {"AP_API_KEY": 123456789012}}, "AP_API_KEY"),
        ({"secrets": SECRETS, "replicaCount": 5}, "replicaCount"),
        ({"secrets": SECRETS, "shutdown": {"drainSeconds": "60s"}}, "drainSeconds"),
        ({"secrets": SECRETS, "env": {"AP_DRAIN_SECONDS": 120}}, "shutdown.drainSeconds"),
        ({"secrets": SECRETS, "env": {"AP_PORT": 9000}}, "service.port"),
        ({"secrets": SECRETS, "files": {"prompts/a.md": "Hi"}}, "prompts/a.md"),
    ],
)
def test_values_that_cannot_work_are_refused(render, values, told):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        render(**values)
    assert told in failure.value.stderr


def test_an_existing_config_file_can_be_passed_as_it_is(helm, tmp_path):
    text = "# Ours\nprofiles:\n  helper: {model: sonnet}\n"
    (path := tmp_path / "agentpier.yaml").write_text(text)
    only = ("--show-only", "templates/configmap.yaml")
    rendered = helm("template", "team", f"--set-file=config={path}", *only, secrets=SECRETS)
    assert yaml.safe_load(rendered)["data"] == {"agentpier.yaml": text}


def test_selectors_and_secrets_name_what_exists(render):
    objects = render(existingSecret="mine", serviceMonitor=MONITORED, nodeSelector={"a": "b"})
    labels, service = pod(objects)["metadata"]["labels"], objects["Service"]
    monitor = objects["ServiceMonitor"]
    assert service["spec"]["selector"] == labels
    assert objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert (
        monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    )
    assert service["metadata"]["labels"][monitor["spec"]["jobLabel"]] == "agentpier"
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["endpoints"][0]["authorization"]["credentials"]["name"] == "mine"
    assert pod(objects)["spec"]["containers"][0]["envFrom"] == [{"secretRef": {"name": "mine"}}]
    assert pod(objects)["spec"]["nodeSelector"] == {"a": "b"}
    assert "Secret" not in objects


def test_a_pod_outlives_its_drain(render):
    spec = pod(render(secrets=SECRETS, shutdown={"delaySeconds": 7, "drainSeconds": 300}))["spec"]
    (container,) = spec["containers"]
    assert container["lifecycle"]["preStop"]["exec"]["command"] == ["sleep", "7"]
    assert {"name": "AP_DRAIN_SECONDS", "value": "300"} in container["env"]
    assert spec["terminationGracePeriodSeconds"] == 317


def test_new_secrets_bring_new_pods_and_a_new_config_does_not(render):
    before = pod(render(secrets=SECRETS))
    assert pod(render(secrets=SECRETS | {"GROQ_API_KEY": "made-up"})) != before
    assert pod(render(secrets=SECRETS, config=kitchen.config())) == before
    assert SECRETS["AP_API_KEY"] not in str(before)


async def test_a_gateway_runs_on_what_the_chart_renders(render, tmp_path, upstream, valkey):  # noqa: F811
    objects = render(
        secrets=SECRETS | openai_env(upstream) | {"AP_VALKEY_URL": valkey.url},
        env={"AP_MAX_CONCURRENT_RUNS": 1_000_000, "AP_TRACE_CONTENT": False},
        config=kitchen.config(),
        files={"kit.py": kitchen.TOOLS},
        serviceMonitor=MONITORED,
    )
    (container,) = pod(objects)["spec"]["containers"]
    env = {
        name: base64.b64decode(data).decode() for name, data in objects["Secret"]["data"].items()
    }
    env |= {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}
    files = {f"config/{name}": text for name, text in objects["ConfigMap"]["data"].items()}
    (endpoint,) = objects["ServiceMonitor"]["spec"]["endpoints"]
    upstream.script(Reply(calls=[Call("add", {"a": 1, "b": 2})]), Reply("Three"))
    async with (
        serving(tmp_path / "pod", env=env, files=files) as gateway,
        httpx.AsyncClient(
            base_url=gateway.url, headers={"host": "10.0.0.7:8000"}, timeout=60
        ) as cluster,
    ):
        await gateway.chat("helper")
        assert kitchen.results(upstream.last) == ["3"]
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert (await cluster.get(container[probe]["httpGet"]["path"])).status_code == 200
        key = env[endpoint["authorization"]["credentials"]["key"]]
        scraped = await cluster.get(endpoint["path"], headers={"authorization": f"Bearer {key}"})
        assert "agentpier_state_up 1" in scraped.text
