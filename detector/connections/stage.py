"""Records become connections, in the same way for files, followed logs and topics.

1. `gathering` holds one-way records until their replies have had time to come.
2. `translation` undoes NAT, so that the records of one connection name the same hosts.
3. `merging` makes one flow of them: both directions, each packet once, and the client first.
4. `pieces` marks the flows that continue a connection, and drops the doubles that came late.
5. `visibility` marks those of which the sensor saw only a part, and takes back failures that it cannot vouch for.

A long connection stays a flow for each piece. So it is judged while it lasts, and the window detector sees what its
models were trained on. Flows that have been through the stage, as those of a replay have, pass it again unchanged.
"""

from dataclasses import asdict, replace

from detector.connections.account import Account
from detector.connections.gathering import Gathering
from detector.connections.merging import Observed
from detector.connections.pieces import Pieces
from detector.connections.visibility import Visibility
from detector.flows.batch import FlowBatch, Piece, Reporting
from detector.state.sections import Plain, Section, StoredSections

_GATHERING = Section("pairing", upgrades=[lambda old: old | {"gateways": None}])
_CONNECTIONS = Section("connections")
_FORMER_HOME_OF_VOTES = Section("behaviour.progress")


class Connections:
    def __init__(self, sensor: str = "", features_only: bool = False) -> None:
        """With `features_only`, records whose features the stage cannot change pass by it, at no cost."""
        self._features_only = features_only
        self.account = Account()
        self._gathering = Gathering(sensor, self.account)
        self._pieces = Pieces(sensor, self.account)
        self._visibility = Visibility(self.account)

    @property
    def is_gathering(self) -> bool:
        """Until a one-way record has come, nothing waits and each record gives at most one flow."""
        return self._gathering.is_in_use

    @property
    def waiting(self) -> list[FlowBatch]:
        return self._gathering.waiting

    def read(self, records: FlowBatch) -> FlowBatch:
        """The flows that are complete. Each has the id of its first record."""
        self.account.records += len(records)
        return self._settle(self._gathering.read(records))

    def tick(self, time_us: int) -> FlowBatch:
        return self._settle(self._gathering.tick(time_us))

    def finish(self) -> FlowBatch:
        return self._settle(self._gathering.finish())

    def save(self) -> dict[Section, Plain]:
        own = {"account": asdict(self.account), "pieces": self._pieces.save(), "votes": self._visibility.votes}
        return {_CONNECTIONS: own} | ({_GATHERING: self._gathering.save()} if self.is_gathering else {})

    def load(self, stored: StoredSections) -> None:
        if gathering := stored.get(_GATHERING):
            self._gathering.load(gathering)
        if own := stored.get(_CONNECTIONS):
            vars(self.account).update(own["account"])
            self._pieces.load(own["pieces"])
            self._visibility.votes = own["votes"]
            return
        self.account.records = sum(map(len, self.waiting))
        if former := stored.peek(_FORMER_HOME_OF_VOTES):
            self._visibility.votes = former["votes"]

    def _settle(self, observed: Observed) -> FlowBatch:
        flows = observed.flows
        is_raw = (flows.headers["piece"] == Piece.UNSAID) & (flows.headers["src_ip"] != b"")
        if self._features_only:
            is_raw &= (flows.headers["is_one_way"] | flows.headers["reporting"] | flows.headers["observer"]) > 0
        if is_raw.any():
            is_counted_only = (flows.headers["is_one_way"] > 0) | (flows.headers["reporting"] == Reporting.FINAL)
            flows = replace(flows, headers=flows.headers.copy())  # the caller may give its records to others too
            flows, is_double = self._pieces.mark(Observed(flows, observed.observers), is_raw)
            self._visibility.judge(flows, is_raw & ~is_double, is_counted_only)
            flows = flows[~is_double] if is_double.any() else flows
        self.account.flows += len(flows)
        return flows
