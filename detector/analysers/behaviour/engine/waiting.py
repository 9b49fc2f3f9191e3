"""The traffic that waits for the next round."""

import numpy as np

from detector.analysers.behaviour.engine.sightings import SIGHTING, Traffic
from detector.names.batch import NameBatch
from detector.names.named import TimedNames
from detector.state.sections import Plain
from detector.state.tables import Ledger

_TIMING = ("clocks_us", "dates_us", "places", "is_relayed")


class Waiting:
    def __init__(self, sensor: str) -> None:
        self._flows = Ledger(SIGHTING)
        self._texts: dict[int, str] = {}
        self._no_records = TimedNames.none(sensor)
        self._records: list[TimedNames] = []
        self.count = 0

    def add(self, traffic: Traffic) -> None:
        records = traffic.records
        if len(records):
            places = records.places + len(self._flows)
            self._records.append(
                TimedNames(records.batch, records.clocks_us, records.dates_us, places, records.is_relayed)
            )
        self._flows.add(traffic.flows)
        if traffic.texts:
            names = np.unique(traffic.flows["name"]).tolist()
            self._texts |= {name: traffic.texts[name] for name in names if name}
        self.count += len(traffic.flows) + len(records)

    def traffic(self) -> Traffic:
        """Its flows are a view, which holds until the next `add`."""
        if len(parts := self._records) > 1:
            timing = (np.concatenate([getattr(part, name) for part in parts]) for name in _TIMING)
            self._records = [TimedNames(NameBatch.join([part.batch for part in parts]), *timing)]
        return Traffic(self._flows.records, self._texts, self._records[0] if parts else self._no_records)

    def clear(self) -> None:
        self._flows.keep(slice(0))
        self._texts = {}
        self._records = []
        self.count = 0

    def save(self) -> Plain:
        traffic = self.traffic()
        stored = {"flows": traffic.flows, "texts": sorted(traffic.texts.items())}
        if len(records := traffic.records):
            stored["records"] = {"batch": records.batch.save()} | {name: getattr(records, name) for name in _TIMING}
        return stored

    def load(self, stored: Plain) -> None:
        self._flows.load(stored["flows"])
        self._texts = dict(stored["texts"])
        if records := stored.get("records"):
            self._records = [TimedNames(NameBatch.load(records["batch"]), *(records[name] for name in _TIMING))]
        self.count = len(self._flows) + sum(map(len, self._records))
