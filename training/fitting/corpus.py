"""Labelled flows held once, with windows as rows of indices into them, split for training and validation."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from detector.analysers.window.methods.gaussian import FOLDS
from detector.analysers.window.windower import Windower
from detector.errors import InputError
from detector.flows.batch import FlowBatch, Mark, equal_runs, text_of
from detector.flows.event_time import EventClock
from detector.flows.labels import BENIGN, UNKNOWN, LabelledFlows
from detector.flows.own_features import Own, all_own, with_own
from detector.flows.vocabulary import FEATURES
from detector.windows.table import WINDOW, Key, Windows, key_values
from training.fitting.seen import Seen, seen_in

VALIDATION_SHARE = 0.2
FEWEST_FLOWS = 8 * WINDOW
_STRETCHES = 100
_SHORTEST_STRETCH = 2 * WINDOW


@dataclass(frozen=True)
class Corpus:
    values: np.ndarray
    """(flows, len(FEATURES) + len(own)), raw."""
    codes: np.ndarray
    """Each flow's label: `UNKNOWN`, `BENIGN` or the number of its attack family."""
    ranks: np.ndarray
    """Each flow's place when the flows are lined up key after key. A window is a stretch of that line."""
    windows: np.ndarray
    """(windows, WINDOW) flows."""
    lengths: np.ndarray
    domains: np.ndarray
    """Each window's sensor, as a number."""
    sources: dict[str, int]
    """Flows by source digest."""
    majority: float = 0.5
    """A window is an attack when more than this share of its flows are."""
    keys: np.ndarray | None = None
    """Each flow's key, as a number."""
    families: tuple[str, ...] = ()
    seen: Seen = field(default_factory=list)
    own: Own = ()
    """The user's own features, which are the last columns of `values`."""

    def single_flows(self) -> "Corpus":
        """Each flow of these windows as a window of its own."""
        rows = self.flow_rows()
        return replace(self, windows=rows[:, None], lengths=np.ones_like(rows), domains=np.zeros_like(rows))

    def subset(self, chosen: np.ndarray) -> "Corpus":
        return replace(self, windows=self.windows[chosen], lengths=self.lengths[chosen], domains=self.domains[chosen])

    def attack_share(self) -> np.ndarray:
        own = np.arange(self.windows.shape[1]) < self.lengths[:, None]
        return ((self.codes[self.windows] > BENIGN) & own).sum(axis=1) / self.lengths

    def targets(self) -> np.ndarray:
        return self.attack_share() > self.majority

    def flow_rows(self) -> np.ndarray:
        held = np.zeros(len(self.codes), bool)
        held[self.windows] = True
        return np.flatnonzero(held)


def gather(played: Iterable[LabelledFlows | Mark], key: Key, most_flows: int, majority: float = 0.5) -> Corpus:
    """Window `played` exactly as the detector would."""
    values = np.empty((most_flows, len(FEATURES)), np.float32)
    own: Own = ()
    filled = 0
    codes = np.empty(most_flows, np.int32)
    lanes = np.empty(most_flows, np.int32)
    lane_numbers: dict[tuple[str, bytes], int] = {}
    sensors: dict[str, _SensorWindows] = {}
    sources: dict[str, int] = {}
    families: dict[str, int] = {}
    ids = []
    for batch in played:
        if isinstance(batch, Mark):
            continue
        flows = batch.flows
        rows = np.arange(filled, filled + len(batch))
        if (wider := all_own([own, flows.own])) != own:
            earlier = with_own(values[:filled], own, wider)
            values = np.empty((most_flows, earlier.shape[1]), np.float32)
            values[:filled] = earlier
            own = wider
        flows.with_own(own).copy_values(values[filled : filled + len(batch)])
        codes[rows] = batch.labels.recoded(families)
        keys, places = np.unique(key_values(flows.headers, key), return_inverse=True)
        lanes[rows] = np.array([lane_numbers.setdefault((flows.sensor, each), len(lane_numbers)) for each in keys])[
            places
        ]
        source = text_of(flows.headers["source"][0])
        sources[source] = sources.get(source, 0) + len(batch)
        sensors.setdefault(flows.sensor, _SensorWindows(flows.sensor, key)).push(flows, rows)
        ends = [end for run in equal_runs(flows.headers["source"]) for end in (run.start, run.stop - 1)]
        ids.append(flows.headers[["source", "row"]][ends])
        filled += len(batch)
    if filled < FEWEST_FLOWS:
        raise InputError(f"too few flows to train on: {filled}, where at least {FEWEST_FLOWS} are needed")
    if key != "sensor" and not any(address for _, address in lane_numbers):
        raise InputError(f"--key {key} needs addresses, and these flows have none; use --key sensor")
    windows, lengths = zip(*(sensor.finish() for sensor in sensors.values()), strict=True)
    return Corpus(
        values[:filled],
        codes[:filled],
        np.argsort(np.argsort(lanes[:filled], kind="stable")),
        np.concatenate(windows),
        np.concatenate(lengths),
        np.repeat(np.arange(len(windows)), [len(each) for each in windows]),
        sources,
        majority,
        lanes[:filled],
        tuple(families),
        seen_in(ids, holds_out=False, earlier=[]),
        own,
    )


