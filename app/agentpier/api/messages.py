"""`/v1/messages`: Anthropic's dialect."""

from collections.abc import Awaitable

from agentpier.api.call import Call
from agentpier.api.model_route import ModelRoute
from agentpier.api.viewer import Viewer, answer
from agentpier.core.messages import Json
from agentpier.formats.anthropic import client_request as dialect
from agentpier.formats.anthropic.client_schema import MessagesRequest
from agentpier.formats.codec import encode
from agentpier.runs.chat import CountTokens
from agentpier.runs.lifecycle import perform


def create_message(call: Call) -> Awaitable[None]:
    """Answer a conversation in Anthropic's dialect, with any model or profile."""
    return answer(call, dialect.decode)


async def count_message_tokens(call: Call) -> None:
    """Count a prompt's tokens: exactly where the upstream is Anthropic, else roughly."""
    viewer = Viewer(call)
    viewer.run.is_recorded = False
    counting = CountTokens()

    async def read() -> CountTokens:
        request, _ = await call.translate(dialect.decode, await call.json(), call.headers)
        viewer.begin(request)
        return counting

    with viewer:
        tokens = await perform(call.engine, viewer.run, read)
    count: Json = {"input_tokens": tokens}
    if counting.before_edits is not None:
        count["context_management"] = {"original_input_tokens": counting.before_edits}
    await call.respond(encode(count))


model_routes = [
    ModelRoute("/v1/messages", create_message, MessagesRequest),
    ModelRoute("/v1/messages/count_tokens", count_message_tokens, MessagesRequest),
]
