"""The drift experiment, and the published protocols."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from detector.errors import InputError
from driftgate.cli.options import CHANGES, Device, DriftAt, DriftShape, DriftSpan, Json, Paths
from driftgate.views.terminal import out, print_json, progress_bar, say

if TYPE_CHECKING:
    from training.experiments.study import Study
    from training.fitting.loop import Progress

ABOUT = "Measure who follows drift, or redo the studies of TAD-IDS and BRIDGE. Run a command again to resume it."
_QUICK = {"seeds": "42,123", "epochs": 2, "batch": 128, "training_flows": 400}


def study_options(
    out: Annotated[Path, Option(metavar="DIR", help="Where results and finished runs are kept.")] = Path("experiments"),
    model: Annotated[list[str] | None, Option(metavar="NAME", help="Only this model; repeat for more.")] = None,
    seeds: Annotated[str | None, Option(help="Such as 42,123,456, which is the default.")] = None,
    epochs: Annotated[int | None, Option(min=1, help="Instead of the published number.")] = None,
    batch: Annotated[int | None, Option(min=2, help="Instead of the published batch size.")] = None,
    training_flows: Annotated[int | None, Option(min=128, help="Train on no more of each data set.")] = None,
    quick: Annotated[bool, Option("--quick", help="A trial: two seeds, two epochs and few training flows.")] = False,
    device: Device = "auto",
) -> "Study":
    from training.experiments.study import SEEDS, Study

    given = {"seeds": seeds, "epochs": epochs, "batch": batch, "training_flows": training_flows}
    chosen: dict[str, Any] = (_QUICK if quick else {}) | {name: value for name, value in given.items() if value}
    words = re.split(r"[,;\s]+", chosen.pop("seeds", ",".join(map(str, SEEDS))).strip(", "))
    if not all(word.isdecimal() for word in words):
        raise InputError(f"--seeds takes whole numbers, such as 42,123,456, not {seeds!r}")
    models = [name.strip().lower() for names in model or () for name in names.split(",")]
    return Study(out, models, [int(word) for word in words], device=device, **chosen)


def temporal(
    paths: Paths,
    study: "Study",
    train_days: Annotated[str, Option(help="The days to train on.")] = "mon,tue,wed",
    test_days: Annotated[str, Option(help="The later days.")] = "thu,fri",
    json: Json = False,
) -> None:
    """A random split against a split by day, for TAD-IDS's five model families. PATH is CIC-IDS-2017."""
    from producers.playlist import Playlist
    from producers.reading.synthetic_clock import parse_days
    from training.experiments.temporal import temporal

    days = parse_days(train_days), parse_days(test_days)
    _run(lambda progress: temporal(Playlist(paths), study, *days, progress), study, json)


def bridge(paths: Paths, study: "Study", json: Json = False) -> None:
    """BRIDGE's in-distribution table, after its leakage checks. Give a PATH for each data set."""
    from producers.playlist import Playlist
    from training.experiments.bridge import in_distribution

    _run(lambda progress: in_distribution("bridge", Playlist(paths), study, progress), study, json)


def lodo(paths: Paths, study: "Study", json: Json = False) -> None:
    """Leave one data set out: zero-shot, adapted and calibrated. Give a PATH for each data set."""
    from producers.playlist import Playlist
    from training.experiments.lodo import lodo

    _run(lambda progress: lodo(Playlist(paths), study, progress), study, json)


def ablation(paths: Paths, study: "Study", json: Json = False) -> None:
    """TCH-Net without each branch and component. It shares finished runs with `bridge`."""
    from producers.playlist import Playlist
    from training.experiments.bridge import in_distribution

    _run(lambda progress: in_distribution("ablation", Playlist(paths), study, progress), study, json)


def drift(
    paths: Paths,
    study: "Study",
    changes: Annotated[
        list[str] | None, Option("--drift", metavar="NAME", help=f"Only this change; repeat for more: {CHANGES}.")
    ] = None,
    train_days: Annotated[str, Option(help="The days to train on.")] = "mon,tue,wed",
    test_days: Annotated[str, Option(help="The later days, which are streamed.")] = "thu,fri",
    drift_at: DriftAt = "fri",
    drift_shape: DriftShape = "sudden",
    drift_span: DriftSpan = 4000,
    json: Json = False,
) -> None:
    """Benign changes in mid-stream, by methods by seeds. --model chooses methods, such as default, tent or kitnet."""
    from driftgate.views.tables import table
    from producers.altering import drift as altering
    from producers.playlist import Playlist, Selection
    from producers.reading.synthetic_clock import parse_days
    from training.experiments.drift import Streams, drift_study
    from training.experiments.drift_report import LOOP_TITLE, headline, loop_rows, write_drift_report

    if parse_days(train_days) & parse_days(test_days):
        raise InputError("--train-days and --test-days overlap")
    if study.batch or study.training_flows:  # --quick sets both
        study = replace(study, batch=None, training_flows=None)
        say("This experiment trains as `train` does, on all flows and with the recipe's own batch.")
    earlier, later = (Playlist(paths, Selection(parse_days(days), "stream")) for days in (train_days, test_days))
    drifts = [altering.Drift(name.lower(), drift_at, drift_shape, drift_span) for name in changes or altering.CHANGES]
    record = _with_progress(lambda progress: drift_study(Streams(earlier, later, drifts), study, progress))
    rows = headline(record)
    if json:
        print_json(record)
    else:
        out.print(table("Altered traffic: F1 / false alarms", rows[0], (row.values() for row in rows)))
        if loops := loop_rows(record):
            out.print(table(LOOP_TITLE, loops[0], (row.values() for row in loops), texts=2))
    say(f"wrote {write_drift_report(record, study.folder)}, with JSON, CSV, LaTeX and PDF files beside it")


def _with_progress(experiment: Callable[["Progress"], dict[str, Any]]) -> dict[str, Any]:
    with progress_bar() as bar:
        task = bar.add_task("reading", total=1)
        return experiment(lambda share, news: bar.update(task, completed=share, description=news))


def _run(experiment: Callable[["Progress"], dict[str, Any]], study: "Study", json: bool) -> None:
    from driftgate.views.tables import table
    from training.experiments.report import write_report
    from training.experiments.tables import tables_of

    record = _with_progress(experiment)
    if json:
        print_json(record)
    else:
        title, rows = next(iter(tables_of(record).items()))
        out.print(table(title, rows[0], (row.values() for row in rows)))
    page = write_report(record, study.folder)
    say(f"wrote {page} and {page.with_suffix('.json')}")
