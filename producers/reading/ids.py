"""The `source` in the ids of a file's flows: a digest of its first flows, as format 1 laid them out.

The layout here is frozen. A feature or a field that is added later must change no flow's id, and so no alert's.
"""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from detector.flows.addresses import format_addresses
from detector.flows.batch import ADDRESS_FIELDS, FlowBatch
from detector.flows.labels import LabelledFlows
from detector.flows.vocabulary import FEATURES, FORMAT_1_FEATURES, columns_of

DIGEST_FLOWS = 256
_FORMAT_1_HEADER = np.dtype(
    [
        ("source", "S32"),
        ("row", "<i8"),
        ("time_us", "<i8"),
        ("src_ip", "S46"),
        ("dst_ip", "S46"),
        ("src_port", "<i4"),
        ("dst_port", "<i4"),
        ("protocol", "<i4"),
    ]
)


def with_ids(batches: Iterable[LabelledFlows], salt: bytes = b"") -> Iterator[LabelledFlows]:
    """Numbered in playing order. The source digests the flows, so the same ones saved another way keep their ids."""
    source = b""
    row = 0
    for batch in batches:
        batch.flows.headers["row"] = np.arange(row, row + len(batch))
        source = source or source_digest(batch.flows, salt)
        batch.flows.headers["source"] = source
        row += len(batch)
        yield batch


def source_digest(flows: FlowBatch, salt: bytes = b"") -> bytes:
    head = flows[:DIGEST_FLOWS]
    headers = np.zeros(len(head), _FORMAT_1_HEADER)
    for name in _FORMAT_1_HEADER.names or ():
        headers[name] = format_addresses(head.headers[name]) if name in ADDRESS_FIELDS else head.headers[name]
    values = head.values.take(columns_of(FORMAT_1_FEATURES), axis=1)
    return (
        hashlib.sha256(salt + headers.tobytes() + portable_bytes(values) + own_identity(head)).hexdigest()[:16].encode()
    )


def own_identity(flows: FlowBatch) -> bytes:
    """Own features count only where the flows have no others. Two such files would otherwise share their ids."""
    return b"" if flows.has_known_features() else portable_bytes(flows.values[:, len(FEATURES) :])


def portable_bytes(values: np.ndarray) -> bytes:
    """With one NaN and one zero on every platform."""
    return (np.nan_to_num(values, nan=np.inf) + 0.0).tobytes()
