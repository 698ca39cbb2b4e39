"""Splits a request into what Claude Code takes at its start, and the conversation."""

import re
import uuid
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.errors import ModelNotFound, Unsupported
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo
from agentpier.core.request import Request
from agentpier.formats.anthropic.names import BETA
from agentpier.formats.anthropic.provider_request import encode_request
from agentpier.formats.codec import encode
from agentpier.tools.claude import CLAUDE_CODE

_MODEL_NAME = re.compile(r"[!-~]{1,256}")
# Claude Code places cache markers and system turns itself.
_LEFT_TO_IT = {"supports_prompt_caching": False, "supports_mid_conversation_system": False}
# It also owns these. And it always sends a temperature, beside which `top_p` is refused.
_REFUSED = (BETA, "cache_control", "context_management", "top_p")
_LONGEST_VARIABLE = 120_000


class StartOptions(Struct):
    """All that is fixed for the life of one process."""

    model: str
    system: str
    native_tools: list[str]
    tools: list[Json]
    """The others, as the Messages API declares them."""
    effort: str | None
    extra_body: str
    """JSON that Claude Code merges into each request."""


def split(request: Request, model: ModelInfo, dropped: set[str]) -> tuple[StartOptions, list[Json]]:
    if not _MODEL_NAME.fullmatch(model.name):
        raise ModelNotFound(f"{model.name[:64]!r} is not the name of a model.", param="model")
    body = encode_request(request, replace(model, facts={**model.facts, **_LEFT_TO_IT}), dropped)
    turns = [_unmarked(turn) for turn in body.pop("messages")]
    if turns[-1]["role"] != "user":
        raise Unsupported(
            "Claude Code cannot continue an assistant's message. End with one from the user, or "
            "use the `agent` runner.",
            param="messages",
        )
    native = [tool.name for tool in request.tools if tool.wire == CLAUDE_CODE]
    tools = [tool for tool in body.pop("tools", ()) if tool["name"] not in native]
    if any(tool.get("strict") for tool in tools):
        dropped.add("strict")
    system = "\n\n".join(block.get("text", "") for block in body.pop("system", ()))
    dropped.update(body.keys() & _REFUSED)
    extra = {k: v for k, v in body.items() if k not in (*_REFUSED, "model", "stream")}
    if len(extra_body := encode(extra)) > _LONGEST_VARIABLE:
        raise Unsupported(
            f"Claude Code takes {_LONGEST_VARIABLE:,} bytes of parameters, a JSON schema included. "
            "Send less, or use the `agent` runner."
        )
    effort = extra.get("output_config", {}).get("effort")
    return StartOptions(model.name, system, native, tools, effort, extra_body.decode()), turns


def transcript(turns: list[Json], model: str) -> list[Json]:
    """Turns as the entries of a saved session. The format is undocumented: tests pin it."""
    shared = {"sessionId": str(uuid.uuid4()), "timestamp": datetime.now(UTC).isoformat()}
    entries: list[Json] = []
    for turn in turns:
        id, parent = str(uuid.uuid4()), entries[-1]["uuid"] if entries else None
        if turn["role"] == "assistant":
            # Turns with one id are merged, and another model's thinking is left out.
            turn = turn | {"id": f"msg_{id}", "model": model}
        entry = {"type": turn["role"], "uuid": id, "parentUuid": parent, "message": turn}
        entries.append(entry | shared)
    return entries


def _unmarked(holder: Json) -> Json:
    """A turn or block without cache markers: a request may hold only four."""
    bare = {name: value for name, value in holder.items() if name != "cache_control"}
    if isinstance(content := bare.get("content"), list):
        bare["content"] = [_unmarked(b) if isinstance(b, dict) else b for b in content]
    return bare
