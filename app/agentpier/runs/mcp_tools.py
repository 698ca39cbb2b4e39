"""What an MCP client does with a profile's tools: it lists them, and it calls one."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec import Struct, structs

from agentpier.core.events import ToolStart
from agentpier.core.messages import Json, Message, Text, ToolCall, ToolResult
from agentpier.core.request import Tool
from agentpier.core.run import Run
from agentpier.formats.codec import encode
from agentpier.formats.mcp.messages import INVALID_PARAMS, META, RpcError
from agentpier.formats.mcp.tools import content_of, for_version, structure_for
from agentpier.runs.engine import Engine
from agentpier.runs.mcp_search import add_search, is_many
from agentpier.runs.operations import Job
from agentpier.runs.server_tools import ServerTools, prompt_and_tools
from agentpier.runtime.plan import Plan
from agentpier.runtime.runtime import Runtime
from agentpier.tools.search.catalog import catalog_of


class Offered(Struct):
    tools: list[Tool]
    instructions: str


async def allowed_plan(runtime: Runtime, run: Run) -> Plan:
    plan = await runtime.tool_plan(run.request.model)
    runtime.keys.check(run.caller, run.request.model, plan.route)
    return plan


async def list_tools(engine: Engine, run: Run) -> Offered:
    """Like a list of models, this is no run: `run` only says who asks, and for which profile."""
    if engine.runtimes.tried is not engine.contributions.version:
        await engine.catch_up()
    runtime = engine.runtimes.lease()
    try:
        job = Job(engine, run, runtime, await allowed_plan(runtime, run), None)
        instructions, tools = await prompt_and_tools(job, run.request)
        return Offered(_listed(tools) if tools else [], instructions)
    finally:
        engine.runtimes.release(runtime)


def _listed(tools: ServerTools) -> list[Tool]:
    catalog, shown = catalog_of(tools.listed), tools.listed.tools
    if is_many(catalog, tools.job.plan.profile.tool_search):
        shown = catalog.shown
        add_search(tools)
    listed = [item.tool for item in tools.loop_tools.items.values()]
    for name in (tool.name for tool in shown):
        item = tools.listed.items[name]
        description = item.tool.description
        if item.name == "skills.load_skill":  # Many clients show a model no `instructions`.
            skills = tools.job.runtime.toolkit.skills_prompt(tools.listed)
            description = f"{description}\n\n{skills}".rstrip()
        listed.append(structs.replace(item.tool, name=name, description=description))
    return listed


@dataclass
class CallTool:
    """The operation that runs one tool through the executor, and gives MCP's form of its result."""

    name: str
    arguments: Json
    version: str
    check: Callable[[Tool], None]
    """Raises if the request does not fit the tool that it names."""
    has_begun = False

    async def do(self, job: Job) -> Json:
        self.has_begun = True
        run = job.run
        _, tools = await prompt_and_tools(job, run.request)
        if not (tools and self._find(tools)):
            message = f"There is no tool named `{self.name[:200]}`. See `tools/list`."
            raise RpcError(INVALID_PARAMS, message)

        async def note_start() -> None:
            run.tool_has_started = True

        call = ToolCall(f"call_{secrets.token_hex(12)}", self.name, encode(self.arguments).decode())
        run.request.messages.append(Message("assistant", [call]))
        originals: list[Json] = []
        executor = tools.executor(note_start)
        executor.context = replace(executor.context, on_mcp_result=originals.append)
        [result] = await executor.execute([call], run.span)
        run.transcript.append(Message("tool", [result]))
        if originals and originals[0].get("isError", False) == result.is_error:
            return self._passed_on(originals[0], result, job)
        return {"content": content_of(result.content, self.version), "isError": result.is_error}

    def _find(self, tools: ServerTools) -> bool:
        """Whether the tool exists. A call through `call_tool` becomes that of the tool it names.

        Search works even while the list is short, since a client's may be from a longer one.
        """
        items = tools.listed.items
        if self.name in items:
            self.check(items[self.name].tool)
            return True
        if tools.job.plan.profile.tool_search == "off":
            return False
        caller = add_search(tools)
        inner = caller.unwrap(self.arguments) if self.name == caller.tool.name else None
        if inner and inner[0] in items:
            self.name, self.arguments = inner
        return self.name in items or self.name in tools.loop_tools.items

    def _passed_on(self, original: Json, result: ToolResult, job: Job) -> Json:
        """An MCP server's own result, which says more than the model's view of it in `result`."""
        size = sum(len(block.text) for block in result.content if type(block) is Text)
        if size > job.plan.profile.max_result_chars:
            content = content_of(result.content, self.version)
        else:
            content = [for_version(item, self.version) for item in original["content"]]
            if any(type(e) is ToolStart and e.arguments != self.arguments for e in job.run.events):
                # The executor ends such a result with a note that the arguments were edited.
                content += content_of(result.content[-1:], self.version)
        structure = structure_for(original.get("structuredContent"), self.version)
        meta = {k: v for k, v in original.get("_meta", {}).items() if not k.startswith(META)}
        answer = {"content": content, "isError": result.is_error, **structure}
        return answer | {"_meta": meta} if meta else answer
