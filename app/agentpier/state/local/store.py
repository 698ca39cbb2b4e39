"""The local store, put together."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Self

from agentpier.config.schema import HistoryConfig
from agentpier.core.errors import StateUnavailable
from agentpier.state.history import BufferedHistory
from agentpier.state.local.archive import LocalArchive
from agentpier.state.local.database import Database
from agentpier.state.local.limits import LocalLedger, LocalRates
from agentpier.state.local.values import LocalValues
from agentpier.state.peers import PeerApprovals, PeerCancels, Peers

FILE_NAME = "state.db"


class LocalState:
    relay = None

    def __init__(self, writer: Database, config: HistoryConfig) -> None:
        # Reports get a connection of their own, so that no request waits behind one.
        reader = Database(writer.path)
        peers = Peers()
        self.deployment_id = secrets.token_hex(8)
        self.values = LocalValues(writer)
        self.rates = LocalRates()
        self.ledger = LocalLedger(writer)
        self.approvals = PeerApprovals(peers)
        self.cancels = PeerCancels(peers)
        self.history = BufferedHistory(LocalArchive(writer, reader), peers, config)
        self._pumps = (self.ledger.pump, self.values.pump, self.history.pump)
        self._databases = [reader, writer]

    @classmethod
    async def open(cls, directory: Path, config: HistoryConfig) -> Self:
        writer = Database(directory / FILE_NAME)
        try:
            with suppress(StateUnavailable):
                await writer.read(lambda db: None)
        except BaseException:
            await writer.aclose()
            raise
        state = cls(writer, config)
        await state.ledger.pump.flush()
        return state

    @property
    def problem(self) -> str | None:
        return next((pump.problem for pump in self._pumps if pump.problem), None)

    async def aclose(self) -> None:
        for pump in self._pumps:
            await pump.aclose()
        while self._databases:
            await self._databases.pop(0).aclose()
