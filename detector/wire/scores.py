"""The scores topic, which feeds measurement."""

from collections.abc import Iterator

import numpy as np

from detector.errors import MessageError
from detector.state.packing import pack, unpack
from detector.windows.scores import SCORED_FLOW, ScoreBatch
from detector.windows.table import SPAN, WINDOW

FORMAT = 1
_KIND = b"DGSC"
_MOST_BYTES = 900_000  # under Kafka's 1 MB even if nothing compresses


def encode_scores(batch: ScoreBatch) -> Iterator[bytes]:
    by_track = [each for field in (batch.scores, batch.parts, batch.window_scores) for each in field.values()]
    if sum(each.nbytes for each in (batch.flows, batch.spans, batch.keys, *by_track)) <= _MOST_BYTES:
        yield pack(batch, _KIND, FORMAT)
        return
    yield from encode_scores(batch.part(0, len(batch) // 2))
    yield from encode_scores(batch.part(len(batch) // 2, len(batch)))


def decode_scores(value: bytes) -> ScoreBatch:
    batch = unpack(value, ScoreBatch, _KIND, FORMAT, 8 << 20)
    spans = batch.spans
    if (
        (spans.dtype, batch.flows.dtype) != (SPAN, SCORED_FLOW)
        or not spans.size
        or batch.keys.shape != spans.shape
        or batch.first_window < 0
        or any(part.shape != (len(spans), 2) or part.dtype.kind != "f" for part in batch.parts.values())
        or any(each.shape != spans.shape or each.dtype.kind != "f" for each in batch.window_scores.values())
        or any(np.isnan(each).any() for each in batch.window_scores.values())
    ):
        raise MessageError("scores of another layout")
    inside = (spans["start"] >= 0) & (spans["start"] + spans["length"] <= len(batch.flows))
    sized = (spans["length"] > 0) & (spans["length"] <= WINDOW)
    if not (inside & sized).all() or any(
        scores.shape not in ((len(spans), 1), (len(spans), WINDOW))
        or scores.dtype.kind != "f"
        or np.isnan(scores).any()
        for scores in batch.scores.values()
    ):
        raise MessageError("scores that do not match their windows")
    return batch
