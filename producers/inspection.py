"""What a file holds."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from detector.connections.stage import Connections
from detector.flows.batch import SECOND_US, iso_time
from detector.flows.labels import BENIGN, UNKNOWN, LabelledFlows
from detector.flows.vocabulary import SLOTS, columns_of
from detector.names.batch import Event
from producers.names.files import NameFile
from producers.reading.data_set import DataSet
from producers.reading.flow_file import FlowFile
from producers.reading.paired import paired

_MEDIAN_FLOWS = 250_000


def inspect_file(file: FlowFile, repeats: FlowFile | None = None) -> dict[str, Any]:
    """Medians are exact up to `_MEDIAN_FLOWS` flows, and from an even sample beyond.

    `repeats` is the file that this one is a copy of.
    """
    kinds = np.zeros(3, np.int64)
    families = Counter[str]()
    stride = file.rows // _MEDIAN_FLOWS + 1
    samples = []
    times = []
    stage = Connections()
    own = tuple(file.dialect.own)
    names = (*SLOTS, *own)
    for batch in paired(_records(file), stage):
        kinds += np.bincount(batch.labels.codes.clip(max=1) - UNKNOWN, minlength=3)
        families.update(batch.labels.family_counts())
        samples.append(batch.flows.values[batch.flows.headers["row"] % stride == 0][:, columns_of(names, own)])
        times += [batch.flows.headers["time_us"].min(), batch.flows.headers["time_us"].max()]
    values = np.concatenate(samples)
    report = file.report
    filled = {name: column[~np.isnan(column)] for name, column in zip(names, values.T, strict=True)}
    medians = {name: float(str(np.median(column))) for name, column in filled.items() if len(column)}
    return {
        "path": file.path,
        "dialect": file.dialect.name,
        "flows": report.flows,
        "conversations": int(kinds.sum()) if stage.is_gathering else None,
        "connections": {"count": stage.account.flows - stage.account.later_pieces, **asdict(stage.account)},
        "reordered": {"flows": report.reordered.late, "most_seconds": report.reordered.most_us / SECOND_US},
        "repeats": repeats.path if repeats else None,
        "skipped_rows": report.skipped.total(),
        "skipped": report.skip_summaries(),
        "labels": {"benign": int(kinds[BENIGN + 1]), "attack": int(kinds[2]), "unknown": int(kinds[0])},
        "families": dict(families.most_common()),
        "start": iso_time(min(times)) if file.has_clock else None,
        "end": iso_time(max(times)) if file.has_clock else None,
        "coverage": len(medians.keys() & SLOTS),
        "own_features": [name for name in own if name in medians],
        "missing_slots": [name for name in SLOTS if name not in medians],
        "repairs": report.repairs.total(),
        "repairs_by_fault": dict(report.repairs),
        "median": medians,
        "unused_columns": file.unused_columns,
        "notes": report.notes,
    }


def inspect_names(file: NameFile) -> dict[str, Any]:
    events = Counter[str]()
    times = []
    for batch in file.batches():
        codes, counts = np.unique(batch.details["event"], return_counts=True)
        events.update({Event(code).name.lower(): int(count) for code, count in zip(codes, counts, strict=True)})
        times += [batch.times_us.min(), batch.times_us.max()]
    return {
        "path": file.path,
        "dialect": file.dialect.name,
        "name_records": dict(events),
        "start": iso_time(min(times)) if times else None,
        "end": iso_time(max(times)) if times else None,
        "skipped": file.report.skip_summaries(),
    }


def _records(file: FlowFile) -> Iterator[LabelledFlows]:
    alone = DataSet([file])
    yield from (batch for batch, _ in alone.batches())
    if alone.empty:
        raise alone.empty[file]
