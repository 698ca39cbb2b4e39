"""All the toolsets, prompts and gates of one runtime. Loading it blocks, so it runs in a thread."""

import asyncio
import difflib
import glob
import importlib
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from agentpier.config.profile import Profile
from agentpier.config.schema import Config
from agentpier.config.setup import Setup
from agentpier.core.errors import ConfigError
from agentpier.core.request import Caller, Tool
from agentpier.tools.claude import CLAUDE_CODE, ClaudeToolset
from agentpier.tools.clock import CLOCK
from agentpier.tools.contributions import Contributions, McpServer, Prompt, Tools
from agentpier.tools.deny import expression_of
from agentpier.tools.files.toolset import files_toolset
from agentpier.tools.files.workspace import Workspace
from agentpier.tools.gates import BrokenGate, FunctionGate, Gate, is_gate
from agentpier.tools.last_good import LastGood
from agentpier.tools.optional import OptionalToolset
from agentpier.tools.prompts import PromptSource, load_prompt, prompt_files
from agentpier.tools.python import BrokenToolset, FunctionToolset, KeyedToolset, load_tools
from agentpier.tools.rules import idle_rules, named_toolsets, rules_of
from agentpier.tools.skills import Skill, load_skills, skill_files, skills_prompt, skills_toolset
from agentpier.tools.tool_list import InstructedTools, ServerTool, ToolList, matches
from agentpier.tools.toolset import ToolContext, Toolset
from agentpier.tools.user_code import Load, UserCode
from agentpier.tools.workspaces import Workspaces

_MAX_TOOL_LISTS = 64
_NEEDS = {
    "files": " It needs `workspace:`.",
    "skills": " It needs at least one skill.",
    "python": " Code must add its tools before the runner starts.",
    "claude": " It needs `runner: claude-code`.",
}


def source_files(config: Config) -> list[Path]:
    """The files that a toolkit is made from."""
    return [*_code_and_prompts(config), *skill_files(config.skills)]


def _code_and_prompts(config: Config) -> list[Path]:
    prompts = [path for p in config.profiles.values() for path in prompt_files(p.system_prompt)]
    return [*config.python_tools, *config.python_gates, *prompts]


def _code(config: Config) -> list[Path]:
    blocks = [b for profile in config.profiles.values() for b in profile.system_prompt if b.python]
    return [*config.python_tools, *config.python_gates, *prompt_files(blocks)]


