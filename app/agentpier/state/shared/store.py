"""The shared store, put together. A replica holds three connections, whatever its load."""

from pathlib import Path
from typing import Self

from agentpier.config.schema import HistoryConfig
from agentpier.state.durable import WatchedRecords
from agentpier.state.history import BufferedHistory
from agentpier.state.peers import PeerApprovals, PeerCancels
from agentpier.state.shared.archive import SharedArchive
from agentpier.state.shared.carry_over import CarryOver
from agentpier.state.shared.client import Address, Client
from agentpier.state.shared.detached import SharedDetachedRuns
from agentpier.state.shared.durable import SharedRecords
from agentpier.state.shared.limits import SharedLedger, SharedRates
from agentpier.state.shared.peers import SharedPeers
from agentpier.state.shared.relay import SharedRelay
from agentpier.state.shared.space import SharedSpace
from agentpier.state.shared.values import SharedValues


class SharedState:
    def __init__(self, address: Address, config: HistoryConfig, local: CarryOver | None) -> None:
        client = self._client = Client(address)
        peers = self.peers = SharedPeers(address, client)
        space = self._space = SharedSpace(client)
        self._local = local
        self.values = SharedValues(client, space)
        self.records = WatchedRecords(SharedRecords(client), peers)
        self.rates = SharedRates(client)
        self.ledger = SharedLedger(client, peers, local)
        self.cancels = PeerCancels(peers)
        archive = SharedArchive(client, self.ledger, space, peers.own_channel)
        self.history = BufferedHistory(archive, peers, config)
        self.ledger.on_spend = self.history.on_spend
        self.relay = SharedRelay(address, client, space)
        self._lines = (client.line, peers.line, self.relay.line)
        self.detached = SharedDetachedRuns(client, peers, space)
        self.approvals = PeerApprovals(peers, self.detached, self.history.save_running)
        self._writers = (self.ledger.writer, self.history.writer, self.relay.writer)

    @classmethod
    async def open(cls, url: str, config: HistoryConfig, local_file: Path | None) -> Self:
        address = Address(url)
        state = cls(address, config, await CarryOver.open(local_file) if local_file else None)
        for line in state._lines:
            await line.tried.wait()
        await state._space.measure()
        await state.ledger.writer.flush()
        return state

    @property
    def deployment_id(self) -> str:
        return self._client.deployment_id

    @property
    def problem(self) -> str | None:
        problems = [line.problem for line in self._lines] + [
            writer.problem for writer in self._writers
        ]
        return self._client.problem or next(filter(None, problems), None)

    async def aclose(self) -> None:
        await self.records.aclose()
        await self.ledger.writer.aclose()
        await self.history.aclose()
        await self.relay.writer.aclose()
        if local := self._local:
            self._local = None
            await local.aclose()
        await self.relay.line.aclose()
        await self.peers.aclose()
        await self._client.line.aclose()
