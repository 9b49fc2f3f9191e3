"""One model on some flows, as a worker would run it. The gate compares two of these."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detector.flows.batch import Mark, Record, flow_ids
from detector.flows.labels import BENIGN, LabelledFlows, Labels
from detector.incidents.finder import FlowFinder
from detector.incidents.record import Incident
from detector.incidents.register import Register
from detector.inference.scorer import Scorer
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.windows.table import WINDOW, members
from training.retraining.candidate import Recent

OF_FLOWS = "flows"
"""A track of the bare classifier's own scores for each flow, from a network that judges flows apart from windows."""


@dataclass(frozen=True)
class Trial:
    streams: Sequence[LabelledFlows]
    labels: Labels
    """Of all the streams' flows, end to end."""
    scores: dict[str, np.ndarray]
    """By track, for each flow: its score in the first window that held it. Above 1 is flagged.
    Where a window is judged apart from its flows, it is the window's, since only that raises an alert.
    """
    is_clear: np.ndarray
    """For each flow: whether that window held no labelled attack."""
    register: Register

    @classmethod
    def of(cls, scorer: Scorer, streams: Sequence[LabelledFlows], workers: Settings | None = None) -> "Trial":
        """Each stream is a sensor of its own. `workers` are the settings that it would serve under."""
        settings = replace(workers or Settings(), twin=True, static=True)
        streams = [each.of_sensor(str(number)) for number, each in enumerate(streams)]
        labels = Labels.join([each.labels for each in streams])
        scores: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(labels.codes), np.float32))
        is_clear = np.zeros(len(labels.codes), bool)
        register = Register()
        offset = 0
        for stream in streams:
            records: list[Record] = [stream.flows, Mark(stream.flows.sensor, "end")]
            output = Detector(scorer, settings).process(records)
            for alert in output.alerts:
                register.add_alert(alert, written_ms=0)
            for batch in output.scores:
                rows = offset + batch.flows["position"][members(batch.spans)]
                steps = np.arange(WINDOW)
                lengths = batch.spans["length"][:, None]
                is_fresh = (steps < lengths) & (steps >= lengths - batch.spans["fresh"][:, None])
                holds_attack = (labels.codes[rows] > BENIGN).any(axis=1, keepdims=True)
                is_clear[rows[is_fresh]] = np.broadcast_to(~holds_attack, rows.shape)[is_fresh]
                for track, own in batch.scores.items():
                    alerting = batch.window_scores[track][:, None] if track in batch.window_scores else own
                    scores[track][rows[is_fresh]] = np.broadcast_to(alerting, rows.shape)[is_fresh]
                if "classifier" in batch.window_scores:
                    scores[OF_FLOWS][rows[is_fresh]] = batch.scores["classifier"][is_fresh]
            offset += len(stream)
        return cls(streams, labels, dict(scores), is_clear, register)

    @cached_property
    def flagged(self) -> dict[str, np.ndarray]:
        return {track: scores > 1 for track, scores in self.scores.items()}

    def found_by_family(self, track: str, threshold: float = 1) -> Counter[str]:
        return Counter(self.labels[self.scores[track] > threshold].family_counts())

    def benign_scores(self, track: str) -> np.ndarray:
        """Of the flows that are surely no attack. Beside a labelled attack, those without a label may be its own."""
        is_normal = np.concatenate([Recent.of([each]).is_normal() for each in self.streams])
        return self.scores[track][self.is_clear & is_normal]

    def alarm_share(self, track: str) -> float:
        """Among flows with no labelled attack beside them. With full labels, that is the false-alarm rate."""
        return float(self.flagged[track][self.is_clear].sum() / max(self.is_clear.sum(), 1))

    def incidents(self, fewest_flows: int) -> list[tuple[Incident, np.ndarray]]:
        """The lasting ones, each with its flows' places."""
        found = []
        for group in self.register.grouping.all_groups:
            if any(run.details.flows.count >= fewest_flows for run in group.runs.values()):
                finder = FlowFinder(run.details for run in group.runs.values())
                held = [_is_among(each, finder.pick(each.flows).headers) for each in self.streams]
                found.append((group.summary, np.flatnonzero(np.concatenate(held))))
        return sorted(found, key=lambda pair: pair[0].incident_id)


def _is_among(stream: LabelledFlows, headers: np.ndarray) -> np.ndarray:
    own = stream.flows.headers
    return np.isin(flow_ids(own["source"], own["row"]), flow_ids(headers["source"], headers["row"]))
