"""Every window that a label join has seen, kept on disk until its labels are final."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet

from detector.analysers.drift_events import DriftEvent
from detector.flows.labels import Labels, Onset
from detector.measurement.recovery import flows_to_report, recovery
from detector.measurement.window_rows import window_rows
from detector.windows.scores import ScoreBatch

if TYPE_CHECKING:
    import pandas as pd


class WindowLog:
    def __init__(self, labels_of: Callable[[ScoreBatch], Labels], onset_of: Callable[[str, str], Onset | None]) -> None:
        """`onset_of` takes a worker and a sensor."""
        self._onset_of = onset_of
        self._labels_of = labels_of
        self._file = tempfile.TemporaryFile(prefix="driftgate-")  # noqa: SIM115
        self._offsets: dict[tuple[str, str], list[int]] = defaultdict(list)
        """By worker and sensor."""

    def add(self, worker: str, batch: ScoreBatch) -> None:
        if batch.afresh:
            self._offsets.pop((worker, batch.sensor), None)
        self._offsets[worker, batch.sensor].append(self._file.seek(0, 2))
        pickle.dump(batch, self._file)  # the file has no name, and only this process reads it

    def table(self, worker: str | None = None) -> pa.Table:
        streams = [stream for stream in self._offsets if worker in (None, stream[0])]
        parts = [part for stream in streams for part in self._rows(*stream)]
        return pa.concat_tables(parts, promote_options="default") if parts else pa.table({})

    def write(self, path: str | Path) -> None:
        pyarrow.parquet.write_table(self.table(), path)

    def recovery(self, worker: str, events: Sequence[DriftEvent], budget: float) -> dict[str, Any]:
        """For each sensor whose change has begun, each track's figures."""
        figures = {}
        for sensor in [sensor for name, sensor in self._offsets if name == worker]:
            onset = self._onset_of(worker, sensor)
            if not onset or (position := self._onset_position(worker, sensor)) is None:
                continue
            rows = pa.concat_tables(self._rows(worker, sensor), promote_options="default").to_pandas()
            names = [name.removesuffix("_score") for name in rows if name.endswith("_score")]
            tracks = {name: recovery(rows, rows[f"{name}_score"].to_numpy(), budget) for name in names}
            for track in tracks.values():
                track["recovery_window"] = _window_at(rows, track["flows_to_recover"])
            reported = flows_to_report(rows, [event for event in events if event.sensor == sensor])
            figures[sensor] = {
                "change": onset.change,
                "onset_flow": position,
                "onset_window": _window_at(rows, 0),
                "flows_to_report": reported,
                "notice_window": _window_at(rows, reported),
                "tracks": tracks,
            }
        return figures

    def _rows(self, worker: str, sensor: str) -> Iterator[pa.Table]:
        position = self._onset_position(worker, sensor)
        return (window_rows(worker, each, self._labels_of(each), position) for each in self._batches(worker, sensor))

    def _onset_position(self, worker: str, sensor: str) -> int | None:
        if onset := self._onset_of(worker, sensor):
            for batch in self._batches(worker, sensor):
                is_onset = (batch.flows["row"] == onset.row) & (batch.flows["source"] == onset.source)
                if is_onset.any():
                    return int(batch.flows["position"][is_onset][0])
        return None

    def _batches(self, worker: str, sensor: str) -> Iterator[ScoreBatch]:
        for offset in self._offsets.get((worker, sensor), ()):
            self._file.seek(offset)
            yield pickle.load(self._file)


def _window_at(rows: "pd.DataFrame", flows_since_onset: int | None) -> int | None:
    if flows_since_onset is None:
        return None
    return int(rows["window"][rows["flows_since_onset"] >= flows_since_onset].iloc[0])
