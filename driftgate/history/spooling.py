"""A history of files, made while they are read once, for as long as a command needs it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from detector.names.batch import SensorRecord
from driftgate.history.catalog import Place
from driftgate.history.intake import Intake
from driftgate.history.writing import COMMIT_ROWS, HistoryWriter, Limits


def spooled(records: Iterable[SensorRecord], folder: Path) -> Iterator[SensorRecord]:
    """Passes them on. The history is complete when the last has been taken."""
    writer = HistoryWriter(folder, Limits())
    intake = Intake()
    try:
        for record in records:
            for each in intake.take([record]):
                writer.add(each)
            if writer.pending_rows >= COMMIT_ROWS:
                writer.commit(Place())
            yield record
        for found in intake.finish():
            writer.add(found)
        writer.commit(Place())
    finally:
        writer.close()
