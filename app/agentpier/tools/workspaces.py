"""The workspace of each key: one for all, or with `${caller}` in its path, one each."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from agentpier.config.caller import for_caller, names_caller
from agentpier.config.mcp_server import McpServerConfig
from agentpier.config.settings import DATA_DIR
from agentpier.config.setup import Setup
from agentpier.core.errors import ConfigError, ToolsetUnavailable
from agentpier.core.request import ADMIN, Caller
from agentpier.tools.files.imports import Importable, Tree, imports_of, programs_of
from agentpier.tools.files.workspace import Workspace
from agentpier.tools.threads import in_thread

log = logging.getLogger(__name__)


class Workspaces:
    def __init__(
        self, setup: Setup, servers: Iterable[McpServerConfig], sources: Sequence[Path]
    ) -> None:
        """`sources` are the files that the toolkit is made from."""
        config = setup.config
        self._path = str(config.workspace or "")
        self._servers = list(servers)
        # Whoever wrote a certificate authority could choose whom the gateway gives its keys to.
        authorities = filter(None, (provider.ca_file for provider in config.providers.values()))
        # The usual data folder is hidden even while another is used: a later start may read it.
        self._hidden = [
            *setup.files,
            setup.data_dir,
            setup.directory / DATA_DIR,
            *sources,
            *authorities,
        ]
        self._caches = {Tree(p.parent / "__pycache__") for p in sources if p.suffix == ".py"}
        self._own: dict[str, Workspace] = {}
        self.are_separate = names_caller(self._path)
        self.common: Workspace | None = None
        self._key_names = dict.fromkeys([ADMIN.name, *config.keys])
        self._guarded = len(self._key_names)
        """For how many of those keys the common workspace guards the servers' code."""
        self._has_keyed_servers = any(names_caller(repr(server)) for server in self._servers)
        if self._path and not self.are_separate:
            self.common = self._make([*self._key_names])

    def note_keys(self, names: Iterable[str]) -> None:
        """A stored key's own MCP server may have its code in the common workspace too."""
        if self.common and self._has_keyed_servers:
            self._key_names |= dict.fromkeys(names)

    async def of(self, caller: Caller) -> Workspace | None:
        if not self.are_separate:
            if len(self._key_names) > self._guarded:
                names = [*self._key_names]
                made = await in_thread(("", "workspace"), partial(self._make, names), 1)
                if len(names) > self._guarded:
                    self.common, self._guarded = made, len(names)
            return self.common
        if (name := caller.name) not in self._own:
            try:
                made = await in_thread((name, "workspace"), partial(self._make, [name]), 1)
            except ConfigError as error:
                log.error("The key `%s` has no workspace. %s", name, error)
                raise ToolsetUnavailable(
                    "This key's workspace cannot be used. The server's log has the details."
                ) from error
            self._own.setdefault(name, made)
        return self._own[name]

    def _make(self, key_names: Sequence[str]) -> Workspace:
        hidden = dict.fromkeys(self._hidden)
        code: dict[Importable, None] = dict.fromkeys(self._caches)
        for server in self._servers:
            for name in key_names if names_caller(repr(server)) else key_names[:1]:
                hidden |= dict.fromkeys(programs_of(own := server.for_key(name)))
                code |= dict.fromkeys(imports_of(own))
        return Workspace(Path(for_caller(self._path, key_names[0])), [*hidden], [*code])
