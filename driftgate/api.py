"""The public functions. Each imports what it needs when called, so that `import driftgate` is instant."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detector.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from detector.pipeline.detector import Detector
    from detector.windows.table import Key
    from producers.playlist import Playlist
    from training.evaluation.streams import Evaluation

Paths = str | Path | Iterable[str | Path]
Days = str | Iterable[str] | None
Change = str | Mapping[str, Any] | None
"""A change's name, or a dictionary with `name` and any of `onset`, `shape`, `span_flows` and `seed`."""


class Model:
    """A detector to feed with tables. It keeps open windows and what it has learned from one call to the next."""

    def __init__(self, detector: "Detector") -> None:
        self._detector = detector
        self._next: dict[str, tuple[bytes, int, int]] = {}

    @property
    def version(self) -> int:
        return self._detector.model_version

    def feed(
        self, flows: "pd.DataFrame | pa.Table | pa.RecordBatch", sensor: str | None = None
    ) -> list[dict[str, Any]]:
        """The alerts that these flows raise. Columns are those of any known extractor; labels are ignored."""
        import numpy as np
        import pyarrow as pa

        from detector.flows.batch import check_sensor
        from driftgate.offline import alerts_of
        from producers.reading.flow_file import FlowFile
        from producers.reading.mapping import ReadOptions
        from producers.reading.synthetic_clock import EPOCH_US, STEP_US
        from producers.reading.tables import MemoryTable

        try:
            table = pa.table(flows)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise InputError(f"the flows are no table with one type in each column: {error}") from error
        if not len(table):
            return []
        file = FlowFile(MemoryTable(table, "the table"), ReadOptions())
        sensor = check_sensor(file.dialect.name if sensor is None else sensor)
        source, row, after_us = self._next.get(sensor, (b"", 0, EPOCH_US))
        batches = [replace(batch.flows, sensor=sensor) for batch in file.batches(after_us)]
        file.warn_of_skipped_rows()
        for batch in batches:
            source = source or bytes(batch.headers["source"][0])
            batch.headers["source"], batch.headers["row"] = source, np.arange(row, row + len(batch))
            row += len(batch)
        self._next[sensor] = source, row, int(batches[-1].headers["time_us"][-1]) + STEP_US
        return _plain(alerts_of(self._detector, batches))

    def finish(self) -> list[dict[str, Any]]:
        """The alerts of windows and runs that are still open, as at the end of a file."""
        from detector.flows.batch import Mark

        return _plain(self._detector.process([Mark(sensor, "end") for sensor in self._detector.sensors]).alerts)


def load(models: str | Path, *, version: int | None = None, device: str = "auto", **settings: Any) -> Model:
    """`settings` are `adapt`, `key`, `threshold`, `false_alarm_budget`, `novelty` and `suppress`, as the flags."""
    return Model(_detector(models, version, device, settings))


def train(
    paths: Paths,
    models: str | Path,
    *,
    days: Days = None,
    part: str | None = None,
    columns: str | Path | None = None,
    model: str | None = None,
    **plan: Any,
) -> int:
    """Publish the next checkpoint and return its version. `plan` takes `key`, `seed`, `epochs`, `device`, `parent`."""
    from detector.models.folder import ModelFolder
    from training.fitting import trainer

    return ModelFolder(models).publish(
        trainer.train(_playlist(paths, days, part, columns), trainer.TrainingPlan(model, **plan))
    )


def train_baseline(
    paths: Paths,
    models: str | Path,
    *,
    days: Days = None,
    part: str | None = None,
    columns: str | Path | None = None,
    key: "Key | None" = None,
    suppress: Path | None = None,
    home: str | Iterable[str] = (),
) -> int:
    """Publish a checkpoint made from unlabelled, mostly benign traffic, and return its version."""
    from detector.models.folder import ModelFolder
    from driftgate.training_run import Sieve, baseline_of_files

    sieve = Sieve(suppress, [home] if isinstance(home, str) else list(home))
    return baseline_of_files(_playlist(paths, days, part, columns), key, sieve, ModelFolder(models))


def hunt(
    paths: Paths,
    *,
    models: str | Path | None = None,
    days: Days = None,
    part: str | None = None,
    columns: str | Path | None = None,
    budget: int | None = None,
    device: str = "auto",
    **settings: Any,
) -> list[dict[str, Any]]:
    """The incidents of `driftgate hunt --json`, the most serious first. `settings` include `home` and `suppress`."""
    from detector.settings import Settings
    from driftgate.offline import alerts_of, for_hunting, load_detector, ranked, records_of, register_of

    detector = load_detector(Path(models) if models else None, for_hunting(Settings(**settings)), device)
    records = records_of(_playlist(paths, days, part, columns), detector)
    return _plain(ranked(register_of(alerts_of(detector, records), budget)))


