"""The real flows that episodes are drawn from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.cluster import MiniBatchKMeans

from detector.flows.batch import FlowBatch
from detector.flows.labels import BENIGN
from detector.flows.log_scaling import scale_logs
from detector.flows.scaler import CLIP, Scaler
from detector.flows.vocabulary import columns_of
from detector.networks.set_net import FAMILIES
from producers.altering.change import Change, NamedFlows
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
    cluster_of: np.ndarray
    """For each benign flow. No number is left out."""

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
        benign = flows_at(0)
        return cls(scaler, benign, attacks, corpus.lengths, _clusters_of(_scaled(benign, scaler)))

    def under(self, change: Change, draw: np.random.Generator) -> "FlowPool":
        """The same flows, in the same order, as they are measured after `change`."""
        columns = columns_of(self.scaler.features, self.scaler.own)

        def altered(values: np.ndarray) -> np.ndarray:
            flows = FlowBatch.blank("", len(values), self.scaler.own)
            flows.values[:, columns] = values
            change.alter(NamedFlows(flows), draw)
            return flows.values.take(columns, axis=1)

        attacks = {family: altered(flows) for family, flows in self.attacks.items()}
        return replace(self, benign=altered(self.benign), attacks=attacks)

    @cached_property
    def clusters(self) -> list[np.ndarray]:
        """Each one's rows of `benign`."""
        return [np.flatnonzero(self.cluster_of == each) for each in range(self.cluster_of.max() + 1)]

    def scale(self, flows: np.ndarray) -> np.ndarray:
        return _scaled(flows, self.scaler)


def families_of(corpus: Corpus, earlier: tuple[str, ...]) -> tuple[str, ...]:
    """A parent's keep their places. If there are too many, the rarest share the last."""
    counts = np.bincount(corpus.codes[corpus.codes > BENIGN] - 1, minlength=len(corpus.families))
    commonest_first = [corpus.families[at] for at in np.argsort(-counts, kind="stable") if counts[at]]
    names = tuple(dict.fromkeys([*earlier, *commonest_first]))
    return names if len(names) <= FAMILIES else (*names[: FAMILIES - 1], OTHER_FAMILIES)


def _scaled(flows: np.ndarray, scaler: Scaler) -> np.ndarray:
    return scale_logs(flows, np.array(scaler.centre, np.float32), np.array(scaler.spread, np.float32), CLIP)


def _clusters_of(scaled: np.ndarray) -> np.ndarray:
    scaled = scaled.clip(-_CLUSTERING_CLIP, _CLUSTERING_CLIP)
    count = min(_CLUSTERS, len(np.unique(scaled, axis=0)))
    return np.unique(MiniBatchKMeans(count, random_state=0, n_init=1).fit_predict(scaled), return_inverse=True)[1]


def _place_of(name: str, families: tuple[str, ...]) -> int:
    return families.index(name) + 1 if name in families else FAMILIES
