"""The local store, put together."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Self

from agentpier.config.schema import HistoryConfig
from agentpier.core.errors import StateUnavailable
from agentpier.state.durable import WatchedRecords
from agentpier.state.history import BufferedHistory
from agentpier.state.local.archive import LocalArchive
from agentpier.state.local.database import Database
from agentpier.state.local.detached import LocalDetachedRuns
from agentpier.state.local.durable import LocalRecords
from agentpier.state.local.holders import Holder
from agentpier.state.local.limits import LocalLedger, LocalRates
from agentpier.state.local.space import LocalSpace
from agentpier.state.local.values import LocalValues
from agentpier.state.peers import PeerApprovals, PeerCancels, Peers

FILE_NAME = "state.db"


class LocalState:
    relay = None

    def __init__(self, database: Database, config: HistoryConfig) -> None:
        peers, space = Peers(), LocalSpace(database)
        self.deployment_id = secrets.token_hex(8)
        self.values = LocalValues(database, space)
        self.records = WatchedRecords(LocalRecords(database), peers)
        self.rates = LocalRates()
        self.ledger = LocalLedger(database)
        self.peers = peers
        self.cancels = PeerCancels(peers)
        self._holder = Holder(database.path.parent)
        archive = LocalArchive(database, self.ledger, space, self._holder)
        self.history = BufferedHistory(archive, peers, config)
        self.ledger.saver, self.ledger.on_spend = self.history.writer, self.history.on_spend
        self.detached = LocalDetachedRuns(database, self.ledger, space, self._holder)
        self.approvals = PeerApprovals(peers, self.detached, self.history.save_running)
        self._writers = (self.ledger.writer, self.values.writer, self.history.writer)
        self._database: Database | None = database

    @classmethod
    async def open(cls, directory: Path, config: HistoryConfig) -> Self:
        database = Database(directory / FILE_NAME)
        try:
            with suppress(StateUnavailable):
                await database.read(lambda db: None)
        except BaseException:
            await database.aclose()
            raise
        state = cls(database, config)
        await state.ledger.writer.flush()
        return state

    @property
    def problem(self) -> str | None:
        return next((writer.problem for writer in self._writers if writer.problem), None)

    async def aclose(self) -> None:
        await self.records.aclose()
        await self.detached.aclose()
        await self.values.writer.aclose()
        await self.history.aclose()
        await self.ledger.aclose()
        self._holder.leave()
        if database := self._database:
            self._database = None
            await database.aclose()