def score(
    paths: Paths,
    models: str | Path,
    *,
    days: Days = None,
    version: int | None = None,
    device: str = "auto",
    part: str | None = None,
    drift: Change = None,
    keep_attacks: float | None = None,
    drift_seed: int = 0,
    columns: str | Path | None = None,
    **settings: Any,
) -> Iterator[dict[str, Any]]:
    """The alerts of `driftgate score`."""
    from driftgate.offline import alerts_of, records_of

    detector = _detector(models, version, device, settings)
    return (
        _plain(alert)
        for alert in alerts_of(
            detector, records_of(_playlist(paths, days, part, columns, drift, keep_attacks, drift_seed), detector)
        )
    )


def evaluate(
    paths: Paths,
    models: str | Path,
    *,
    days: Days = None,
    version: int | None = None,
    device: str = "auto",
    part: str | None = None,
    drift: Change = None,
    keep_attacks: float | None = None,
    drift_seed: int = 0,
    columns: str | Path | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """The figures of `driftgate evaluate --json`."""
    from driftgate.offline import incident_figures

    detector = _detector(models, version, device, settings | {"twin": True})
    playlist = _playlist(paths, days, part, columns, drift, keep_attacks, drift_seed)
    done = _evaluated(playlist, detector, keep_windows=drift is not None)
    recovery = done.recovery(detector.settings.false_alarm_budget)
    figures = done.results() | ({"recovery": recovery} if recovery else {})
    return figures | ({"incidents": incident_figures(done, playlist)} if detector.settings.behaviour else {})


def window_scores(
    paths: Paths,
    models: str | Path,
    *,
    days: Days = None,
    version: int | None = None,
    device: str = "auto",
    part: str | None = None,
    drift: Change = None,
    keep_attacks: float | None = None,
    drift_seed: int = 0,
    columns: str | Path | None = None,
    **settings: Any,
) -> "pd.DataFrame":
    """One row for each window, as `driftgate evaluate --scores` writes them."""
    detector = _detector(models, version, device, settings | {"twin": True})
    return (
        _evaluated(_playlist(paths, days, part, columns, drift, keep_attacks, drift_seed), detector, keep_windows=True)
        .window_rows()
        .to_pandas()
    )


def alerts(
    bootstrap_servers: str = "localhost:9092",
    *,
    prefix: str = "driftgate",
    name: str = "",
    from_start: bool = False,
    until_idle: float | None = None,
    properties: Mapping[str, str] | None = None,
) -> Iterator[dict[str, Any]]:
    """Committed alerts as they come, from this call on, until none has come for `until_idle` seconds."""
    from detector.kafka.cluster import Cluster, Names
    from detector.kafka.reader import Reader
    from driftgate.subscribing import json_records

    names = Names(prefix, name)
    reader = Reader(Cluster(bootstrap_servers, properties or {}), names, [names.own("alerts")], from_start)
    return json_records(reader, until_idle)


def _detector(models: str | Path, version: int | None, device: str, settings: dict[str, Any]) -> "Detector":
    from detector.settings import Settings
    from driftgate.offline import load_detector

    return load_detector(Path(models), Settings(**settings), device, version)


def _evaluated(playlist: "Playlist", detector: "Detector", keep_windows: bool) -> "Evaluation":
    from training.evaluation import streams as evaluation

    playlist.require(detector.key, f"--key {detector.key}")
    return evaluation.evaluate(playlist, {"": detector}, keep_windows=keep_windows)[""]


def _playlist(
    paths: Paths,
    days: Days,
    part: str | None,
    columns: str | Path | None,
    drift: Change = None,
    keep_attacks: float | None = None,
    drift_seed: int = 0,
) -> "Playlist":
    from driftgate.cli.options import read_options
    from producers.altering.drift import Drift
    from producers.parts import Part
    from producers.playlist import Playlist, Selection
    from producers.reading.synthetic_clock import parse_days

    change = (
        Drift(drift, seed=drift_seed)
        if isinstance(drift, str)
        else Drift(**{"seed": drift_seed, **drift})
        if drift
        else None
    )
    selection = Selection(
        days=None if days is None else parse_days(days),
        read=read_options(Path(columns) if columns else None),
        drift=change,
        part=None if part is None else Part(part),
    )
    return Playlist([paths] if isinstance(paths, str | Path) else list(paths), selection).thinned(
        keep_attacks, change.seed if change else drift_seed
    )


def _plain(records: Any) -> Any:
    import msgspec

    return msgspec.to_builtins(list(records) if isinstance(records, Iterator) else records)
