"""Ollama's errors. They carry no code, so their wording is all there is to go by."""

import re
import shlex

from agentpier.core.errors import UpstreamError
from agentpier.formats.failures import upstream_error

_NOT_PULLED = re.compile(r"model .*not found")
_BAD_SCHEMA = "invalid JSON schema"
_BAD_OPTION = re.compile(r'option "\w+" must be')


def ollama_error(model: str, status: int, body: bytes) -> UpstreamError:
    error = upstream_error(status, body)
    if status == 404 and _NOT_PULLED.match(error.message):
        error.message = f"The model is not pulled. Run `ollama pull {shlex.quote(model)}`."
        error.param = "model"
    elif status == 404:
        error.message = "Ollama's API is not at this address. Its base URL has no `/v1` or `/api`."
        error.status, error.code = 502, "upstream_bad_response"
    # Ollama calls the next two a 500, which would be retried and counted against its health.
    elif _BAD_OPTION.match(error.message):
        error.message = f"The {error.message}. Correct it in the profile's `params`."
        error.status, error.code = 400, "invalid_request"
    elif error.message.startswith(_BAD_SCHEMA):
        error.message = "Ollama cannot follow the JSON schema of `response_format` or of a tool."
        error.status, error.code = 400, "invalid_request"
    return error