def split(corpus: Corpus, seed: int) -> tuple[Corpus, Corpus]:
    """Training and validation windows that share no flow, each with both classes.

    Neighbouring windows overlap, so whole stretches of flows are held out, and windows across a border are dropped.
    """
    generator = np.random.default_rng(seed)
    targets = corpus.targets()
    ends = corpus.windows[np.arange(len(targets))[:, None], np.stack([0 * corpus.lengths, corpus.lengths - 1], 1)]
    stretch_flows = max(len(corpus.codes) // _STRETCHES, 8 * WINDOW)
    while stretch_flows >= _SHORTEST_STRETCH:
        first, last = (corpus.ranks[ends] // stretch_flows).T
        hostile = np.unique(first[targets & (first == last)])
        quiet = np.setdiff1d(first[first == last], hostile)
        held_out = np.concatenate(
            [generator.permutation(kind)[: max(round(len(kind) * VALIDATION_SHARE), 1)] for kind in (hostile, quiet)]
        )
        sides = np.isin(first, held_out).astype(int) + np.isin(last, held_out)
        training = corpus.subset(sides == 0)
        validation = corpus.subset(sides == 2)
        has_both = all(part.targets().any() and (part.attack_share() == 0).any() for part in (training, validation))
        if has_both and (training.attack_share() == 0).sum() >= FOLDS:  # the baseline needs a benign window in each
            return training, validation
        stretch_flows //= 2
    raise InputError(
        f"too few flows of one class to hold some out for validation: {targets.sum()} attack windows and "
        f"{(corpus.attack_share() == 0).sum()} benign ones; add more days"
    )


class _SensorWindows:
    def __init__(self, sensor: str, key: Key) -> None:
        self._clock = EventClock.of(sensor)
        self._windower = Windower(sensor, key)
        self._rows: list[np.ndarray] = []
        self._positions: list[np.ndarray] = []
        self._lengths: list[np.ndarray] = []

    def push(self, flows: FlowBatch, rows: np.ndarray) -> None:
        self._rows.append(rows.astype(np.int32))
        self._keep(self._windower.push(self._clock.read(flows)))

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        self._keep(self._windower.push(self._clock.finish()))
        self._keep(self._windower.finish())
        return np.concatenate(self._rows)[np.concatenate(self._positions)], np.concatenate(self._lengths)

    def _keep(self, windows: Windows) -> None:
        self._positions.append(windows.arrivals["position"].astype(np.int32)[windows.members()])
        self._lengths.append(windows.spans["length"].copy())


def labelled(corpus: Corpus) -> Corpus:
    """Without the windows that hold an unlabelled flow."""
    if (corpus.codes == UNKNOWN).all():
        raise InputError("these flows have no labels; to learn from unlabelled traffic, use `train --baseline`")
    for name, present in (("attack", corpus.codes > BENIGN), ("benign", corpus.codes == BENIGN)):
        if not present.any():
            raise InputError(f"these flows hold one class only: none is labelled {name}; add a day that has some")
    corpus = corpus.subset((corpus.codes[corpus.windows] != UNKNOWN).all(axis=1))
    if not corpus.targets().any():
        raise InputError(
            "no window is mostly attacks, so the windows hold one class only; "
            "add a day with a flood, or try --key src or a per-flow network"
        )
    return corpus
