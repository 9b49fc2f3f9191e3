"""The public functions. Each imports what it needs when called, so that `import driftgate` is instant."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from detector.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from detector.flows.batch import Record
    from detector.pipeline.detector import Detector
    from detector.windows.scores import ScoreBatch
    from detector.windows.table import Key
    from driftgate.feeding import FedSensor
    from producers.altering.drift import Drift
    from producers.playlist import Playlist
    from producers.reading.mapping import ReadOptions
    from training.evaluation.provenance import Provenance
    from training.evaluation.streams import Evaluation

Table: TypeAlias = "pd.DataFrame | pa.Table | pa.RecordBatch"
Paths: TypeAlias = "str | Path | Table | Iterable[str | Path | Table] | Mapping[str, Table]"
Days = str | Iterable[str] | None
Change = str | Mapping[str, Any] | None
"""A change's name, or a dictionary with `name` and any of `onset`, `shape`, `span_flows` and `seed`."""


class Figures(dict[str, Any]):
    """What `evaluate` gives. `provenance` is no key, since programs take every key for a track."""

    provenance: dict[str, Any]
    """The settings, versions, model and data that the figures come from."""


class Model:
    """A detector to feed with tables. It keeps open windows and what it has learned from one call to the next."""

    def __init__(self, detector: "Detector", *, columns: str | Path | None = None) -> None:
        from detector.analysers.drift_events import DriftLog

        self._detector = detector
        self._drift_log = DriftLog()
        self._options = read_options(columns)
        self._sensors: dict[str, FedSensor] = {}
        self._last_scores: list[ScoreBatch] = []

    @property
    def version(self) -> int:
        return self._detector.model_version

    def feed(self, flows: Table, sensor: str | None = None) -> list[dict[str, Any]]:
        """The alerts that these flows raise. Columns are those of any known extractor; labels are ignored."""
        from detector.flows.batch import check_sensor
        from driftgate.feeding import FedSensor
        from producers.reading.frames import NamedTable, as_table

        table = as_table(flows)
        if not len(table):
            return self._process([])
        file = NamedTable("the table", table).file(self._options)
        sensor = check_sensor(file.dialect.name if sensor is None else sensor)
        return self._process(self._sensors.setdefault(sensor, FedSensor()).read(file, len(table), sensor))

    def finish(self) -> list[dict[str, Any]]:
        """The alerts of windows and runs that are still open, as at the end of a file."""
        from detector.flows.batch import Mark

        return self._process([Mark(sensor, "end") for sensor in self._detector.sensors])

    def window_scores(self) -> "pd.DataFrame":
        """One row for each window that the last `feed` or `finish` scored. A score over 1 is flagged."""
        from driftgate.feeding import window_frame

        return window_frame(self._last_scores)

    def flow_scores(self) -> "pd.DataFrame":
        """One row for each flow that the last `feed` or `finish` scored. `row` counts all the sensor's fed rows."""
        from driftgate.feeding import flow_frame

        return flow_frame(self._last_scores, self._sensors)

    def _process(self, records: "Iterable[Record]") -> list[dict[str, Any]]:
        from driftgate.offline import outputs_of

        outputs = list(outputs_of(self._detector, records, self._drift_log))
        self._last_scores = [batch for output in outputs for batch in output.scores]
        return _plain([alert for output in outputs for alert in output.alerts])


