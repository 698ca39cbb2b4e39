"""The litellm package, made offline and quiet. Importing this takes seconds: do it off the loop.

It changes the whole process, so the library imports it only in `providers/helper_process.py`'s.
"""

import importlib
import logging
import os
from contextlib import suppress
from typing import Any

import anyio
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
    "litellm.litellm_core_utils.logging_callback_manager",
    "litellm.llms.github_copilot.per_user_auth",
    "litellm.proxy.guardrails.exception_utils",
    "litellm.proxy.spend_tracking.savings",
    "openai.resources.chat",
    "openai.resources.embeddings",
)

litellm: Any = importlib.import_module("litellm")
_http: Any = importlib.import_module("litellm.llms.custom_httpx.http_handler")

_usual_transport = _http.AsyncHTTPHandler.create_async_transport


def _bridged_transport(**settings: Any) -> Bridge:
    return Bridge(_usual_transport(**settings) or httpx.AsyncHTTPTransport())


# The one patch. litellm's `client` argument is ignored by a dozen providers, Cohere's first API
# and Replicate among them, and `aclient_session` reaches only those on OpenAI's SDK.
_http.AsyncHTTPHandler.create_async_transport = staticmethod(_bridged_transport)

litellm.suppress_debug_info = True
litellm.disable_token_counter = True  # It would tokenize on the loop, and report a guess as fact.
if "LITELLM_LOG" not in os.environ:
    # Its log lines hold prompts and tracebacks, and each failure is reported by us already.
    logging.getLogger("LiteLLM").disabled = True

# What the first call would otherwise do on the loop.
_http.get_ssl_configuration()
anyio.get_available_backends()
for _module in _IMPORTED_LATE:
    with suppress(ImportError):
        importlib.import_module(_module)
