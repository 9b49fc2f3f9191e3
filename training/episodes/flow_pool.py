"""The real flows that episodes are drawn from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.cluster import MiniBatchKMeans

from detector.flows.labels import BENIGN
from detector.flows.log_scaling import scale_logs
from detector.flows.scaler import CLIP, Scaler
from detector.networks.set_net import FAMILIES
from training.fitting.corpus import Corpus

OTHER_FAMILIES = "other attacks"
_CLUSTERS = 48  # enough that a service has a few, and that most hold hundreds of flows
_CLUSTERING_CLIP = 3.0  # or else freak flows take the clusters
_MOST_FLOWS = 200_000
"""Of benign flows, and of each family. Each episode goes through all the benign ones."""
_STRETCH_FLOWS = 1024


@dataclass(frozen=True)
class FlowPool:
    """Flows are rows of raw values, with the scaler's features as columns."""

    scaler: Scaler
    benign: np.ndarray
    """In the order in which windows hold them."""
    attacks: dict[int, np.ndarray]
    """By place among the network's families, from 1."""
    lengths: np.ndarray
    """Of the real windows."""

    @classmethod
    def of(cls, corpus: Corpus, scaler: Scaler, families: tuple[str, ...]) -> "FlowPool":
        rows = corpus.flow_rows()
        rows = rows[np.argsort(corpus.ranks[rows])]
        places = np.array([0, *(_place_of(name, families) for name in corpus.families)])[corpus.codes[rows]]

        def flows_at(place: int) -> np.ndarray:
            own = rows[places == place]
            is_kept = np.arange(len(own)) // _STRETCH_FLOWS % (len(own) // _MOST_FLOWS + 1) == 0
            return np.ascontiguousarray(scaler.select(corpus.values[own[is_kept]], corpus.own))

        attacks = {int(place): flows_at(place) for place in np.unique(places[places > 0])}
        return cls(scaler, flows_at(0), attacks, corpus.lengths)

    @cached_property
    def cluster_of(self) -> np.ndarray:
        """For each benign flow. No number is left out."""
        scaled = self.scale(self.benign).clip(-_CLUSTERING_CLIP, _CLUSTERING_CLIP)
        count = min(_CLUSTERS, len(np.unique(scaled, axis=0)))
        return np.unique(MiniBatchKMeans(count, random_state=0, n_init=1).fit_predict(scaled), return_inverse=True)[1]

    @cached_property
    def clusters(self) -> list[np.ndarray]:
        """Each one's rows of `benign`."""
        return [np.flatnonzero(self.cluster_of == each) for each in range(self.cluster_of.max() + 1)]

    def scale(self, flows: np.ndarray) -> np.ndarray:
        return scale_logs(flows, *self._centre_and_spread, CLIP)

    @cached_property
    def _centre_and_spread(self) -> np.ndarray:
        return np.array([self.scaler.centre, self.scaler.spread], np.float32)


def families_of(corpus: Corpus, earlier: tuple[str, ...]) -> tuple[str, ...]:
    """A parent's keep their places. If there are too many, the rarest share the last."""
    counts = np.bincount(corpus.codes[corpus.codes > BENIGN] - 1, minlength=len(corpus.families))
    commonest_first = [corpus.families[at] for at in np.argsort(-counts, kind="stable") if counts[at]]
    names = tuple(dict.fromkeys([*earlier, *commonest_first]))
    return names if len(names) <= FAMILIES else (*names[: FAMILIES - 1], OTHER_FAMILIES)


def _place_of(name: str, families: tuple[str, ...]) -> int:
    return families.index(name) + 1 if name in families else FAMILIES
