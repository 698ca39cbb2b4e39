"""How each gateway is installed, started and addressed."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.ports import free_port
from benchmarks.processes import GATEWAY_CORE, LOOPBACK, PORT_FILE, ROOT, BenchmarkError, Process

HOME = ROOT / ".bench"
AGENTPIER = Path(sys.executable).with_name("agentpier")
KEY = "sk-benchmark-made-up-key"
MODELS = {"openai": "gpt-4o", "anthropic": "claude-haiku-4-5", "google": "gemini-2.5-flash"}
TOOL_PROFILE = "with-tools"
LOOP_PROFILE = "with-python-tools"
UNLIMITED_KEY, LIMITED_KEY = f"{KEY}-unlimited", f"{KEY}-limited"
KEYS = {
    "unlimited": {"key": UNLIMITED_KEY},
    "limited": {
        "key": LIMITED_KEY,
        "rpm": 10**9,
        "tpm": 10**12,
        "max_concurrent": 10**4,
        "budget_usd": 10**6,
    },
}

_TENSORZERO = "2026.6.0"
_VLLM_ROUTER = "0.1.17"
_PORTKEY = "1.15.2"
# Newer releases of hono break Portkey's streams.
_HONO = ("hono@4.9.7", "@hono/node-server@1.13.3", "@hono/node-ws@1.2.0")
_LITELLM = "1.108.22"
_LITELLM_LISTS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
"""What it would otherwise download."""

# Portkey has no setting for its address, and would serve the whole network without a key.
_PORTKEY_ON_LOOPBACK = f"""
const {{ prototype }} = require("node:net").Server, {{ listen }} = prototype;
prototype.listen = function (port, _, ready) {{
  return listen.call(this, port, "{LOOPBACK}", ready);
}};
"""

_PYTHON_TOOL = '''
from agentpier import tool

@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''

# TensorZero's wheel holds the compiled gateway, and this is the only way in which it starts it.
_TENSORZERO_LAUNCHER = f"""
import pathlib, signal, urllib.parse
from tensorzero.tensorzero import _start_http_gateway

gateway = _start_http_gateway(
    config_file="tensorzero.toml",
    clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False,
)
pathlib.Path("{PORT_FILE}").write_text(str(urllib.parse.urlsplit(gateway.base_url).port))
signal.pause()
"""
_TENSORZERO_SETTINGS = """
[gateway]
disable_pseudonymous_usage_analytics = true
observability.enabled = false
"""
_TENSORZERO_MODEL = """
[models."{model}"]
routing = ["upstream"]
[models."{model}".providers.upstream]
type = "{wire}"
model_name = "{model}"
api_base = "{upstream}/v1/"
api_key_location = "env::UPSTREAM_KEY"
"""

_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 2048; }}
http {{
  access_log off; keepalive_requests 100000000; client_body_buffer_size 1m;
  client_body_temp_path tmp; proxy_temp_path tmp;
  fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  upstream provider {{ server {upstream}; keepalive 512; keepalive_requests 100000000; }}
  server {{
    listen {address};
    location / {{
      proxy_pass http://provider; proxy_http_version 1.1;
      proxy_set_header Connection ""; proxy_buffering off;
    }}
  }}
}}
"""


@dataclass(frozen=True)
class Site:
    """Where a gateway runs, and the addresses behind it."""

    directory: Path
    upstream: str
    mcp: str | None = None

    def write(self, name: str, text: str) -> Path:
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def base_url(self, wire: str) -> str:
        """As the vendor's SDK spells it."""
        return self.upstream + ("/v1" if wire == "openai" else "")


