"""One row for each window: its time, key and label, and each track's scores. docs/adaptation.md lists the columns."""

import numpy as np
import pyarrow as pa

from detector.flows.labels import Labels
from detector.measurement.figures import ATTACK, CLEAN, MIXED
from detector.measurement.scoreboard import WindowLabels
from detector.windows.scores import ScoreBatch
from detector.windows.table import last_rows

LABEL_NAMES = {CLEAN: "benign", MIXED: "mixed", ATTACK: "attack"}


def window_rows(worker: str, batch: ScoreBatch, labels: Labels, onset_position: int | None) -> pa.Table:
    last_flows = batch.flows[last_rows(batch.spans)]
    windows = WindowLabels.of(batch, labels)
    names = np.array([LABEL_NAMES[kind] for kind in range(3)])
    families = np.array(["", *labels.families])
    columns = {
        "worker": pa.repeat(worker, len(batch)),
        "sensor": pa.repeat(batch.sensor, len(batch)),
        "window": batch.first_window + np.arange(len(batch)),
        "time": pa.array(last_flows["time_us"], pa.timestamp("us", "UTC")),
        "key": pa.array(np.char.decode(batch.keys, errors="replace"), pa.string()),
        "position": last_flows["position"],
        "flows_since_onset": pa.array(
            last_flows["position"] - (onset_position or 0), mask=np.full(len(batch), onset_position is None)
        ),
        "model_version": pa.repeat(batch.model_version, len(batch)),
        "flows": batch.spans["length"],
        "attack_flows": windows.attack_flows,
        "label": pa.array(np.where(windows.is_labelled, names[windows.kinds], "unknown"), pa.string()),
        "family": pa.array(families[windows.leading_family()], pa.string()),
    }
    for track in batch.scores:
        parts = batch.parts.get(track, np.full((len(batch), 2), np.nan, np.float32))  # the first release sent none
        for name, part in zip(("classifier", "novelty"), parts.T, strict=True):
            columns[f"{track}_{name}"] = pa.array(part, mask=~np.isfinite(part))
        columns[f"{track}_score"] = batch.of_windows(track).astype(np.float32)
    return pa.table(columns)
