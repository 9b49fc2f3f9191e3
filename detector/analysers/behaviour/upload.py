"""A home host that sends far more to one peer than it is in the habit of."""

import numpy as np

from detector.analysers.behaviour import peers
from detector.analysers.behaviour.assessment import Assessment
from detector.analysers.behaviour.conversations import ConversationRule
from detector.analysers.behaviour.habits import Habits
from detector.analysers.behaviour.wording import size, span
from detector.analysers.finding import LOW, MEDIUM, Figures
from detector.flows.batch import SECOND_US
from detector.state.tables import Table

_NOTABLE_BYTES = 250e6
_LARGE_BYTES = 1e9  # desktops that sync photos or join video calls send up to half of this to a peer in a day
_TIMES_USUAL = 3  # its largest earlier upload, so a nightly backup is reported once
_TIMES_RECEIVED = 3  # a call or a tunnel carries about as much both ways


class Upload(ConversationRule):
    kind = "upload"

    def severities(self, totals: np.ndarray, table: Table, habits: Habits) -> np.ndarray:
        sent = totals["bytes_out"]
        is_outbound = peers.is_outside(totals)
        is_upload = is_outbound & (sent >= _NOTABLE_BYTES) & (sent >= _TIMES_RECEIVED * totals["bytes_in"])
        if not is_upload.any():
            return np.zeros(len(totals), int)
        is_upload &= sent >= _TIMES_USUAL * habits.hosts.values(totals["src"], "largest_upload")
        is_serious = sent >= np.where(peers.is_new_pair(totals, habits), _LARGE_BYTES, _TIMES_USUAL * _LARGE_BYTES)
        return np.where(is_serious, MEDIUM, LOW) * is_upload

    def assess(self, totals: np.ndarray, severity: int, table: Table, habits: Habits) -> Assessment:
        [record] = totals
        client, server = peers.ends(totals)
        lasted = span(max((record["last_us"] - record["first_us"]) / SECOND_US, record["longest_s"]))
        title = f"{client} sent {size(record['bytes_out'])} to {server} in {lasted}; {peers.standing(totals, habits)}"
        evidence: Figures = {
            "bytes_out": round(record["bytes_out"]),
            "bytes_in": round(record["bytes_in"]),
            "largest_earlier_bytes": round(habits.hosts.values(totals["src"], "largest_upload")[0]),
        }
        return Assessment(title, severity, round(float(record["bytes_out"]) / _NOTABLE_BYTES, 3), evidence)
