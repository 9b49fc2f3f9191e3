"""Scores against labels. `evaluate` and `monitor` both count with this, and the order of arrival changes nothing."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from detector.flows.batch import SECOND_US
from detector.flows.labels import BENIGN, UNKNOWN, Labels
from detector.measurement.figures import ATTACK, BINS, CLEAN, MIXED, of_histogram, ratio, recall_at_1pct_fpr, score_bins
from detector.measurement.timeline import Timeline
from detector.state.sections import Plain
from detector.windows.scores import ScoreBatch
from detector.windows.table import WINDOW, members

_COMPARED = ("frozen", "shadow")
_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class WindowLabels:
    codes: np.ndarray
    """(windows, WINDOW): each flow's label. The rest of a short window counts as benign."""
    is_labelled: np.ndarray
    attack_flows: np.ndarray
    kinds: np.ndarray

    @classmethod
    def of(cls, batch: ScoreBatch, labels: Labels) -> "WindowLabels":
        lengths = batch.spans["length"]
        codes = np.where(np.arange(WINDOW) < lengths[:, None], labels.codes[members(batch.spans)], BENIGN)
        attack_flows = (codes > BENIGN).sum(axis=1)
        kinds = np.where(2 * attack_flows > lengths, ATTACK, np.where(attack_flows > 0, MIXED, CLEAN))
        return cls(codes, np.all(codes != UNKNOWN, axis=1), attack_flows, kinds)

    def leading_family(self) -> np.ndarray:
        """The code of each window's commonest attack family, or 0."""
        counts = [(self.codes == code).sum(axis=1) * (code > BENIGN) for code in range(max(self.codes.max(), 0) + 1)]
        return np.argmax(counts, axis=0)


@dataclass
class _Family:
    counts: np.ndarray = field(default_factory=lambda: np.zeros((2, 2), np.int64))
    """Flows, then the windows where it is the majority: all, and flagged."""
    began: np.ndarray = field(default_factory=lambda: np.full(2, _NEVER))
    """The position in the stream and the time, as for the next."""
    alerted: np.ndarray = field(default_factory=lambda: np.full(2, _NEVER))
    histogram: np.ndarray = field(default_factory=lambda: np.zeros(BINS, np.int64))
    """Of its flows' scores. It lacks those that the second release counted, which kept none."""


@dataclass
class _Track:
    windows: np.ndarray = field(default_factory=lambda: np.zeros((3, BINS), np.int64))
    flows: np.ndarray = field(default_factory=lambda: np.zeros((3, BINS), np.int64))
    families: dict[str, _Family] = field(default_factory=lambda: defaultdict(_Family))
    outcomes: np.ndarray = field(default_factory=lambda: np.zeros(2, np.int64))
    """Of all windows, labelled or not: the unflagged and the flagged."""