class Toolkit:
    """Raises `ConfigError` for a mistake in the config. A broken file is only a `problem`."""

    def __init__(
        self,
        setup: Setup,
        contributions: Contributions,
        previous: "Toolkit | None" = None,
        code: UserCode | None = None,
    ) -> None:
        config = setup.config
        if previous is None:
            _check_paths(config)
        self._last_good: LastGood = LastGood(previous._last_good if previous else None)
        self.problems = self._last_good.problems
        """Each file that did not load, with the cause and with what that costs."""
        self.contributed = contributions.version
        self.code = code or UserCode()
        load = self.code.load
        private = [*setup.files, setup.data_dir]
        skill_paths = [entry for entry in config.skills if isinstance(entry, Path)]
        servers = config.mcp_servers | {s.id: s.config for s in contributions.of_kind(McpServer)}
        imported = self.code.read(_code(config), previous.code if previous else None)
        sources = [*source_files(config), *skill_paths, *imported]
        self.workspaces = Workspaces(setup, servers.values(), sources)
        self.workspace = self.workspaces.common
        """The one that all keys share, if they do."""
        self.gates = [gate for path in config.python_gates for gate in self._gates_of(path, load)]
        self.gates += contributions.of_kind(FunctionGate)
        self._skills = [*load_skills(config.skills, self._last_good), *contributions.of_kind(Skill)]

        self.mcp_servers = {name: server for name, server in servers.items() if not server.disabled}
        self.toolsets: dict[str, Toolset] = {}
        """The runtime adds the MCP servers, once it has their connections."""
        if config.workspace and "files" not in self.mcp_servers:
            self._add("files", files_toolset())
        if self._skills or config.skills:
            self._add("skills", skills_toolset(self._skills, private))
        for path in config.python_tools:
            self._add(path.stem, self._tools_of(path, load))
        functions: dict[str, list[Tools]] = {}
        for added in contributions.of_kind(Tools):
            functions.setdefault(added.toolset, []).append(added)
        for name, own in functions.items():
            make = partial(_made_by, own)
            is_keyed = self.workspaces.are_separate and any(added.uses_files for added in own)
            self._add(name, KeyedToolset(make) if is_keyed else make(self.workspace))
        if "clock" not in self.names:
            self._add("clock", CLOCK)
        self._default_runner = setup.settings.runner
        self._has_workspace = bool(config.workspace)
        for runner in (self._default_runner, *(p.runner for p in config.profiles.values())):
            self.add_tools_of(runner)

        added_names = [*functions, *(server.id for server in contributions.of_kind(McpServer))]
        added_names += ["skills"] if contributions.of_kind(Skill) else []
        self.default_profile = Profile(tools=tuple(f"{glob.escape(n)}.*" for n in added_names))
        """What the default model runs under when no profile is named."""
        self._added_prompts = [prompt.source for prompt in contributions.of_kind(Prompt)]
        self._prompts = {
            name: load_prompt(profile.system_prompt, self._last_good, load)
            for name, profile in config.profiles.items()
        }
        stale = [
            path.stem for path in config.python_tools if (path, Tool) in self._last_good.broken
        ]
        self._unsettled = {*contributions.toolset_names, *stale}
        for name, profile in config.profiles.items():
            if found := self.wrong_rule(profile, profile.runner or self._default_runner):
                at = setup.config_path or "config"
                raise ConfigError(f"{at}: profiles.{name}.{found[0]}: {found[1]}")
        if added_names or any(profile.tools for profile in config.profiles.values()):
            self.prepare_for(config.profiles.values())

    def prepare_for(self, profiles: Collection[Profile]) -> None:
        """Do what a first tool call would otherwise do on the event loop."""
        importlib.import_module("agentpier.tools.arguments")
        for rule in (rule for profile in profiles for rule in profile.deny):
            expression_of(rule.matches or "")

    def add_tools_of(self, runner: str | None) -> None:
        if runner == CLAUDE_CODE and type(self.toolsets.get("claude")) is not ClaudeToolset:
            self._add("claude", ClaudeToolset(has_workspace=self._has_workspace))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.toolsets, *self.mcp_servers]))

    def names_for(self, runner: str | None) -> list[str]:
        """The toolsets that a runner can use."""
        is_foreign = runner != CLAUDE_CODE and type(self.toolsets.get("claude")) is ClaudeToolset
        return [name for name in self.names if not (is_foreign and name == "claude")]

    async def workspace_of(self, caller: Caller) -> Workspace | None:
        """The folder that a key's runs work in. One of its own is made when first asked for."""
        return await self.workspaces.of(caller)

    def prompt(self, profile_name: str | None) -> list[PromptSource]:
        return [*self._prompts.get(profile_name or "", ()), *self._added_prompts]

    def skills_prompt(self, tool_list: ToolList) -> str:
        has_skills = any(
            i.toolset_name == "skills" and i.is_listed for i in tool_list.items.values()
        )
        return skills_prompt(self._skills) if has_skills else ""

    def _tools_of(self, path: Path, load: Load) -> Toolset:
        key, cost = (path, Tool), "Profiles with its tools cannot run."
        found = self._last_good.load(key, lambda: load_tools(path, load), cost)
        return found or BrokenToolset(path.stem, self._last_good.broken[key])

    def _gates_of(self, path: Path, load: Load) -> list[Gate]:
        cost = "Every call of a server tool is refused."
        found = self._last_good.load((path, Gate), lambda: _load_gates(path, load), cost)
        return found or [BrokenGate(path.name)]

    def _add(self, name: str, toolset: Toolset) -> None:
        if name in self.names:
            raise ConfigError(f"Two toolsets are named `{name}`. Rename one of them.")
        self.toolsets[name] = toolset

    def wrong_rule(self, profile: Profile, runner: str | None) -> tuple[str, str] | None:
        """The key of a pattern that reaches nothing, and why.

        A server's tools can change, as can code's and a broken file's: those only warn.
        """
        names = self.names_for(runner)
        for key, pattern, _ in rules_of(profile):
            if not named_toolsets([*names, *self._unsettled], [pattern]):
                name = pattern.partition(".")[0]
                near = difflib.get_close_matches(name, names, 1)
                hint = f" Did you mean `{near[0]}`?" if near else ""
                return key, (
                    f"`{pattern}` names no toolset.{_NEEDS.get(name, hint)} "
                    f"Patterns are `toolset.tool`; the toolsets are {', '.join(names)}."
                )
        fixed = {
            name: toolset.tools
            for name, toolset in self.toolsets.items()
            if isinstance(toolset, FunctionToolset)
            and toolset.tools
            and name not in self._unsettled
        }
        for rule, problem in idle_rules({"": profile}, dict.fromkeys(self.names) | fixed):
            # A pattern such as `*.delete_*` may be a precaution against tools to come.
            if not rule.pattern.startswith("*"):
                return rule.key, problem.partition(": ")[2]
        return None


