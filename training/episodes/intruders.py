"""Generated flows for an episode's windows: a program's copies, which intrude, and a person's bursts, which do not."""

import numpy as np

from detector.flows.vocabulary import TIME_FEATURES
from detector.networks.set_net import LAST_PORT
from training.episodes.flow_pool import FlowPool
from training.episodes.meters import Meters

_SIZE_WORDS = ("count", "len", "subflow", "size_mean")
_SCAN_SHARE = 0.2
_ODD_PORT_SHARE = 0.2
_TWO_KINDS_SHARE = 0.5
"""Of the larger intrusions. A flood's connections often end in two records, and the second looks harmless alone."""
_FEWEST_OF_TWO_KINDS = 7


class Intruders:
    def __init__(self, pool: FlowPool, meters: Meters, draw: np.random.Generator) -> None:
        self._pool = pool
        self._meters = meters
        self._draw = draw
        names = pool.scaler.features
        self._times = np.flatnonzero([name in TIME_FEATURES for name in names])
        self._rates = np.flatnonzero([name.endswith("_rate") for name in names])
        self._sizes = np.flatnonzero([any(word in name for word in _SIZE_WORDS) for name in names])

    def copies(self, count: int) -> np.ndarray:
        """What a program sends: one invented flow again and again, with the same sizes and different timing."""
        draw = self._draw
        is_scan = draw.random() < _SCAN_SHARE
        flows = self._retimed(self._usual_flow() if is_scan and draw.random() < 0.7 else self._invented_flow(), count)
        if draw.random() < 0.2:
            flows[:, self._meters.columns()] *= self._factors(count, draw.uniform(0, 0.3))
        if count >= _FEWEST_OF_TWO_KINDS and draw.random() < _TWO_KINDS_SHARE:
            second = self._retimed(self._invented_flow(), int(draw.integers(1, count // 2)))
            flows[: len(second), :-1] = second[:, :-1]
        if is_scan:
            flows[:, -1] = self._ports(count)
        elif draw.random() < _ODD_PORT_SHARE:
            flows[:, -1] = self._ports(1)
        return flows

    def burst(self, count: int) -> np.ndarray:
        """What a page load or a new service brings: flows of one kind, whose sizes vary."""
        draw = self._draw
        if draw.random() < 0.5:
            return self._pool.benign[draw.choice(self._cluster(), count)]
        flows = self._retimed(self._usual_flow(), count)
        flows[:, self._sizes] *= self._factors(count, draw.uniform(0.1, 0.5))
        return flows

    def _cluster(self) -> np.ndarray:
        """Small ones as often as large ones."""
        return self._pool.clusters[self._draw.integers(len(self._pool.clusters))]

    def _usual_flow(self) -> np.ndarray:
        return self._pool.benign[self._draw.choice(self._cluster())].copy()

    def _invented_flow(self) -> np.ndarray:
        """A real one, with some groups of features taken from others or scaled."""
        flow = self._usual_flow()
        for _ in range(self._draw.integers(1, 4)):
            columns = self._meters.columns()
            if self._draw.random() < 0.6:
                flow[columns] = self._usual_flow()[columns]
            else:
                flow[columns] *= self._draw.lognormal(0, 1.5)
        return flow

    def _retimed(self, flow: np.ndarray, count: int) -> np.ndarray:
        flows = np.tile(flow, (count, 1))
        slowness = self._factors(count, self._draw.random())
        flows[:, self._times] *= slowness
        flows[:, self._rates] /= slowness
        return flows

    def _factors(self, count: int, spread: float) -> np.ndarray:
        return self._draw.lognormal(0, spread, (count, 1))

    def _ports(self, count: int) -> np.ndarray:
        """As many low ones as high ones."""
        return np.floor(LAST_PORT ** self._draw.uniform(0.3, 1, count))
