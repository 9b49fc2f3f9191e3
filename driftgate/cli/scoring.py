"""Commands that try a model on files, without Kafka."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from detector.errors import InputError
from driftgate.cli.options import (
    Altering,
    Device,
    Json,
    OptionalModels,
    Paths,
    Version,
    WindowScoresFile,
    check_folder_of,
    models_or_default,
)
from driftgate.views.terminal import out, print_json, progress_bar, say

if TYPE_CHECKING:
    from detector.settings import Settings
    from producers.playlist import Selection
    from training.evaluation.streams import Evaluation


def score(
    paths: Paths,
    selection: "Selection",
    change: Altering,
    settings: "Settings",
    models: OptionalModels = None,
    model_version: Version = None,
    device: Device = "auto",
) -> None:
    """Print the alerts that a replay through Kafka would give, as JSON lines."""
    from driftgate.offline import alerts_of, load_detector, records_of
    from producers.playlist import Playlist

    detector = load_detector(models_or_default(models), settings, device, model_version)
    playlist = Playlist(paths, change.over(selection), detector.reads_names)
    for alert in alerts_of(detector, records_of(playlist, detector)):
        print_json(alert)


def evaluate(
    paths: Paths,
    selection: "Selection",
    change: Altering,
    settings: "Settings",
    models: OptionalModels = None,
    json: Json = False,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Draw the timeline, with a PDF and a CSV beside it.")
    ] = None,
    scores: WindowScoresFile = None,
    compare: Annotated[
        list[str] | None, Option(metavar="POLICY|DIR", help="Also run this policy or model folder.")
    ] = None,
    label_delay: Annotated[int | None, Option(metavar="FLOWS", help="Also run with labels fed back this late.")] = None,
    label_fraction: Annotated[float | None, Option(help="Also run with this share of the labels fed back.")] = None,
    model_version: Version = None,
    device: Device = "auto",
) -> None:
    """Measure the pipeline against its frozen twin and the bare classifier, in stream order, and count its queue."""
    from detector.analysers.drift_events import DriftLog
    from detector.measurement.comparison import with_first
    from detector.pipeline.detector import Detector
    from driftgate.offline import incident_figures, load_detector, tell_suppressed
    from driftgate.views.comparisons import comparison_view, described
    from driftgate.views.tables import incident_figures_view, recovery_view, results_view
    from producers.playlist import Playlist
    from training.evaluation import streams as evaluation
    from training.evaluation.provenance import Provenance

    check_folder_of(scores)
    main = load_detector(models_or_default(models), replace(settings, twin=True), device, model_version)
    if not main.scorer and (report or scores or compare or label_delay is not None or label_fraction is not None):
        raise InputError("--report, --scores, --compare and labels fed back measure the window detector; give --models")
    detectors = {"": main}
    feed = None
    for other in compare or ():
        is_folder = Path(other).is_dir()
        detectors[other] = (
            load_detector(Path(other), settings, device)
            if is_folder
            else Detector(main.scorer, replace(settings, adapt=other))
        )
    if label_delay is not None or label_fraction is not None:
        feed = evaluation.LabelFeed(label_delay or 0, 1.0 if label_fraction is None else label_fraction)
        detectors["with labels"] = Detector(main.scorer, replace(settings, twin=True, feedback=True))
    playlist = Playlist(paths, change.over(selection))
    playlist.require(settings.key, f"--key {main.key}")
    provenance = Provenance(playlist, detectors)
    with progress_bar() as bar:
        task = bar.add_task("evaluating", total=playlist.rows)
        done = evaluation.evaluate(
            provenance,
            detectors,
            feed,
            lambda count: bar.advance(task, count),
            keep_windows=bool(scores or change.drift),
        )
        bar.update(task, completed=playlist.rows)
    DriftLog().tell(event for name in ("", "with labels") if name in done for event in done[name].events)
    tell_suppressed(done[""].suppressed)
    if not main.scorer:
        figures = incident_figures(done[""], playlist)
        if json:
            print_json({"incidents": figures, "provenance": provenance.record()})
        else:
            out.print(incident_figures_view(figures))
        return
    if not done[""].sensors:
        raise InputError("every flow was suppressed, so there is nothing to evaluate")
    results, compared = done[""].results(), {name: done[name].results()["adapted"] for name in compare or ()}
    comparisons = with_first({name: done[name].sensors for name in ("", *compared)})
    extras: dict[str, Any] = {"compared": compared, "comparisons": comparisons} if compared else {}
    if feed:
        extras["with_labels"] = done["with labels"].results()
    if recovery := done[""].recovery(settings.false_alarm_budget):
        extras["recovery"] = recovery
    if settings.behaviour or not json:
        extras["incidents"] = incident_figures(done[""], playlist)
    has_labels = results["adapted"]["windows"]["count"] > 0
    if json:
        extras["provenance"] = provenance.record() | ({"label_feed": feed} if feed else {})
        print_json(results | extras | ({} if has_labels else {"alert_rate": done[""].alert_rate()}))
    else:
        if has_labels:
            out.print(
                results_view("Altered traffic, no labels used" if change else "No labels used", results | compared)
            )
            for name, by_sensor in comparisons.items():
                for sensor, comparison in by_sensor.items():
                    out.print(comparison_view(described(sensor, "adapted", name, comparison)))
        else:
            out.print("These flows have no labels, so there is no F1 to give.")
        for sensor, figures in recovery.items():
            out.print(recovery_view(sensor, figures))
        if feed:
            out.print(results_view("With labels fed back", extras["with_labels"]))
        out.print(incident_figures_view(extras["incidents"]))
        out.print(_alert_rate(done[""], all(file.has_clock for file in playlist.files)))
    if scores and (log := done[""].log):
        log.write(scores)
        say(f"wrote {scores}")
    if report:
        from driftgate.views.report import write_report

        files = ", ".join(file.name for file in playlist.files)
        files += f", altered by {change}" if change else ""
        title = f"{files}; model version {main.model_version}, --adapt {settings.adapt}"
        recoveries = {name: each.recovery(settings.false_alarm_budget) for name, each in done.items()}
        written = write_report(report, title, {name: each.sensors for name, each in done.items()}, recoveries)
        say(f"wrote {', '.join(map(str, written))}")


def _alert_rate(evaluation: "Evaluation", has_clock: bool) -> str:
    rate, flows = evaluation.alert_rate(), sum(each.flows for each in evaluation.sensors.values())
    counted = f"{rate['alerts']:,} alerts on {flows:,} flows"
    if not has_clock:
        return f"{counted}. The files have no clock, so there is no rate by day to give."
    return (
        f"{counted} in {rate['hours']:.3g} hours of traffic: about {rate['per_day']:,.0f} alerts a day around the "
        f"clock, in {rate['runs_per_day']:,.0f} separate runs."
    )
