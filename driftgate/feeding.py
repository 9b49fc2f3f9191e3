"""Tables that a program feeds one after another, as sensors' streams, and their scores as tables again."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from detector.flows.batch import FlowBatch
from detector.flows.labels import Labels
from detector.measurement.window_rows import window_rows
from detector.windows.scores import SCORED_FLOW, ScoreBatch
from detector.windows.table import SPAN, WINDOW, members
from producers.reading.flow_file import FlowFile
from producers.reading.ids import source_digest
from producers.reading.synthetic_clock import EPOCH_US, STEP_US

_REMEMBERED_FLOWS = 1 << 20  # 8 MB. A flow waits for its window for far fewer
_OF_EVALUATIONS = ["worker", "flows_since_onset", "attack_flows", "label", "family"]
_BLANK = ScoreBatch(
    sensor="",
    first_window=0,
    afresh=False,
    model_version=0,
    flows=np.zeros(1, SCORED_FLOW),
    spans=np.array([(0, 1, 1, 0, 0)], SPAN),
    keys=np.zeros(1, "S1"),
    scores={"adapted": np.zeros((1, 1), np.float32)},
)
"""It gives a table without rows its columns and their types."""


class FedSensor:
    """Numbers a sensor's flows on from one table to the next, as if all were one file."""

    def __init__(self) -> None:
        self._source = b""
        self._flows = 0
        self._rows = 0
        self._after_us = EPOCH_US
        self._origins: deque[tuple[int, np.ndarray]] = deque()
        """For each recent batch, its first flow's number, and the fed row that each flow came from."""

    def read(self, file: FlowFile, rows: int, sensor: str) -> list[FlowBatch]:
        batches = [replace(batch.flows, sensor=sensor) for batch in file.by_line(self._after_us)]
        file.warn_of_skipped_rows()
        while self._origins and self._flows - self._origins[0][0] - len(self._origins[0][1]) > _REMEMBERED_FLOWS:
            self._origins.popleft()
        for batch in batches:
            self._origins.append((self._flows, self._rows + batch.headers["row"] - 1))  # lines count from 1
            batch.headers["row"] = self._flows + np.arange(len(batch))
            self._source = self._source or source_digest(batch)
            batch.headers["source"] = self._source
            self._flows += len(batch)
        self._rows += rows
        self._after_us = int(batches[-1].headers["time_us"][-1]) + STEP_US
        return batches

    def fed_rows(self, numbers: np.ndarray) -> np.ndarray:
        """Where these flows stood in the tables, before any was sorted or skipped. -1 for one too long ago."""
        found = np.full(len(numbers), -1)
        for first, origins in reversed(self._origins):
            is_within = (numbers >= first) & (numbers < first + len(origins))
            found[is_within] = origins[numbers[is_within] - first]
            if (found >= 0).all():
                break
        return found


def window_frame(batches: Sequence[ScoreBatch]) -> pd.DataFrame:
    tables = [window_rows("", each, Labels.unknown(len(each.flows)), None) for each in batches or [_BLANK]]
    return _frame(tables, bool(batches)).drop(columns=_OF_EVALUATIONS)


def flow_frame(batches: Sequence[ScoreBatch], sensors: dict[str, FedSensor]) -> pd.DataFrame:
    tables = [_flow_rows(each, sensors.get(each.sensor, FedSensor())) for each in batches or [_BLANK]]
    return _frame(tables, bool(batches))


def _flow_rows(batch: ScoreBatch, sensor: FedSensor) -> pa.Table:
    """As `evaluate` judges a flow: in the first window that holds it, by its own score or else by the window's."""
    lengths = batch.spans["length"][:, None]
    steps = np.arange(WINDOW)
    is_fresh = (steps < lengths) & (steps >= lengths - batch.spans["fresh"][:, None])
    windows = np.nonzero(is_fresh)[0]
    flows = batch.flows[members(batch.spans)[is_fresh]]
    columns = {
        "sensor": pa.repeat(batch.sensor, len(flows)),
        "row": sensor.fed_rows(flows["row"]),
        "time": pa.array(flows["time_us"], pa.timestamp("us", "UTC")),
        "window": batch.first_window + windows,
    }
    for track, scores in batch.scores.items():
        columns[f"{track}_score"] = np.broadcast_to(scores, is_fresh.shape)[is_fresh].astype(np.float32)
    return pa.table(columns)


def _frame(tables: list[pa.Table], has_rows: bool) -> pd.DataFrame:
    table = pa.concat_tables(tables, promote_options="default")
    return (table if has_rows else table.slice(0, 0)).to_pandas()
