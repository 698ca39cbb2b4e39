"""What a caller asks for, whichever dialect it came in."""

from typing import Literal

from msgspec import Struct

from agentpier.core.annotations import UNANNOTATED, Annotations
from agentpier.core.memo import Memo
from agentpier.core.messages import Json, Message, Native
from agentpier.core.threads import LARGE_COUNT

PARAMS = frozenset({
    "temperature", "top_p", "top_k", "max_tokens", "stop", "seed", "n", "logprobs",
    "top_logprobs", "presence_penalty", "frequency_penalty", "logit_bias", "reasoning_effort",
    "verbosity", "parallel_tool_calls", "user",
})  # fmt: skip
"""The keys of `Request.params`. They mean what they do in chat completions; `stop` is a list."""


class Namespace(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str | None = None


class TextInput(Struct, frozen=True, omit_defaults=True):
    """What a tool takes in place of JSON: any text, or text that follows a grammar."""

    grammar: str | None = None
    syntax: str | None = None
    """The grammar's, such as `lark` or `regex`."""


class WebSearch(Struct, omit_defaults=True):
    """What the providers' hosted searches have in common."""

    allowed_domains: list[str] | None = None
    blocked_domains: list[str] | None = None
    location: dict[str, str] | None = None
    """Any of `city`, `region`, `country` and `timezone`."""
    max_uses: int | None = None
    context_size: str | None = None
    is_live: bool = True
    """False if only the provider's index may be searched, and no site may be contacted."""


class Tool(Struct, omit_defaults=True):
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    cache: Json | None = None
    native: Native | None = None
    wire: str | None = None
    """Set for a provider's own tool type, which only this wire can offer. `native` is all of it."""
    namespace: Namespace | None = None
    text_input: TextInput | None = None
    search: WebSearch | None = None
    """Set beside `wire` for a hosted web search, so that another provider's can stand in."""
    annotations: Annotations = UNANNOTATED
    """Of a server tool. They are for the gateway and its MCP clients, never for a provider."""
    output_schema: Json | None = None
    """That of an MCP tool's structured results. No provider gets it."""
    found_by: str | None = None
    """Of a tool that joined the list halfway through a conversation: the id of the call before."""


class ForcedTool(Struct, frozen=True, omit_defaults=True):
    name: str
    namespace: str | None = None


ToolChoice = Literal["auto", "none", "required"] | ForcedTool


class JsonFormat(Struct):
    """The answer must be JSON; any object, when there is no schema."""

    schema: Json | None = None
    name: str = "response"
    description: str | None = None
    strict: bool | None = None


class Hints(Struct, frozen=True):
    """What a request's headers say about how to run it."""

    traceparent: str | None = None
    conversation_id: str | None = None
    user: str | None = None
    """From the key's `user_header`. It wins over the body's `user`, and no provider gets it."""
    via: str | None = None
    server_tools: bool = True
    is_resend: bool = False
    idempotency_key: str | None = None
    body_digest: bytes | None = None
    """Of a resend only: the SHA-256 of its body."""


class Request(Struct, kw_only=True):
    messages: list[Message]
    model: str = "auto"
    stream: bool = False
    tools: list[Tool] = []
    tool_choice: ToolChoice | None = None
    response_format: JsonFormat | None = None
    params: Json = {}
    """Tuning parameters, by the names in `PARAMS`. One that is unset is absent."""
    options: Json = {}
    """Provider options from a profile, in the provider's own spelling. Never a client's."""
    native: Native | None = None
    """The client's remaining fields, for an upstream that speaks the same format."""
    verbatim: Native | None = None
    """The client's own spelling of what `params` also says, so other formats lose nothing."""
    keeps_format: str | None = None
    """The format whose signatures this client gets and sends back by itself."""
    reads_server_calls: bool = False
    """The client's dialect has a way to show the server's own calls."""
    returns_server_calls: bool = False
    """Some of those are in `messages`, folded into their answers."""
    hints: Hints = Hints()
    has_large_body: bool = False
    """A single message or tool can hold enough blocks or schema to be slow to translate."""
    memo: Memo | None = None
    """A run that may take many turns starts one, and each turn's request carries it on."""

    @property
    def is_large(self) -> bool:
        return self.has_large_body or len(self.messages) + len(self.tools) > LARGE_COUNT


class SingleRequest(Struct, kw_only=True):
    """What is asked of a model in one call, and is no conversation."""

    model: str
    params: Json = {}
    """Holds `max_tokens`, if the answer is text of a length that can be limited."""
    options: Json = {}
    native: Native | None = None
    hints: Hints = Hints()
    dropped: set[str] = set()
    """Gains the names of the fields that the provider does not get."""


class EmbeddingRequest(SingleRequest, kw_only=True):
    inputs: list[str] | list[list[int]]
    dimensions: int | None = None
    user: str | None = None


class Caller(Struct, frozen=True):
    """Who is asking. Runs, events and stored turns belong to the caller's `name`."""

    name: str
    is_admin: bool = False
    can_approve: bool = False
    can_scrape: bool = False
    user_header: str | None = None

    @property
    def scope(self) -> str | None:
        """The one owner whose runs this caller may see, or None for everyone's."""
        return None if self.is_admin else self.name


ADMIN = Caller("admin", is_admin=True, can_approve=True, can_scrape=True)
