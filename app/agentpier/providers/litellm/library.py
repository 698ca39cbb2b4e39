"""The litellm package, made offline and quiet. Importing this takes seconds: do it off the loop."""

import gc
import importlib
import json
import logging
import os
from contextlib import suppress
from typing import Any

import httpx

from agentpier.providers.litellm.bridge import Bridge

# litellm reads these as it is imported. Without them it loads a `.env`, fetches its price list and
# tokenizers, and downloads any image address that a caller names.
os.environ.update(
    LITELLM_MODE="PRODUCTION",
    LITELLM_OFFLINE_MODE="True",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    MAX_IMAGE_URL_DOWNLOAD_SIZE_MB="0",
)

_IMPORTED_LATE = (
    "anyio._backends._asyncio",
    "litellm._service_logger",
    "litellm.litellm_core_utils.logging_callback_manager",
    "litellm.llms.github_copilot.per_user_auth",
    "litellm.proxy.guardrails.exception_utils",
    "litellm.proxy.spend_tracking.savings",
    "openai.resources.chat",
    "openai.resources.embeddings",
)

FAILED = "finish_reason_unspecified"
"""Marks a generation that failed. litellm's types allow this reason, and it has no use for it."""
_FAILED_REASONS = (
    "error", "ERROR", "TIMEOUT", "network_error", "malformed_model_output", "malformed_tool_use",
    "MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL",
)  # fmt: skip

litellm: Any = importlib.import_module("litellm")
_http: Any = importlib.import_module("litellm.llms.custom_httpx.http_handler")
_core: Any = importlib.import_module("litellm.litellm_core_utils.core_helpers")
_cohere: Any = importlib.import_module("litellm.llms.cohere.common_utils")

_usual_transport = _http.AsyncHTTPHandler.create_async_transport


def _bridged_transport(**settings: Any) -> Bridge:
    return Bridge(_usual_transport(**settings) or httpx.AsyncHTTPTransport())


def _read_cohere_line(self: Any, chunk: str) -> Any:
    """litellm 1.115 reads Cohere's stream only as bare JSON lines, never as server-sent events.

    It also expects the last event in an envelope that Cohere does not send, and so would miss
    the finish reason and the usage.
    """
    line = chunk.removeprefix("data:").strip()
    event = json.loads(line) if line.startswith("{") else {}
    if event.get("type") == "message-end":
        event = {"event": "message-end", "data": event}
    return self.chunk_parser(event)


_http.AsyncHTTPHandler.create_async_transport = staticmethod(_bridged_transport)
_cohere.CohereV2ModelResponseIterator.convert_str_chunk_to_generic_chunk = _read_cohere_line
# litellm would report each of these as `stop`.
_core._FINISH_REASON_MAP.update(dict.fromkeys((FAILED, *_FAILED_REASONS), FAILED))

litellm.suppress_debug_info = True
litellm.disable_token_counter = True  # It would tokenize on the loop, and report a guess as fact.
if "LITELLM_LOG" not in os.environ:
    # Its log lines hold prompts and tracebacks, and each failure is reported by us already.
    logging.getLogger("LiteLLM").disabled = True

# What the first call would otherwise do on the loop.
_http.get_ssl_configuration()
for _module in _IMPORTED_LATE:
    with suppress(ImportError):
        importlib.import_module(_module)
# Each full collection would walk litellm's objects, and hold the loop for a quarter of a second.
gc.freeze()
