"""A home host that sends far more than it is in the habit of, to one peer or spread over several."""

from typing import Any

import numpy as np

from detector.analysers.behaviour.engine import peers
from detector.analysers.behaviour.engine.conversation_rule import (
    CONVERSATION,
    ConversationRule,
    Scope,
    keys_for,
    scopes_of,
)
from detector.analysers.behaviour.engine.rule import Setting, Signature
from detector.analysers.behaviour.engine.signals import Signals, by_scale
from detector.analysers.behaviour.engine.table_rule import Lined
from detector.analysers.behaviour.wording import size, span
from detector.flows.batch import SECOND_US

_SMALLEST_PART_BYTES = 10_000  # it would take 25,000 smaller flows to be listed, and those are a beacon
_SPREAD_PART_BYTES = 1e6  # for a flow to count with those to unrelated peers
_ONE_SIDED = 3  # times what it got back. A call or a tunnel carries about as much both ways


class Upload(ConversationRule):
    kind = "upload"
    signature = Signature(
        9_100_016,
        "Unusually large upload",
        "Potential Corporate Privacy Violation",
        ("T1048", "Exfiltration_Over_Alternative_Protocol"),
    )
    advice = "Is it a backup or a file that someone shared? If nobody knows the peer, ask what this host can read."
    tunable = (Setting("megabytes", 250, "Sent for a low finding. Four times as much is queued"),)
    fields = (*CONVERSATION, ("longest_s", "<f8"))

    def is_relevant(self, seen: np.ndarray) -> np.ndarray:
        return peers.is_outside(seen, self.habits)

    def is_notable(self, seen: np.ndarray) -> np.ndarray:
        return seen["bytes_out"] >= np.maximum(seen["bytes_in"], _SMALLEST_PART_BYTES)

    def is_urgent(self, flows: np.ndarray) -> np.ndarray:
        return flows["bytes_out"] >= self._listed_bytes

    def group_keys(self, seen: np.ndarray) -> dict[Scope, np.ndarray]:
        is_part = seen["bytes_out"] >= np.maximum(_ONE_SIDED * seen["bytes_in"], _SPREAD_PART_BYTES)
        return {
            Scope.NEIGHBOURS: keys_for(Scope.NEIGHBOURS, seen, seen["neighbourhood"]),
            Scope.ALIKE: keys_for(Scope.ALIKE, seen) * is_part,
        }

    def is_fragment(self, conversation: np.void, group: np.void) -> bool:
        return bool(2 * conversation["bytes_out"] <= group["bytes_out"])

    def count(self, totals: np.ndarray, lined: Lined) -> None:
        super().count(totals, lined)
        totals["longest_s"] = np.maximum(
            totals["longest_s"], np.maximum.reduceat(lined["duration_s"], lined.groups.firsts)
        )

    def is_candidate(self, totals: np.ndarray) -> np.ndarray:
        return (totals["bytes_out"] >= self._listed_bytes) & super().is_candidate(totals)

    def signals(self, totals: np.ndarray) -> Signals:
        sent = totals["bytes_out"]
        largest = self.habits.peers.values(totals["src"], "largest_upload")
        return {
            # Desktops that sync photos or join video calls send up to half a gigabyte to a peer in a day.
            "The amount that it sent": by_scale(sent / self._listed_bytes, {1: 1, 4: 3, 12: 3.8, 400: 5.5}),
            "It got nearly as much back": by_scale(sent / (totals["bytes_in"] + 1), {1.5: -5, _ONE_SIDED: 0}),
            # So a nightly backup is reported once.
            "It has sent about as much before": by_scale(sent / (largest + 1), {1.5: -5, 3: 0}),
            "It has used this peer before": -0.7 * ~peers.is_new_pair(totals, self.habits),
            "Many of your hosts use this peer": -1.5 * peers.commonness(totals, self.habits),
            "The peers are unrelated": -0.5 * (scopes_of(totals) == Scope.ALIKE),
        }

    def describe(self, totals: np.ndarray) -> dict[str, Any]:
        [row] = totals
        client, server = self.ends(totals)
        lasted = span(max((row["last_us"] - row["first_us"]) / SECOND_US, row["longest_s"]))
        standing = peers.standing(totals, self.habits)
        evidence = {
            "bytes_out": round(row["bytes_out"]),
            "bytes_in": round(row["bytes_in"]),
            "largest_earlier_bytes": round(self.habits.peers.values(totals["src"], "largest_upload")[0]),
        }
        return {
            "title": f"{client} sent {size(row['bytes_out'])} to {server} in {lasted}; {standing}",
            "evidence": evidence,
        }

    def forgetting(self, totals: np.ndarray, clock_us: int) -> None:
        sources, places = np.unique(totals["src"], return_inverse=True)
        rows = self.habits.touch(sources, clock_us)
        np.maximum.at(self.habits.peers.records["largest_upload"], rows[places], totals["bytes_out"])

    @property
    def _listed_bytes(self) -> float:
        return self.tuned["megabytes"] * 1e6