def load(
    models: str | Path,
    *,
    version: int | None = None,
    device: str = "auto",
    columns: str | Path | None = None,
    **settings: Any,
) -> Model:
    """`settings` are `adapt`, `key`, `threshold`, `false_alarm_budget`, `novelty` and `suppress`, as the flags."""
    return Model(_detector(models, version, device, settings), columns=columns)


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
    **plan: Any,
) -> int:
    """Publish a checkpoint made from unlabelled, mostly benign traffic, and return its version.

    `plan` takes `has_network`, `seed`, `epochs` and `device`.
    """
    from detector.models.folder import ModelFolder
    from driftgate.retraining.training_run import Sieve, baseline_of_files
    from training.fitting.baseline import BaselinePlan

    sieve = Sieve(suppress, [home] if isinstance(home, str) else list(home))
    return baseline_of_files(
        _playlist(paths, days, part, columns), key, sieve, ModelFolder(models), plan=BaselinePlan(**plan)
    )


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
    """The incidents of `driftgate hunt --json`, the most serious first.

    `settings` include `home`, `suppress` and `indicators`.
    """
    from detector.settings import Settings
    from driftgate.offline import alerts_of, for_hunting, load_detector, records_of, register_of, with_findings

    detector = load_detector(Path(models) if models else None, for_hunting(Settings(**settings)), device)
    records = records_of(_playlist(paths, days, part, columns, names=True), detector)
    return _plain(with_findings(register_of(alerts_of(detector, records), budget)))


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
    playlist = _playlist(paths, days, part, columns, drift, keep_attacks, drift_seed, detector.reads_names)
    return (_plain(alert) for alert in alerts_of(detector, records_of(playlist, detector)))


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
) -> Figures:
    """The figures of `driftgate evaluate --json`."""
    from driftgate.offline import incident_figures

    detector = _detector(models, version, device, settings | {"twin": True})
    playlist = _playlist(paths, days, part, columns, drift, keep_attacks, drift_seed)
    done, provenance = _evaluated(playlist, detector, keep_windows=drift is not None)
    recovery = done.recovery(detector.settings.false_alarm_budget)
    figures = Figures(done.results())
    figures.provenance = provenance.record()
    if recovery:
        figures["recovery"] = recovery
    if detector.settings.behaviour:
        figures["incidents"] = incident_figures(done, playlist)
    return figures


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
    playlist = _playlist(paths, days, part, columns, drift, keep_attacks, drift_seed)
    done, _ = _evaluated(playlist, detector, keep_windows=True)
    return done.window_rows().to_pandas()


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
    from driftgate.triage.subscribing import json_records

    names = Names(prefix, name)
    reader = Reader(Cluster(bootstrap_servers, properties or {}), names, [names.own("alerts")], from_start)
    return json_records(reader, until_idle)


def _detector(models: str | Path, version: int | None, device: str, settings: dict[str, Any]) -> "Detector":
    from detector.settings import Settings
    from driftgate.offline import load_detector

    return load_detector(Path(models), Settings(**settings), device, version)


def _evaluated(playlist: "Playlist", detector: "Detector", keep_windows: bool) -> "tuple[Evaluation, Provenance]":
    from training.evaluation import streams as evaluation
    from training.evaluation.provenance import Provenance

    playlist.require(detector.key, f"--key {detector.key}")
    provenance = Provenance(playlist, {"": detector})
    return evaluation.evaluate(provenance, {"": detector}, keep_windows=keep_windows)[""], provenance


def _playlist(
    paths: Paths,
    days: Days,
    part: str | None,
    columns: str | Path | None,
    drift: Change = None,
    keep_attacks: float | None = None,
    drift_seed: int = 0,
    names: bool = False,
) -> "Playlist":
    from producers.altering.thinning import Thinning
    from producers.parts import Part
    from producers.playlist import Playlist, Selection
    from producers.reading.frames import inputs_of
    from producers.reading.synthetic_clock import parse_days

    change = _drift(drift, drift_seed)
    selection = Selection(
        days=None if days is None else parse_days(days),
        read=read_options(columns),
        drift=change,
        part=None if part is None else Part(part),
        thinning=None if keep_attacks is None else Thinning(keep_attacks, change.seed if change else drift_seed),
    )
    return Playlist(inputs_of(paths), selection, names)


def _drift(given: Change, seed: int) -> "Drift | None":
    from producers.altering.drift import Drift

    if given is None:
        return None
    if isinstance(given, str):
        return Drift(given, seed=seed)
    try:
        return Drift(**{"seed": seed, **given}) if given else None
    except TypeError:
        raise InputError(
            f"drift is a name, or a dictionary with name and any of onset, shape, span_flows and seed; not {given!r}"
        ) from None


def read_options(columns: str | Path | None) -> "ReadOptions":
    from producers.dialects.user_columns import NO_COLUMNS, UserColumns
    from producers.reading.mapping import ReadOptions

    return ReadOptions(columns=UserColumns.read(columns) if columns else NO_COLUMNS)


def _plain(records: Any) -> Any:
    import msgspec

    return msgspec.to_builtins(records)
