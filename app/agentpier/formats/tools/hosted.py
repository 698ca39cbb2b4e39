"""Tools that a provider runs itself. Only a web search has a counterpart at other providers."""

from collections.abc import Callable

from agentpier.core.messages import Json, Message, Native
from agentpier.core.models import ModelInfo
from agentpier.core.request import Request, Tool, WebSearch
from agentpier.formats.codec import present
from agentpier.formats.tools.rules import ToolRules

SEARCH = "web_search"


def counterpart(search: WebSearch, rules: ToolRules, dropped: set[str]) -> Tool | None:
    """The vendor's own search, unless it would reach further than the client allows."""
    fields = _SEARCHES[rules.search](search, dropped) if rules.search else None
    if fields is None:
        return None
    return Tool(SEARCH, native=Native(rules.format, fields), wire=rules.wire, search=search)


def unreported_searches(
    request: Request, answer: Message, model: ModelInfo, dropped: set[str]
) -> int:
    """The searches behind an answer that ended before its provider counted them."""
    items = (block.native.fields for block in answer.content if block.native)
    if shown := sum(map(is_paid_search, items)):
        return shown
    offered = [t for t in request.tools if t.search and f"tools.{t.name}" not in dropped]
    # Gemini, and a chat model that searches, show nothing of it until their answer ends.
    is_silent = "gemini" in model.name or any(tool.wire == "openai" for tool in offered)
    has_fee = "search_context_cost_per_query" in model.facts
    return int(bool(offered and answer.content and is_silent and has_fee))


def is_paid_search(item: Json) -> bool:
    """Whether an item of the Responses API is a search that is charged for."""
    return item.get("type") == "web_search_call" and item.get("status") != "failed"


def _anthropic(search: WebSearch, dropped: set[str]) -> Json | None:
    if not search.is_live or (search.allowed_domains and search.blocked_domains):
        return None
    _report(dropped, search_context_size=search.context_size)
    return present(
        type="web_search_20250305",
        name=SEARCH,
        max_uses=search.max_uses,
        allowed_domains=search.allowed_domains or None,
        blocked_domains=search.blocked_domains or None,
        user_location=_place(search),
    )


def _openai(search: WebSearch, dropped: set[str]) -> Json | None:
    if search.blocked_domains:
        return None
    return present(
        type=SEARCH,
        filters={"allowed_domains": search.allowed_domains} if search.allowed_domains else None,
        user_location=_place(search),
        search_context_size=search.context_size,
        external_web_access=None if search.is_live else False,
    )


def _google(search: WebSearch, dropped: set[str]) -> Json | None:
    if not search.is_live or search.allowed_domains or search.blocked_domains:
        return None
    _report(
        dropped,
        max_uses=search.max_uses,
        user_location=search.location,
        search_context_size=search.context_size,
    )
    return {"googleSearch": {}}


_SEARCHES: dict[str, Callable[[WebSearch, set[str]], Json | None]] = {
    "anthropic": _anthropic,
    "openai": _openai,
    "google": _google,
}


def _place(search: WebSearch) -> Json | None:
    return {"type": "approximate", **search.location} if search.location else None


def _report(dropped: set[str], **options: object) -> None:
    dropped.update(f"tools.{SEARCH}.{name}" for name, value in options.items() if value)