@dataclass(frozen=True)
class Gateway:
    title: str
    install: Callable[[], str]
    """Installs it unless that is done, and gives its version."""
    process: Callable[[Site], Process]
    headers: Callable[[Site, str], dict[str, str]] = lambda site, wire: {}
    """What a request needs to go out on a wire."""
    tool_fields: Mapping[str, Any] | None = None
    """What a request needs to have the MCP server's tools run."""
    warm_up: float = 0.5
    """Seconds of a load before it is timed."""
    base_path: str = ""
    model_prefix: str = ""
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """For a wire that it cannot send to our upstream, the wire that is measured in its place."""
    is_floor: bool = False
    """It does less than a gateway, so its figure is no rival to ours."""


def agentpier(
    site: Site,
    config: Mapping[str, Any] | None = None,
    variables: Mapping[str, str] | None = None,
    command: Sequence[object] = (AGENTPIER, "serve"),
) -> Process:
    """`agentpier serve` with its defaults, a key, and three providers."""
    providers = {wire: {"base_url": site.base_url(wire), "api_key": KEY} for wire in MODELS}
    settings: dict[str, Any] = {"providers": providers}
    if site.mcp:
        settings["mcp_servers"] = {"sums": {"url": site.mcp}}
        settings["python_tools"] = [site.write("local.py", _PYTHON_TOOL).name]
        settings["profiles"] = {
            TOOL_PROFILE: {"model": MODELS["openai"], "tools": ["sums.*"]},
            LOOP_PROFILE: {
                "model": MODELS["openai"],
                "tools": ["local.*"],
                "max_turns": 1000,
                "max_repeats": 2000,
            },
        }
    site.write("agentpier.yaml", json.dumps({**settings, **(config or {})}, indent=1))
    port = free_port()
    variables = {"AP_API_KEY": KEY, "AP_PORT": str(port), **(variables or {})}
    return Process(command, site.directory, port, core=GATEWAY_CORE, variables=variables)


def _tensorzero(site: Site) -> Process:
    models = (
        _TENSORZERO_MODEL.format(model=MODELS[wire], wire=wire, upstream=site.upstream)
        for wire in ("openai", "anthropic")
    )
    site.write("tensorzero.toml", _TENSORZERO_SETTINGS + "".join(models))
    command = [HOME / "tensorzero/bin/python", "-c", _TENSORZERO_LAUNCHER]
    return Process(command, site.directory, 0, core=GATEWAY_CORE, variables={"UPSTREAM_KEY": KEY})


def _vllm_router(site: Site) -> Process:
    port = free_port()
    command = [
        HOME / "vllm-router/bin/vllm-router",
        *("--host", LOOPBACK, "--port", port, "--worker-urls", site.upstream),
        *("--prometheus-host", LOOPBACK, "--prometheus-port", free_port()),
        *("--policy", "round_robin", "--log-level", "error"),
    ]
    return Process(command, site.directory, port, core=GATEWAY_CORE)


