"""A file's one-way records as conversations, each with the label of its first record."""

from collections.abc import Iterable, Iterator

import numpy as np

from detector.flows.batch import FlowBatch, flow_ids
from detector.flows.labels import LabelledFlows, Labels
from detector.flows.pairing import Pairing


def paired(batches: Iterable[LabelledFlows]) -> Iterator[LabelledFlows]:
    pairing = Pairing.of("")
    ids = np.zeros(0, np.uint64)
    labels = Labels.unknown(0)

    def labelled(flows: FlowBatch) -> list[LabelledFlows]:
        order = np.argsort(ids)
        return [LabelledFlows(flows, labels[order[np.searchsorted(ids, _ids(flows), sorter=order)]])] * bool(len(flows))

    for batch in batches:
        if not (pairing.is_in_use or batch.flows.headers["is_one_way"].any()):
            yield batch
            continue
        ids = np.append(ids, _ids(batch.flows))
        labels = Labels.join([labels, batch.labels])
        yield from labelled(pairing.read(batch.flows))
        is_waiting = np.isin(ids, np.concatenate([_ids(each) for each in (*pairing.waiting, pairing.clock.held)]))
        ids = ids[is_waiting]
        labels = labels[is_waiting]
    yield from labelled(pairing.finish())


def _ids(flows: FlowBatch) -> np.ndarray:
    return flow_ids(flows.headers["source"], flows.headers["row"])
