"""How each gateway is installed, started and addressed."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.processes import GATEWAY_CORE, LOOPBACK, ROOT, BenchmarkError, Process, free_port

HOME = ROOT / ".bench"
AGENTPIER = Path(sys.executable).with_name("agentpier")
KEY = "sk-benchmark-made-up-key"
MODELS = {"openai": "gpt-4o", "anthropic": "claude-haiku-4-5", "google": "gemini-2.5-flash"}
TOOL_PROFILE = "with-tools"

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


def agentpier(
    site: Site, config: Mapping[str, Any] | None = None, variables: Mapping[str, str] | None = None
) -> Process:
    """`agentpier serve` with its defaults, a key, and three providers."""
    providers = {wire: {"base_url": site.base_url(wire), "api_key": KEY} for wire in MODELS}
    settings: dict[str, Any] = {"providers": providers}
    if site.mcp:
        settings["mcp_servers"] = {"sums": {"url": site.mcp}}
        settings["profiles"] = {TOOL_PROFILE: {"model": MODELS["openai"], "tools": ["sums.*"]}}
    site.write("agentpier.yaml", json.dumps({**settings, **(config or {})}, indent=1))
    port = free_port()
    variables = {"AP_API_KEY": KEY, "AP_PORT": str(port), **(variables or {})}
    command = [AGENTPIER, "serve"]
    return Process(command, site.directory, port, core=GATEWAY_CORE, variables=variables)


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


def _install_litellm() -> str:
    uv, package = str(Path(sys.executable).with_name("uv")), f"litellm[proxy]=={_LITELLM}"
    _install(
        "litellm",
        [package],
        [uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, "."],
        [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", "bin/python", package],
    )
    return _LITELLM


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
        "Agentpier", lambda: version("agentpier"), agentpier, tool_fields={"model": TOOL_PROFILE}
    ),
    # Node compiles as it goes: Portkey's cost halves over its first 5,000 requests or so.
    "portkey": Gateway("Portkey", _install_portkey, _portkey, _portkey_headers, warm_up=3),
    "litellm": Gateway(
        "LiteLLM",
        _install_litellm,
        _litellm,
        tool_fields={
            "tools": [{"type": "mcp", "server_url": "litellm_proxy", "require_approval": "never"}]
        },
    ),
    "relay": Gateway("FastAPI relay", lambda: version("fastapi"), _relay),
    "nginx": Gateway("nginx", _nginx_version, _nginx),
}