def _install_portkey() -> str:
    packages = [f"@portkey-ai/gateway@{_PORTKEY}", *_HONO]
    options = ["--save-exact", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
    _install("portkey", packages, ["npm", "install", "--prefix", ".", *options, *packages])
    return _PORTKEY


def _portkey(site: Site) -> Process:
    port = free_port()
    server = HOME / "portkey/node_modules/@portkey-ai/gateway/build/start-server.js"
    preload = site.write("loopback.cjs", _PORTKEY_ON_LOOPBACK)
    command = [program("node"), "--require", preload, server, "--headless", f"--port={port}"]
    variables = {"NODE_ENV": "production"}
    return Process(command, site.directory, port, core=GATEWAY_CORE, variables=variables)


def _portkey_headers(site: Site, wire: str) -> dict[str, str]:
    return {"x-portkey-provider": wire, "x-portkey-custom-host": f"{site.upstream}/v1"}


def _install_wheel(name: str, release: str, extras: str = "") -> str:
    uv, package = str(Path(sys.executable).with_name("uv")), f"{name}{extras}=={release}"
    _install(
        name,
        [package],
        [uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, "."],
        [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", "bin/python", package],
    )
    return release


def _litellm(site: Site) -> Process:
    models = [
        {
            "model_name": model,
            "litellm_params": {
                "model": f"{wire.replace('google', 'gemini')}/{model}",
                "api_base": site.base_url(wire),
                "api_key": KEY,
            },
        }
        for wire, model in MODELS.items()
    ]
    settings: dict[str, Any] = {"model_list": models, "general_settings": {"master_key": KEY}}
    if site.mcp:
        settings["mcp_servers"] = {"sums": {"url": site.mcp, "transport": "http"}}
    config = site.write("config.yaml", json.dumps(settings, indent=1))
    port = free_port()
    command = [HOME / "litellm/bin/litellm", "--config", config, "--host", LOOPBACK, "--port", port]
    variables = {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_LISTS}
    variables |= {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
    return Process(command, site.directory, port, core=GATEWAY_CORE, variables=variables)


def _relay(site: Site) -> Process:
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.relay", port, site.upstream]
    variables = {"PYTHONPATH": str(ROOT)}
    return Process(command, site.directory, port, core=GATEWAY_CORE, variables=variables)


def _nginx_version() -> str:
    banner = subprocess.run([program("nginx"), "-v"], capture_output=True, text=True).stderr
    return banner.strip().rpartition("/")[2]


def _nginx(site: Site) -> Process:
    port = free_port()
    upstream = site.upstream.removeprefix("http://")
    config = site.write(
        "nginx.conf", _NGINX.format(upstream=upstream, address=f"{LOOPBACK}:{port}")
    )
    command = [program("nginx"), "-e", "stderr", "-p", site.directory, "-c", config]
    return Process(command, site.directory, port, core=GATEWAY_CORE)


def program(*names: str) -> str:
    """The first of these programs that is installed."""
    path = os.pathsep.join([str(ROOT / ".tools/bin"), os.environ["PATH"], "/usr/sbin"])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    raise BenchmarkError(f"{names[0]} is not installed.")


def _install(name: str, packages: list[str], *commands: list[str]) -> None:
    stamp = HOME / name / "installed.txt"
    if stamp.exists() and stamp.read_text().split() == packages:
        return
    print(f"Installing {name} into {stamp.parent}", file=sys.stderr)
    stamp.parent.mkdir(parents=True, exist_ok=True)
    for command, *arguments in commands:
        if subprocess.run([program(command), *arguments], cwd=stamp.parent).returncode:
            raise BenchmarkError(f"{name} could not be installed.")
    stamp.write_text("\n".join(packages))


GATEWAYS = {
    "agentpier": Gateway(
        "Agentpier",
        lambda: version("agentpier"),
        lambda site: agentpier(site, {"keys": KEYS}),
        tool_fields={"model": TOOL_PROFILE},
    ),
    "tensorzero": Gateway(
        "TensorZero",
        lambda: _install_wheel("tensorzero", _TENSORZERO),
        _tensorzero,
        base_path="/openai",
        model_prefix="tensorzero::model_name::",
        # Its two Gemini providers have no setting for their address.
        stand_ins={"google": "openai"},
    ),
    "vllm-router": Gateway(
        "vllm-router", lambda: _install_wheel("vllm-router", _VLLM_ROUTER), _vllm_router
    ),
    # Node compiles as it goes: Portkey's cost halves over its first 5,000 requests or so.
    "portkey": Gateway("Portkey", _install_portkey, _portkey, _portkey_headers, warm_up=3),
    "litellm": Gateway(
        "LiteLLM",
        lambda: _install_wheel("litellm", _LITELLM, "[proxy]"),
        _litellm,
        tool_fields={
            "tools": [{"type": "mcp", "server_url": "litellm_proxy", "require_approval": "never"}]
        },
    ),
    "relay": Gateway(
        "Python relay", lambda: f"on uvicorn {version('uvicorn')}", _relay, is_floor=True
    ),
    "nginx": Gateway("nginx", _nginx_version, _nginx, is_floor=True),
}
