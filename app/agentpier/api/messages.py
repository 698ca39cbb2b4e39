"""`/v1/messages`: Anthropic's dialect."""

from agentpier.api.call import Call
from agentpier.api.plain import PlainRoute
from agentpier.api.viewer import answer
from agentpier.core.threads import in_thread_if
from agentpier.formats.anthropic import client_request as dialect
from agentpier.formats.anthropic.client_schema import MessagesRequest
from agentpier.formats.codec import encode


async def create_message(call: Call) -> None:
    """Answer a conversation in Anthropic's dialect, with any model or profile."""
    body = await call.json()
    await answer(call, *await in_thread_if(call.is_large, dialect.decode, body, call.headers))


async def count_message_tokens(call: Call) -> None:
    """Count a prompt's tokens: exactly where the upstream is Anthropic, else roughly."""
    body = await call.json()
    request, _ = await in_thread_if(call.is_large, dialect.decode, body, call.headers)
    request.hints = call.hints
    tokens = await call.engine.count_tokens(request, call.caller)
    await call.respond(encode({"input_tokens": tokens}))


routes = [
    PlainRoute("POST", "/v1/messages", create_message, body=MessagesRequest),
    PlainRoute("POST", "/v1/messages/count_tokens", count_message_tokens, body=MessagesRequest),
]
