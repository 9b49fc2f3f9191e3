"""A file's records as connections, each flow with the label of its first record."""

from collections.abc import Iterable, Iterator

import numpy as np

from detector.connections.stage import Connections
from detector.flows.batch import FlowBatch, flow_ids
from detector.flows.labels import LabelledFlows, Labels


def paired(batches: Iterable[LabelledFlows], stage: Connections | None = None) -> Iterator[LabelledFlows]:
    """Give a `stage` to read its account afterwards."""
    stage = stage or Connections()
    ids = np.zeros(0, np.uint64)
    labels = Labels.unknown(0)

    def places_of(flows: FlowBatch) -> np.ndarray:
        order = np.argsort(ids)
        return order[np.searchsorted(ids, _ids(flows), sorter=order)]

    for batch in batches:
        flows = stage.read(batch.flows)
        if not stage.is_gathering and len(flows) == len(batch):
            yield LabelledFlows(flows, batch.labels)
            continue
        ids = np.append(ids, _ids(batch.flows))
        labels = Labels.join([labels, batch.labels])
        if len(flows):
            yield LabelledFlows(flows, labels[places_of(flows)])
        waiting = np.concatenate([places_of(each) for each in stage.waiting])
        ids = ids[waiting]
        labels = labels[waiting]
    if len(flows := stage.finish()):
        yield LabelledFlows(flows, labels[places_of(flows)])


def _ids(flows: FlowBatch) -> np.ndarray:
    return flow_ids(flows.headers["source"], flows.headers["row"])
