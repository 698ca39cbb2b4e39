"""Every failure that a caller can see, each with an HTTP status and a stable code."""

import logging
from collections.abc import Mapping


class AgentpierError(Exception):
    """A failure whose message is fit to show and says what to do next."""

    status = 500
    code = "internal_error"
    paid_tokens = 0
    """Of the batches that a provider had embedded before this happened."""

    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        status: int | None = None,
        retry_after: float | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.code = code or self.code
        self.status = status or self.status
        self.retry_after = retry_after
        self.headers = dict(headers or {})

    def __str__(self) -> str:
        return self.message


class InvalidRequest(AgentpierError):
    status, code = 400, "invalid_request"


class InvalidArgument(InvalidRequest, TypeError):
    """A program gave the library an argument that it does not have, or a wrong value for one."""


class InvalidOutput(AgentpierError):
    """The model's answer is not what `output=` asked for."""

    status, code = 502, "invalid_output"

    def __init__(self, message: str, text: str) -> None:
        super().__init__(message)
        self.text = text
        """What the model said."""


class Unsupported(InvalidRequest):
    """The request needs a feature that the model or the wire lacks."""

    code = "unsupported_feature"


class ContinuationExpired(InvalidRequest):
    code = "continuation_expired"


class Unauthorized(AgentpierError):
    status, code = 401, "invalid_api_key"


class Forbidden(AgentpierError):
    status, code = 403, "forbidden"


class NotFound(AgentpierError):
    status, code = 404, "not_found"


class ModelNotFound(NotFound):
    code = "model_not_found"


class Conflict(AgentpierError):
    status, code = 409, "conflict"


class ResendRefused(AgentpierError):
    """Running this request again could run a tool twice."""

    status, code = 424, "resend_refused"


class RateLimited(AgentpierError):
    status, code = 429, "rate_limit_exceeded"


class ConfigError(AgentpierError):
    code = "config_error"


class Unavailable(AgentpierError):
    status, code = 503, "unavailable"


class NoProviders(Unavailable):
    code = "no_providers"


class ProviderNotConfigured(Unavailable):
    code = "provider_not_configured"


class ToolsetUnavailable(Unavailable):
    code = "toolset_unavailable"


class SignInRequired(Forbidden):
    """An MCP server wants a sign-in, and has not acted on the request."""

    code = "sign_in_required"


class StateUnavailable(Unavailable):
    code = "state_unavailable"


class UpstreamError(AgentpierError):
    """A provider failed or refused. `status` is the provider's own where it gave one."""

    status, code = 502, "upstream_error"

    @property
    def retryable(self) -> bool:
        """Whether the fault is the provider's, so that another attempt could succeed."""
        return self.status in (408, 429) or self.status >= 500


class UpstreamAccountError(UpstreamError):
    """The provider will not serve the gateway's account. Another endpoint or model may."""

    @property
    def retryable(self) -> bool:
        return False


class UpstreamAuthError(UpstreamAccountError):
    """The provider refused our key. That is a 502: the client's own key is fine."""

    code = "upstream_auth_failed"


class CreditExhausted(UpstreamAccountError):
    """Our account has no credit or quota left: a 502, unless the provider made it a 429."""

    code = "insufficient_quota"


class ContextOverflow(UpstreamError):
    """The prompt does not fit in the model's context. Clients know the code, and compact."""

    status, code = 400, "context_length_exceeded"

    def __init__(self, message: str, tokens: int | None = None, limit: int | None = None) -> None:
        super().__init__(message)
        self.tokens = tokens
        """The size of the prompt, where the provider gave it."""
        self.limit = limit
        """The size of the context, where the provider gave it."""


class NoRoomForAnswer(ContextOverflow):
    """The prompt and `max_tokens` do not fit together, and `tokens` is their sum."""

    def __init__(self, message: str, tokens: int | None, limit: int, room: int | None) -> None:
        super().__init__(message, tokens, limit)
        self.room = room
        """The largest `max_tokens` that fits, where the provider counted the prompt."""


class OutputLimitExceeded(UpstreamError):
    """`max_tokens` is more than the model ever writes."""

    status, code = 400, "invalid_request"

    def __init__(self, message: str, most: int) -> None:
        super().__init__(message)
        self.most = most


class GuardError(AgentpierError):
    """A guard ended the run."""


class MaxTurnsExceeded(GuardError):
    status, code = 422, "max_turns_exceeded"


class ModelStuck(GuardError):
    status, code = 422, "model_stuck"


class TokenBudgetExceeded(GuardError):
    status, code = 422, "token_budget_exceeded"


class TurnTimeout(GuardError):
    status, code = 504, "turn_timeout"


class RunAborted(GuardError):
    status, code = 499, "run_aborted"


class Suspended(Exception):
    """Puts a detached run aside. The loop can later go on from the run alone."""


def as_error(failure: BaseException) -> AgentpierError:
    """Any failure in a form that a caller may see. A surprise is logged, and says no more."""
    if isinstance(failure, AgentpierError):
        return failure
    error: AgentpierError
    if not isinstance(failure, Exception):  # Such as asyncio's `CancelledError`.
        error = RunAborted("The run was cancelled.")
    elif isinstance(failure, RecursionError):
        error = InvalidRequest("The request is nested too deeply.")
    else:
        logging.getLogger(__name__).error("Unexpected failure.", exc_info=failure)
        error = AgentpierError("The gateway failed unexpectedly. Its log has the details.")
    error.__cause__ = failure
    return error


def drop_tracebacks(error: BaseException) -> None:
    """Let go of the frames that an error went through, once it has been reported.

    They hold the request's body, and often the error itself: a cycle, which only a full pass of
    the garbage collector would free.
    """
    waiting: list[BaseException | None] = [error]
    while waiting:
        if (each := waiting.pop()) is not None:
            waiting += [each.__cause__, each.__context__]
            each.__traceback__ = each.__cause__ = each.__context__ = None
