"""Reads a chat client's tools. Cursor sends them in Anthropic's shape, or in that of Responses."""

from agentpier.core.messages import Json, Native
from agentpier.core.request import ForcedTool, TextInput, Tool, ToolChoice, WebSearch
from agentpier.formats.chat import client_schema as schema
from agentpier.formats.chat.quirks import FORMAT
from agentpier.formats.codec import required

_MODES: dict[str, ToolChoice] = {"auto": "auto", "none": "none", "any": "required"}


def read_tools(chat: schema.ChatRequest, body: Json) -> tuple[list[Tool], ToolChoice | None]:
    tools = [_tool(tool, body["tools"][n], n) for n, tool in enumerate(chat.tools or ())]
    asked = chat.tool_choice
    choice: ToolChoice | None
    if not isinstance(asked, schema.ChosenTool):
        choice = asked
    elif asked.type == "allowed_tools":
        subset = required(asked.allowed_tools, "tool_choice.allowed_tools")
        allowed = {_name(tool, "tool_choice.allowed_tools.tools") for tool in subset.tools}
        tools, choice = [tool for tool in tools if tool.name in allowed], subset.mode
    else:
        choice = _MODES.get(asked.type) or ForcedTool(_name(asked, "tool_choice"))
    if chat.web_search_options is not None:
        tools.append(_search(chat.web_search_options, body["web_search_options"]))
    return tools, choice


def _name(tool: schema.ChatToolName, at: str) -> str:
    inner = tool.function or tool.custom
    return required(inner.name if inner else tool.name, f"{at}.function")


def _tool(tool: schema.ChatTool, raw: Json, index: int) -> Tool:
    cache = tool.cache_control
    if f := tool.function:
        return Tool(f.name, f.description, f.parameters, f.strict, cache)
    if tool.type not in (None, "function", "custom"):
        # No wire has this name, so the tool is left out and reported.
        return Tool(tool.name or tool.type, native=Native(FORMAT, raw), wire=FORMAT)
    own = tool.custom or tool
    name = required(own.name, f"tools[{index}].{'custom' if tool.type == 'custom' else 'function'}")
    if tool.type == "custom" and tool.input_schema is None:
        grammar = (own.format.grammar or own.format) if own.format else schema.Grammar()
        text = TextInput(grammar.definition, grammar.syntax)
        return Tool(name, own.description, cache=cache, text_input=text)
    return Tool(name, tool.description, tool.parameters or tool.input_schema, tool.strict, cache)


def _search(options: schema.WebSearchOptions, raw: Json) -> Tool:
    place = options.user_location.approximate if options.user_location else {}
    search = WebSearch(
        location={name: value for name, value in place.items() if value} or None,
        context_size=options.search_context_size,
    )
    native = Native(FORMAT, {"web_search_options": raw})
    return Tool("web_search", native=native, wire="openai", search=search)
