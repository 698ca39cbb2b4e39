"""Uses much of the library in a fresh interpreter, and prints what that changed in the process.

Its arguments are the addresses of a fake Cohere and of an MCP server, a key, and a config.
"""

import asyncio
import builtins
import gc
import json
import logging
import os
import signal
import sys
import threading
import warnings
from pathlib import Path

import prometheus_client
from opentelemetry import context, metrics, propagate, trace

COHERE, MCP, KEY, CONFIG = sys.argv[1:]


def state():
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    folder = str(Path(CONFIG).parent)
    litellm = sys.modules.get("litellm")
    handler = litellm and litellm.llms.custom_httpx.http_handler.AsyncHTTPHandler
    return {
        "variables": {*os.environ.items()},
        "loggers": {
            (name, it.level, it.disabled, it.propagate, *it.filters, *loud)
            for name, it in loggers.items()
            if isinstance(it, logging.Logger)
            for loud in [[h for h in it.handlers if not isinstance(h, logging.NullHandler)]]
            if it.level or it.disabled or it.filters or loud or not it.propagate
        },
        "gc": {(gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 0, *gc.callbacks)},
        "signals": {(number, signal.getsignal(number)) for number in signal.valid_signals()},
        "warnings": {*warnings.filters, warnings.showwarning},
        "imports": {(*sys.path, *sys.path_hooks, builtins.__import__)},
        "tool modules": {
            name
            for name, module in sys.modules.copy().items()
            if name.startswith("agentpier_user") or folder in str(vars(module).get("__file__"))
        },
        "interpreter": {sys.excepthook, threading.excepthook, sys.getswitchinterval(), Path.cwd()},
        "loop policy": {asyncio.get_event_loop_policy()},
        "prometheus": {family.name for family in prometheus_client.REGISTRY.collect()},
        "opentelemetry": {
            trace.get_tracer_provider(),
            metrics.get_meter_provider(),
            propagate.get_global_textmap(),
            len(context.get_current()),
        },
        "files": {
            *Path().rglob("*"),
            *Path(folder).rglob("*"),
            *Path(os.environ["TMPDIR"]).iterdir(),
        },
        "litellm": {
            litellm and (litellm.suppress_debug_info, handler.create_async_transport),
            litellm and (litellm.disable_token_counter, len(litellm.callbacks)),
        },
    }


async def use():
    import agentpier

    runner = agentpier.create_runner(config=CONFIG, model="p").runner
    async with runner:
        runner.add_mcp_server("remote", url=MCP)
        answers = [
            (await runner.run("Go", tools="remote.*")).text,
            (await runner.run("Go", tool_search="on", code_mode=True)).text,
        ]
        cohere = {"provider": "cohere", "wire": "litellm", "base_url": COHERE, "api_key": KEY}
        async for _ in (stream := runner.stream("Go", model="command-a-03-2025", **cohere)):
            pass
        return [*answers, stream.result.text]


if os.environ.get("HOST_USES_LITELLM"):
    import litellm.llms.custom_httpx.http_handler  # noqa: F401
gc.freeze()
before = state()
answers = asyncio.run(use())
for thread in threading.enumerate()[1:]:  # Some hold the runner until they have ended.
    thread.join(1)
gc.collect()
changes = {name: list(map(str, now ^ before[name])) for name, now in state().items()}
print(json.dumps([answers, {name: found for name, found in changes.items() if found}]))