class SensorScores:
    def __init__(self, replay: int = 0) -> None:
        self.replay = replay
        self.method = ""
        """As the latest scores named it."""
        self.timeline = Timeline()
        self.tracks: dict[str, _Track] = defaultdict(_Track)
        self.windows = self.flows = 0
        """Scored, labelled or not."""
        self._with_track: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        """For a twin or shadow, each track's histogram over just the windows that it scored. It may have come late."""

    @classmethod
    def load(cls, stored: Plain) -> "SensorScores":
        scores = cls(stored["replay"])
        scores.method = stored["method"]
        scores.timeline.load(stored["timeline"])
        scores.windows = stored["windows"]
        scores.flows = stored["flows"]
        scores._with_track.update(stored["with_track"])
        for name, track in stored["tracks"].items():
            scores.tracks[name] = _Track(track["windows"], track["flows"], outcomes=track["outcomes"])
            scores.tracks[name].families.update({key: _Family(**each) for key, each in track["families"].items()})
        return scores

    def save(self) -> Plain:
        counts = {"windows": self.windows, "flows": self.flows, "replay": self.replay, "method": self.method}
        return counts | {"timeline": self.timeline.save(), "tracks": self.tracks, "with_track": self._with_track}

    def flagged_share(self, track: str) -> float | None:
        outcomes = self.tracks[track].outcomes
        return ratio(outcomes[1], outcomes.sum())

    def on_windows_of(self, track: str) -> dict[str, dict[str, Any]]:
        """Every track's window figures, over the windows that this one scored."""
        return {name: of_histogram(histogram) for name, histogram in self._with_track.get(track, {}).items()}

    def add(self, batch: ScoreBatch, labels: Labels, weight: int = 1) -> None:
        """Count `batch` with one label for each of its flows. A weight of -1 takes an earlier count back."""
        spans = batch.spans
        lengths = spans["length"]
        windows = WindowLabels.of(batch, labels)
        codes = windows.codes
        kinds = windows.kinds
        labelled = windows.is_labelled
        # A flow is judged in the first window that holds it: by its own score, or else by the window's.
        steps = np.arange(WINDOW)
        is_fresh = (steps < lengths[:, None]) & (steps >= (lengths - spans["fresh"])[:, None])
        judges, places = np.nonzero(is_fresh & (codes != UNKNOWN))
        flow_codes = codes[judges, places]
        self.windows += weight * len(batch)
        self.flows += weight * int(spans["fresh"].sum())
        self.timeline.add(batch, kinds, labelled, weight)
        judged = {
            name: (batch.of_windows(name), np.broadcast_to(scores, codes.shape)[judges, places])
            for name, scores in batch.scores.items()
        }
        for name, (of_windows, of_flows) in judged.items():
            track = self.tracks[name]
            track.outcomes += weight * np.bincount(of_windows > 1, minlength=2)
            cells = kinds[labelled], score_bins(of_windows[labelled])
            np.add.at(track.windows, cells, weight)
            for histograms in (self._with_track[each] for each in _COMPARED if each in judged):
                if name not in histograms:
                    histograms[name] = np.zeros((3, BINS), np.int64)
                np.add.at(histograms[name], cells, weight)
            np.add.at(track.flows, (np.where(flow_codes > BENIGN, ATTACK, CLEAN), score_bins(of_flows)), weight)

        moments = np.stack([batch.flows["position"], batch.flows["time_us"]], axis=1)
        closings = moments[spans["start"] + lengths - 1] + np.outer(spans["waited_us"], [0, 1])
        for code in np.unique(labels.codes[labels.codes > BENIGN]):
            held = (codes == code).sum(axis=1)
            majority = labelled & (2 * held > lengths)
            for name, (of_windows, of_flows) in judged.items():
                family, flagged = self.tracks[name].families[labels.families[code - 1]], of_windows > 1
                counts = [[len(each), each.sum()] for each in (of_flows[flow_codes == code] > 1, flagged[majority])]
                family.counts += weight * np.array(counts)
                np.add.at(family.histogram, score_bins(of_flows[flow_codes == code]), weight)
                family.began = np.minimum(family.began, moments[labels.codes == code].min(axis=0))
                family.alerted = np.minimum(family.alerted, closings[flagged & (held > 0)].min(axis=0, initial=_NEVER))


def results(sensors: Mapping[str, SensorScores]) -> dict[str, dict[str, Any]]:
    """Each track's figures over these sensors together, and sensor by sensor."""
    tracks: dict[str, dict[str, _Track]] = defaultdict(dict)
    for sensor in sorted(sensors):
        for name, track in sensors[sensor].tracks.items():
            tracks[name][sensor] = track
    return {
        name: _result(list(parts.values())) | {"sensors": {sensor: _result([part]) for sensor, part in parts.items()}}
        for name, parts in tracks.items()
    }


def on_same_windows(sensors: Mapping[str, SensorScores]) -> dict[str, dict[str, Any]]:
    """Where a twin or shadow scored only some windows: by its name and the sensor, all tracks' figures on those."""
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for sensor, scores in sensors.items():
        for track in _COMPARED:
            figures = scores.on_windows_of(track)
            if figures and figures["adapted"]["count"] < scores.tracks["adapted"].windows.sum():
                found[track][sensor] = figures
    return found


def _result(tracks: list[_Track]) -> dict[str, Any]:
    by_flows, by_windows = {}, {}
    all_flows = np.sum([track.flows for track in tracks], axis=0)
    for name in sorted({name for track in tracks for name in track.families}):
        families = [track.families[name] for track in tracks if name in track.families]
        (flows, flagged_flows), (windows, flagged_windows) = np.sum([each.counts for each in families], axis=0).tolist()
        delays = [(each.alerted - each.began).tolist() for each in families if each.alerted[0] != _NEVER]
        delay = min(delays, default=None)
        if flows:
            by_flows[name] = {
                "flows": flows,
                "recall": ratio(flagged_flows, flows),
                "flows_to_first_alert": delay and delay[0] + 1,
                "seconds_to_first_alert": delay and max(delay[1], 0) / SECOND_US,
            }
            by_windows[name] = by_flows[name] | {"windows": windows, "recall": ratio(flagged_windows, windows)}
            histogram = np.sum([each.histogram for each in families], axis=0)
            is_whole = histogram.sum() == flows and histogram.min() >= 0
            ranked = recall_at_1pct_fpr(histogram, all_flows[CLEAN]) if is_whole else None
            by_flows[name]["recall_at_1pct_fpr"] = ranked
    of_all_families = {"recall_at_1pct_fpr": recall_at_1pct_fpr(all_flows[ATTACK], all_flows[CLEAN])}
    return {
        "windows": of_histogram(np.sum([track.windows for track in tracks], axis=0)) | {"families": by_windows},
        "flows": of_histogram(all_flows) | of_all_families | {"families": by_flows},
        "families": by_flows,
    }
