"""A sensor's own topic may alternate between flows and names with each message, and each turn costs a millisecond.

So where they alternate often within a few seconds, the rest of those seconds is gathered into one turn of each. Where
that begins and ends depends only on the records, and a quiet sensor's never wait.
"""

from dataclasses import asdict, dataclass, field

from detector.flows.batch import SECOND_US, FlowBatch
from detector.names.batch import NameBatch
from detector.state.columns import load_flows, save_flows
from detector.state.sections import Plain

_SLOT_US = 5 * SECOND_US  # the longest that a busy sensor's record waits
_FREE_TURNS = 8  # in a slot
_MOST_GATHERED = 8192

Turn = FlowBatch | NameBatch


@dataclass
class _Progress:
    has_names: bool = False
    was_names: bool = False
    turns: int = 0
    slots: list[int] = field(default_factory=lambda: [-1, -1])
    """The latest of the flows, and of the names. Either log may run behind the other."""


class Turns:
    def __init__(self) -> None:
        self._progress = _Progress()
        self._flows: list[FlowBatch] = []
        self._names: list[NameBatch] = []
        self._gathered = 0

    @property
    def is_in_use(self) -> bool:
        return self._progress.has_names

    @property
    def flows_waiting(self) -> int:
        return sum(map(len, self._flows))

    def take(self, records: Turn) -> list[Turn]:
        """Those that go on now."""
        progress = self._progress
        are_names = isinstance(records, NameBatch)
        progress.has_names |= are_names
        if not (progress.has_names and len(records)):
            return [records]
        progress.turns += are_names != progress.was_names
        progress.was_names = are_names
        slots = records.headers["time_us"] // _SLOT_US
        is_later = slots > progress.slots[are_names]
        within = int(is_later.argmax()) if is_later.any() else len(records)
        gathered = min(within, _MOST_GATHERED - self._gathered) if progress.turns > _FREE_TURNS else 0
        if gathered:
            self._gather(records if gathered == len(records) else records[:gathered])
        is_full = self._gathered == _MOST_GATHERED
        if within == len(records) and not is_full:
            return [] if gathered else [records]
        ready = self.flush()
        if is_full:  # after a wrong date, no slot would ever be later
            progress.slots = [-1, -1]
        progress.slots[are_names] = int(slots[gathered:].max(initial=progress.slots[are_names]))
        return [*ready, records[gathered:]] if gathered < len(records) else ready

    def flush(self) -> list[Turn]:
        ready = self._joined()
        self._flows = []
        self._names = []
        self._gathered = 0
        self._progress.turns = 0
        return ready

    def save(self) -> Plain:
        names = [NameBatch.join(self._names).save()] if self._names else []
        flows = [save_flows(FlowBatch.join(self._flows))] if self._flows else []
        return {"progress": asdict(self._progress), "names": names, "flows": flows}

    def load(self, stored: Plain) -> None:
        self._progress = _Progress(**stored["progress"])
        self._names = list(map(NameBatch.load, stored["names"]))
        self._flows = list(map(load_flows, stored["flows"]))
        self._gathered = sum(map(len, self._joined()))

    def _gather(self, records: Turn) -> None:
        if isinstance(records, NameBatch):
            self._names.append(records)
        else:
            self._flows.append(records)
        self._gathered += len(records)

    def _joined(self) -> list[Turn]:
        names: list[Turn] = [NameBatch.join(self._names)] if self._names else []
        return [*names, FlowBatch.join(self._flows)] if self._flows else names
