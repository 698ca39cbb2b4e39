"""The shared store, put together. A replica holds three connections, whatever its load."""

from typing import Self

from agentpier.config.schema import HistoryConfig
from agentpier.state.history import BufferedHistory
from agentpier.state.peers import PeerApprovals, PeerCancels
from agentpier.state.shared.archive import SharedArchive
from agentpier.state.shared.limits import SharedLedger, SharedRates
from agentpier.state.shared.link import Address, Link
from agentpier.state.shared.peers import SharedPeers
from agentpier.state.shared.relay import SharedRelay
from agentpier.state.shared.values import SharedValues


class SharedState:
    def __init__(self, address: Address, config: HistoryConfig) -> None:
        link = self._link = Link(address)
        peers = self._peers = SharedPeers(address, link)
        self.values = SharedValues(link)
        self.rates = SharedRates(link)
        self.ledger = SharedLedger(link)
        self.approvals = PeerApprovals(peers)
        self.cancels = PeerCancels(peers)
        self.history = BufferedHistory(SharedArchive(link), peers, config)
        self.relay = SharedRelay(address, link)
        self._lines = (link.line, peers.line, self.relay.line)
        self._pumps = (self.ledger.pump, self.history.pump, self.relay.pump)

    @classmethod
    async def open(cls, url: str, config: HistoryConfig) -> Self:
        state = cls(Address(url), config)
        for line in state._lines:
            await line.tried.wait()
        return state

    @property
    def deployment_id(self) -> str:
        return self._link.deployment_id

    @property
    def problem(self) -> str | None:
        problems = [line.problem for line in self._lines] + [pump.problem for pump in self._pumps]
        return self._link.problem or next(filter(None, problems), None)

    async def aclose(self) -> None:
        for pump in self._pumps:
            await pump.aclose()
        await self.relay.line.aclose()
        await self._peers.aclose()
        await self._link.line.aclose()
