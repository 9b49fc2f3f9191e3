"""An episode is an invented sensor: a population of benign flows, a meter, and windows with intruders in them."""

from dataclasses import dataclass

import numpy as np

from detector.windows.table import WINDOW
from producers.altering.measurements import HeaderBytes, OneDirection, Sampling
from training.episodes.flow_pool import FlowPool
from training.episodes.intruders import Intruders
from training.episodes.meters import Meters

TRAINED_CHANGES = (OneDirection, HeaderBytes, Sampling)
"""The commonest faults of real meters. `short-timeout`, `slow-links` and `new-service` are kept out, to test with."""
_USUAL_WINDOWS = 32  # half as many flows as a sensor's first memory holds, so statistics are never poorer in service
_JUDGED_WINDOWS = 48
_INTRUDED_WINDOWS = 24
_BURST_WINDOWS = 4
_REMIXED_SHARE = 0.6
_STRETCH_FLOWS = 2048  # a sensor's first memory
_FEWEST_FLOWS = 16 * WINDOW
_REAL_ATTACK_SHARE = 0.35
_LONE_ATTACK_SHARE = 0.3
_MOVED_ATTACK_SHARE = 0.1  # to the usual mix of ports, or else a known attack would be known on its own port alone
_CHANGED_SHARE = 0.35
_METERED_SHARE = 0.4
_STALE_SHARE = 0.2
"""Of the episodes with another meter. Until a change is noticed the statistics are stale, and no flow must then
pass for a known attack for that reason alone."""


@dataclass(frozen=True)
class Episode:
    """Flows are scaled."""

    usual: np.ndarray
    """Benign windows, from which all BatchNorm statistics are taken."""
    judged: np.ndarray
    is_intruder: np.ndarray
    """(judged windows, WINDOW), as is the next."""
    families: np.ndarray
    """0 for a flow that is no known attack, as a generated intruder is not."""
    is_stale: bool
    """The meter changed after the usual windows."""


class Episodes:
    def __init__(self, pool: FlowPool, seed: int) -> None:
        self._pool = pool
        self._draw = np.random.default_rng(seed)
        self._meters = Meters(pool.scaler.features[:-1], self._draw)
        pools = [pool, *(pool.under(change(), self._draw) for change in TRAINED_CHANGES)]
        self._sources = [(each, Intruders(each, self._meters, self._draw)) for each in pools]

    def next(self) -> Episode:
        draw = self._draw
        is_changed = draw.random() < _CHANGED_SHARE
        is_metered = draw.random() < _METERED_SHARE
        is_stale = (is_changed or is_metered) and draw.random() < _STALE_SHARE
        pool, intruders = self._sources[draw.integers(1, len(self._sources)) if is_changed else 0]
        benign_rows = self._benign_rows()
        flows = pool.benign[benign_rows]
        if is_stale:
            flows[:_USUAL_WINDOWS] = self._pool.benign[benign_rows[:_USUAL_WINDOWS]]

        is_intruder = np.zeros(flows.shape[:2], np.float32)
        families = np.zeros(flows.shape[:2], np.int64)
        for window in range(_USUAL_WINDOWS, _USUAL_WINDOWS + _INTRUDED_WINDOWS):
            intrusion, family = self._intrusion(pool, intruders)
            places = draw.permutation(WINDOW)[: len(intrusion)]
            flows[window, places] = intrusion
            is_intruder[window, places] = 1
            families[window, places] = family
        for window in range(-_BURST_WINDOWS, 0):
            count = int(draw.integers(2, WINDOW + 1))
            flows[window, draw.permutation(WINDOW)[:count]] = intruders.burst(count)

        rows = flows.reshape(-1, flows.shape[2])
        if is_metered:
            self._meters.alter(rows[_USUAL_WINDOWS * WINDOW if is_stale else 0 :, :-1])

        lengths = draw.choice(self._pool.lengths, (len(flows), 1))
        members = np.arange(len(flows))[:, None] * WINDOW + np.arange(WINDOW) % lengths
        usual, judged = np.split(members, [_USUAL_WINDOWS])
        scaled = self._pool.scale(rows)
        return Episode(scaled[usual], scaled[judged], is_intruder.take(judged), families.take(judged), is_stale)

    def _population(self) -> np.ndarray:
        """Rows of the benign flows, in order: all, or with some kinds made rare and others gone."""
        draw = self._draw
        everything = np.arange(len(self._pool.benign))
        if draw.random() >= _REMIXED_SHARE:
            return everything
        kept_shares = draw.lognormal(0, draw.uniform(0.3, 2), len(self._pool.clusters))
        kept_shares[draw.random(len(kept_shares)) < draw.uniform(0.05, 0.5)] = 0
        kept = everything[draw.random(len(everything)) < kept_shares[self._pool.cluster_of]]
        return kept if len(kept) >= _FEWEST_FLOWS else everything

    def _benign_rows(self) -> np.ndarray:
        """Of the usual windows and then the judged ones. Half of the time, the usual ones are of one hour only."""
        draw = self._draw
        population = self._population()
        starts = draw.integers(len(population), size=_USUAL_WINDOWS + _JUDGED_WINDOWS)
        if draw.random() < 0.5:
            starts[:_USUAL_WINDOWS] = starts[0] + draw.integers(_STRETCH_FLOWS, size=_USUAL_WINDOWS)
        return population.take(starts[:, None] + np.arange(WINDOW), mode="wrap")

    def _intrusion(self, pool: FlowPool, intruders: Intruders) -> tuple[np.ndarray, int]:
        """Its flows, and their family. It is as often of 1 to 6 flows as of more."""
        draw = self._draw
        count = min(int((WINDOW + 6) ** draw.random()), WINDOW)
        if not pool.attacks or draw.random() >= _REAL_ATTACK_SHARE:
            return intruders.copies(count), 0
        family = int(draw.choice(list(pool.attacks)))
        count = 1 if draw.random() < _LONE_ATTACK_SHARE else count
        flows = pool.attacks[family][draw.integers(len(pool.attacks[family]), size=count)]
        if draw.random() < _MOVED_ATTACK_SHARE:
            flows[:, -1] = draw.choice(pool.benign[:, -1], count)
        return flows, family
