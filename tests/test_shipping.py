"""The gateway as people get it: a wheel away from the checkout, and the compose stack."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from contextlib import contextmanager

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.ports import free_port
from tests.support.ollama import real_ollama  # noqa: F401
from tests.support.outside import ROOT, clean_environment, program

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DOCKERFILE = (ROOT / "Dockerfile").read_text()
GPU = ("-f", "docker-compose.yml", "-f", "docker-compose.gpu.yml")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder that holds the wheel's files, as site-packages would."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


@contextmanager
def serving(site, directory, *arguments, **variables):
    """The wheel's `agentpier serve`, and a client for it."""
    module, _, name = PROJECT["project"]["scripts"]["agentpier"].partition(":")
    script = f"import {module} as m; assert m.__file__.startswith({str(site)!r}); m.{name}()"
    environment = clean_environment(directory, PYTHONPATH=str(site), **variables)
    command = [sys.executable, "-u", "-c", script, "serve", *arguments]
    with subprocess.Popen(
        command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert any(variables["AP_PORT"] in line for line in process.stdout)
            url = f"http://127.0.0.1:{variables['AP_PORT']}"
            with httpx.Client(base_url=url, timeout=180) as client:
                yield client
        finally:
            process.terminate()


def ask(client, model, **options):
    body = {"model": model, "messages": [{"role": "user", "content": "What time is it?"}]}
    return client.post("/v1/chat/completions", json=body, **options)


def compose(directory, *arguments, dotenv=None):
    """The stack's services, as Compose reads them beside a given `.env`."""
    for path in ROOT.glob("docker-compose*.yml"):
        shutil.copy(path, directory)
    if dotenv:
        (directory / ".env").write_text(dotenv)
    command = [program("docker-compose"), *arguments, "config", "--format", "json"]
    output = subprocess.check_output(command, cwd=directory, env=clean_environment(directory))
    return json.loads(output)["services"]


def files(folder):
    found = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in found if path.is_file()}


def test_the_wheel_holds_every_file_of_the_package(site):
    assert files(site / "agentpier") == files(ROOT / "app" / "agentpier")


def test_the_wheel_serves_the_demo_outside_the_checkout(site, tmp_path):
    with serving(site, tmp_path, "--demo", AP_PORT=str(free_port())) as client:
        assert ask(client, "auto").json()["choices"][0]["message"]["content"]


@pytest.mark.parametrize("name", ["runtime", *PROJECT["dependency-groups"]])
def test_a_lock_file_satisfies_pyproject_and_names_no_address(name):
    lock = (ROOT / "requirements" / f"{name}.txt").read_text()
    pinned = dict(re.findall(r"^([\w.-]+)==(\S+)", lock, re.MULTILINE))
    for line in PROJECT["dependency-groups"].get(name, PROJECT["project"]["dependencies"]):
        wanted = Requirement(line)
        version = pinned.get(canonicalize_name(wanted.name))
        assert version and version in wanted.specifier, f"{line} is not locked: run `make lock`"
    assert "://" not in lock


def test_the_stack_publishes_only_the_gateway_and_only_on_loopback(tmp_path):
    services = compose(tmp_path)
    ports = [(name, p["host_ip"]) for name in services for p in services[name].get("ports", ())]
    assert ports == [("gateway", "127.0.0.1")]


@pytest.mark.parametrize(
    ("arguments", "dotenv", "model"),
    [((), None, "qwen3:4b"), (GPU, None, "qwen3:14b"), (GPU, "OLLAMA_MODEL=phi4", "phi4")],
)
def test_the_stack_pulls_the_model_that_the_gateway_uses(tmp_path, arguments, dotenv, model):
    services = compose(tmp_path, *arguments, dotenv=dotenv)
    assert {services[name]["environment"]["OLLAMA_MODEL"] for name in ("gateway", "pull")} == {
        model
    }
    assert ("nvidia" in json.dumps(services["ollama"])) == bool(arguments)


def test_dotenv_brings_keys_into_the_container_but_not_the_hosts_addresses(tmp_path):
    dotenv = "GROQ_API_KEY=made-up\nAP_PORT=9000\nAP_HOST=127.0.0.1\nOLLAMA_HOST=localhost\n"
    gateway = compose(tmp_path, dotenv=dotenv)["gateway"]
    names = ("GROQ_API_KEY", "AP_PORT", "AP_HOST", "OLLAMA_HOST")
    found = [gateway["environment"][name] for name in names]
    assert found == ["made-up", "8000", "0.0.0.0", "ollama:11434"]
    assert gateway["ports"][0]["published"] == "9000"


@pytest.mark.parametrize("key", [None, "made-up-admin-key-0123456789"])
def test_the_stacks_environment_gives_a_working_assistant(site, tmp_path, real_ollama, key):  # noqa: F811
    dotenv = f"OLLAMA_MODEL={real_ollama.model}\nAP_API_KEY={key or ''}\n"
    variables = compose(tmp_path, dotenv=dotenv)["gateway"]["environment"] | {
        "AP_PORT": str(free_port()),
        "AP_DATA_DIR": str(tmp_path / "data"),
        "OLLAMA_HOST": real_ollama.url,
    }
    inside = tmp_path / "app"
    shutil.copytree(ROOT / "config", inside / "config")
    _, *health_check = json.loads(re.search(r"^ +CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
    with serving(site, inside, **variables) as client:
        subprocess.run([sys.executable, *health_check], env=variables, check=True)
        assert client.get("/v1/models").status_code == (401 if key else 200)
        client.headers["authorization"] = f"Bearer {key}"
        assert client.get("/v1/models", headers={"host": "other.example"}).status_code == 403
        answer = ask(client, "assistant", headers={"host": "gateway:8000"})
        assert answer.status_code == 200, answer.text
        assert answer.headers["x-agentpier-model"] == real_ollama.model
