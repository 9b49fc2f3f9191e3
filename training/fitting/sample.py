"""Draws the sample that is kept with a version."""

import numpy as np

from detector.flows.labels import LabelledFlows, Labels
from detector.models.sample import anonymous_flows, thinned
from training.fitting.corpus import Corpus


def sample_of(corpus: Corpus) -> LabelledFlows:
    """Of the flows in its windows, key after key."""
    rows = corpus.flow_rows()
    rows = rows[np.argsort(corpus.ranks[rows])]
    rows = rows[thinned(corpus.codes[rows])]
    hosts = np.zeros(len(rows), int) if corpus.keys is None else corpus.keys[rows]
    return anonymous_flows(corpus.values[rows], corpus.own, hosts, hosts, Labels(corpus.codes[rows], corpus.families))
