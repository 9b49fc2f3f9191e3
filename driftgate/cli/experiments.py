"""The drift experiment, and the published protocols."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from detector.errors import InputError
from driftgate.cli.options import (
    CHANGES,
    ColumnsFile,
    Device,
    DriftAt,
    DriftShape,
    DriftSpan,
    Json,
    Paths,
    read_options,
)
from driftgate.views.terminal import out, print_json, progress_bar, say

if TYPE_CHECKING:
    from producers.playlist import Playlist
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
    columns: ColumnsFile = None,
    json: Json = False,
) -> None:
    """A random split against a split by day, for TAD-IDS's five model families. PATH is CIC-IDS-2017."""
    from producers.reading.synthetic_clock import parse_days
    from training.experiments.temporal import temporal

    days = parse_days(train_days), parse_days(test_days)
    _run(lambda progress: temporal(_playlist(paths, columns), study, *days, progress), study, json)


def bridge(paths: Paths, study: "Study", columns: ColumnsFile = None, json: Json = False) -> None:
    """BRIDGE's in-distribution table, after its leakage checks. Give a PATH for each data set."""
    from training.experiments.bridge import in_distribution

    _run(lambda progress: in_distribution("bridge", _playlist(paths, columns), study, progress), study, json)


def lodo(paths: Paths, study: "Study", columns: ColumnsFile = None, json: Json = False) -> None:
    """Leave one data set out: zero-shot, adapted and calibrated. Give a PATH for each data set."""
    from training.experiments.lodo import lodo

    _run(lambda progress: lodo(_playlist(paths, columns), study, progress), study, json)


def ablation(paths: Paths, study: "Study", columns: ColumnsFile = None, json: Json = False) -> None:
    """TCH-Net without each branch and component. It shares finished runs with `bridge`."""
    from training.experiments.bridge import in_distribution

    _run(lambda progress: in_distribution("ablation", _playlist(paths, columns), study, progress), study, json)


def drift(
    paths: Paths,
    study: "Study",
    changes: Annotated[
        list[str] | None,
        Option("--drift", metavar="NAME", help=f"Only this change; repeat for more: {CHANGES}; or unaltered for none."),
    ] = None,
    train_days: Annotated[str, Option(help="The days to train on.")] = "mon,tue,wed",
    test_days: Annotated[str, Option(help="The later days, which are streamed.")] = "thu,fri",
    drift_at: DriftAt = "fri",
    drift_shape: DriftShape = "sudden",
    drift_span: DriftSpan = 4000,
    split: Annotated[
        str | None, Option(metavar="POINT", help="Not by days: train before this share or time, and stream the rest.")
    ] = None,
    columns: ColumnsFile = None,
    keep_attacks: Annotated[
        list[str] | None,
        Option(metavar="SHARE", help="Keep this share of the attack flows. Repeat for more; changes go on the first."),
    ] = None,
    attack_share: Annotated[
        list[str] | None, Option(metavar="SHARE", help="Strew attack flows at this share of all flows, such as 0.02.")
    ] = None,
    streams: Annotated[int, Option(min=1, help="For each seed: the recorded order, then resampled ones.")] = 1,
    false_alarm_rate: Annotated[
        float, Option(metavar="SHARE", help="Give flow recall with this share of benign flows flagged.")
    ] = 0.01,
    network: Annotated[str | None, Option(metavar="NAME", help="What is trained, if not the default network.")] = None,
    jobs: Annotated[int, Option(min=1, help="Processes to run at once.")] = 1,
    json: Json = False,
) -> None:
    """Sparse attacks and benign changes, by method. --model chooses methods, such as default, tent or kitnet."""
    from detector.networks import DEFAULT_NETWORK
    from driftgate.views.tables import table
    from producers.altering import drift as altering
    from producers.altering.thinning import parse_share
    from producers.parts import Part
    from producers.playlist import Playlist, Selection
    from producers.reading.synthetic_clock import parse_days
    from training.experiments.drift import UNALTERED, Streams, drift_study
    from training.experiments.drift_report import write_drift_report
    from training.experiments.drift_tables import main_tables
    from training.experiments.traffic import Traffic

    if parse_days(train_days) & parse_days(test_days):
        raise InputError("--train-days and --test-days overlap")
    if study.batch or study.training_flows:  # --quick sets both
        study = replace(study, batch=None, training_flows=None)
        say("This experiment trains as `train` does, on all flows and with the recipe's own batch.")
    read = read_options(columns)
    if split is None:
        selections = [Selection(parse_days(days), "stream", read=read) for days in (train_days, test_days)]
    else:
        selections = [Selection(None, "stream", read=read, part=Part(part)) for part in (f"..{split}", f"{split}..")]
    earlier, later = (Playlist(paths, selection) for selection in selections)
    names = [name.lower() for name in changes or altering.changes()]
    drifts = [altering.Drift(name, drift_at, drift_shape, drift_span) for name in names if name != UNALTERED]
    traffic = [Traffic(parse_share(share)) for share in keep_attacks or ()]
    traffic += [Traffic(attack_share=parse_share(share, "--attack-share")) for share in attack_share or ()]
    network = (network or DEFAULT_NETWORK).lower()
    asked = Streams(earlier, later, drifts, traffic or [Traffic()], streams, network, false_alarm_rate)
    record = _with_progress(lambda progress: drift_study(asked, replace(study, jobs=jobs), progress))
    if json:
        print_json(record)
    else:
        for title, rows in main_tables(record).items():
            out.print(table(title, rows[0], (row.values() for row in rows)))
    say(f"wrote {write_drift_report(record, study.folder)}, with JSON, CSV, LaTeX and PDF files beside it")


def _playlist(paths: Paths, columns: Path | None) -> "Playlist":
    from producers.playlist import Playlist, Selection

    return Playlist(paths, Selection(read=read_options(columns)))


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
