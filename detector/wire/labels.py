"""The labels topic: Arrow batches, or one JSON object for each flow."""

from typing import Annotated, Literal

import msgspec
import numpy as np
import pyarrow as pa

from detector.errors import InputError, MessageError
from detector.flows.batch import SOURCE_BYTES, fixed_width
from detector.flows.labels import BENIGN, UNKNOWN, LabelBatch, Labels, Onset
from detector.wire.arrow import FORMAT, check_format, decode_table, encode_table, is_arrow

_BENIGN, _UNKNOWN = "benign", "unknown"


class _JsonLabel(msgspec.Struct):
    source: Annotated[str, msgspec.Meta(max_length=SOURCE_BYTES)]
    row: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
    label: Literal["benign", "attack"]
    family: str = "Attack"
    sensor: str = ""
    format_version: int = FORMAT


def encode_labels(batch: LabelBatch) -> bytes:
    names = pa.array([_UNKNOWN, _BENIGN, *batch.labels.families]).take(batch.labels.codes + 1)
    columns = {
        name: pa.array(np.ascontiguousarray(each)) for name, each in (("source", batch.sources), ("row", batch.rows))
    }
    if onset := batch.onset:
        is_onset = (batch.rows == onset.row) & (batch.sources == onset.source)
        columns["onset"] = pa.array(np.full(len(is_onset), onset.change), mask=~is_onset)
        columns["replay"] = pa.array(np.full(len(is_onset), onset.replay), mask=~is_onset)
    return encode_table(columns | {"label": names}, batch.sensor)


def decode_labels(value: bytes, key: bytes = b"") -> LabelBatch:
    try:
        if is_arrow(value):
            table, sensor = decode_table(value)
        else:
            one = msgspec.json.decode(value, type=_JsonLabel)
            check_format(one.format_version)
            name = _BENIGN if one.label == _BENIGN else one.family
            table, sensor = pa.record_batch({"source": [one.source], "row": [one.row], "label": [name]}), one.sensor
        encoded = table["label"].cast(pa.string()).fill_null(_UNKNOWN).dictionary_encode()
        names, special = encoded.dictionary.to_pylist(), {_BENIGN: BENIGN, _UNKNOWN: UNKNOWN}
        families = {name: at for at, name in enumerate((name for name in names if name not in special), 1)}
        codes = np.array([special.get(name, families.get(name)) for name in names], np.int32)[
            encoded.indices.to_numpy()
        ]
        sources, rows = fixed_width(table["source"], SOURCE_BYTES, "source"), table["row"].cast(pa.int64()).to_numpy()
        return LabelBatch(
            sensor or key.decode(), sources, rows, Labels(codes, tuple(families)), _onset(table, sources, rows)
        )
    except (msgspec.DecodeError, RecursionError, KeyError, InputError, pa.ArrowException, UnicodeError) as error:
        raise MessageError(f"not labels: {error}") from error


def _onset(table: pa.RecordBatch, sources: np.ndarray, rows: np.ndarray) -> Onset | None:
    changes = table["onset"].cast(pa.string()).to_pylist() if "onset" in table.schema.names else []
    if (at := next((at for at, change in enumerate(changes) if change), None)) is None:
        return None
    replay = table["replay"].cast(pa.int64())[at].as_py() if "replay" in table.schema.names else None
    return Onset(changes[at], bytes(sources[at]), int(rows[at]), replay or 0)
