"""The internet's knocking at closed doors. It is weather, so a whole day of it is one low finding."""

import numpy as np

from detector.analysers.behaviour.assessment import Assessment
from detector.analysers.behaviour.cases import Case, CaseRule, Charge
from detector.analysers.behaviour.habits import Habits
from detector.analysers.behaviour.sightings import is_background
from detector.analysers.behaviour.wording import among, span_of
from detector.analysers.finding import LOW, Extent, Totals
from detector.flows.batch import DAY_US
from detector.flows.selector import Selector

_NEVER = 1 << 62


class Background(CaseRule):
    kind = "scan"
    key_type = "sensor"
    fewest = 50  # a few stray packets are not worth a line
    horizon_us = DAY_US

    def relevant(self, seen: np.ndarray) -> np.ndarray:
        return is_background(seen)

    def keys(self, seen: np.ndarray) -> np.ndarray:
        return seen["date_us"] // DAY_US

    def weights(self, seen: np.ndarray) -> np.ndarray:
        return seen["is_failed"]

    def charge(self, seen: np.ndarray, habits: Habits) -> Charge | None:
        until_midnight_us = DAY_US - int(seen["date_us"][-1]) % DAY_US
        selector = Selector(outcome="failed", direction="inbound")
        return Charge(first=0, typical=len(seen) - 1, selector=selector, quiet_us=until_midnight_us, upkeep=_NEVER)

    def assess(self, case: Case, extent: Extent, totals: Totals) -> Assessment:
        sources = among(totals.sources, extent.count, "outside host")
        title = f"Background noise: {extent.count:,} failed attempts from {sources} in {span_of(extent)}"
        return Assessment(title, LOW, 1.0, {"sources": totals.sources.distinct})