class ProfileTools:
    """One profile's tool lists. A toolset's list can change, and can differ from key to key."""

    def __init__(self, toolkit: Toolkit, profile: Profile, runner: str) -> None:
        self._profile = profile
        names = named_toolsets(toolkit.names_for(runner), profile.tools)
        self._toolsets = {name: toolkit.toolsets[name] for name in names}
        for name in names:
            if name in toolkit.mcp_servers and toolkit.mcp_servers[name].optional:
                self._toolsets[name] = OptionalToolset(name, self._toolsets[name])
        self._has_several_servers = sum(name in toolkit.mcp_servers for name in names) > 1
        # The listings are kept so that their ids are not used again. The last is the newest.
        self._made: dict[tuple[int, ...], tuple[ToolList, list[Sequence[Tool]]]] = {}

    async def tool_list(self, context: ToolContext | None = None) -> ToolList:
        toolsets = self._toolsets.values()
        if self._has_several_servers:  # Each may have to start first.
            listings = await asyncio.gather(*(toolset.list_tools(context) for toolset in toolsets))
        else:
            listings = [await toolset.list_tools(context) for toolset in toolsets]
        key = tuple(map(id, listings))
        made = self._made.pop(key, None)
        self._made[key] = made or (self._make(listings), listings)
        if len(self._made) > _MAX_TOOL_LISTS:
            del self._made[next(iter(self._made))]
        return self._made[key][0]

    def _make(self, listings: Sequence[Sequence[Tool]]) -> ToolList:
        denied = [rule for rule in self._profile.deny if rule.matches is None]
        items = [
            ServerTool(
                name,
                toolset,
                tool,
                True,
                tools.instructions if isinstance(tools, InstructedTools) else "",
            )
            for (name, toolset), tools in zip(self._toolsets.items(), listings, strict=True)
            for tool in tools
            if matches(f"{name}.{tool.name}", self._profile.tools)
        ]
        for item in items:
            item.is_listed = not item.is_under(denied)
        return ToolList(items)


def _made_by(additions: Sequence[Tools], files: Workspace | None) -> FunctionToolset:
    return FunctionToolset(function for added in additions for function in added.factory(files))


def _check_paths(config: Config) -> None:
    """At the first start, a path that leads nowhere is a mistake in the config."""
    skills = [entry for entry in config.skills if isinstance(entry, Path)]
    for path in (*_code_and_prompts(config), *skills):
        try:
            path.stat()
        except FileNotFoundError as error:
            hint = " Name each file on its own." if "*" in path.name else ""
            raise ConfigError(f"{path} cannot be read: {error.strerror}.{hint}") from error
        except OSError:
            pass  # Loading it reports the cause.


def _load_gates(path: Path, load: Load) -> list[Gate]:
    if not (found := list(filter(is_gate, vars(load(path)).values()))):
        raise ConfigError(f"{path} has no gates. Put @agentpier.gate above a function.")
    return [FunctionGate(function) for function in found]
