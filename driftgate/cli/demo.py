"""The whole pipeline on a local broker. The worker, the incidents app and the second trainer are processes."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import webbrowser
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from detector.analysers.drift_events import notice_of
from detector.errors import DriftgateError, InputError
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.models.folder import ModelFolder
from detector.windows.table import Key
from driftgate.brokers.embedded import embedded_broker
from driftgate.offline import ranked
from driftgate.retraining.recent_flows import recents_of_files
from driftgate.retraining.training_run import gate, retrain_with_progress
from driftgate.triage.incident_flows import Topics
from driftgate.triage.monitor import Monitor
from driftgate.views.incidents import ALERT_HEADER, alert_line, queue_view
from driftgate.views.tables import number, recovery_view, results_view
from driftgate.views.terminal import out, say
from driftgate.web.server import Address, serve_page
from producers.altering.drift import Drift
from producers.generated import write_week
from producers.pacing import Pace, paced
from producers.playlist import Playlist, Selection
from producers.publishing import Publisher
from producers.reading.synthetic_clock import WEEKDAYS, parse_days
from training.fitting.trainer import TrainingPlan

_REPLAY_S = 25
_FASTEST_FLOWS_PER_S = 20_000
_STANDING_EVERY_S = 5
_GENERATED_EPOCHS = 4  # its six services are learned by then, and the demo starts three times sooner
_SWAP_PATIENCE_S = 60


@dataclass(frozen=True)
class DemoPlan:
    data: str | None
    train_days: str
    replay_days: str
    key: Key
    exit: bool
    open_browser: bool = True
    change: str | None = None
    keep_attacks: float | None = None


def run_demo(plan: DemoPlan) -> None:
    if parse_days(plan.train_days) & parse_days(plan.replay_days):
        raise InputError(
            "--train-days and --replay-days overlap; a model must not be measured on days that it has seen"
        )
    drift = Drift(plan.change) if plan.change else None
    for each in (signal.SIGINT, signal.SIGTERM):  # a script's background job starts with SIGINT ignored
        signal.signal(each, signal.default_int_handler)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="driftgate-")))
        data = plan.data or str(scratch / "week")
        label = plan.data or "generated traffic"
        if not plan.data:
            write_week(Path(data))
            say("This week of traffic is generated, so its figures say nothing about real networks. Try --data PATH.")
        later = Playlist([data], Selection(parse_days(plan.replay_days))).altered(drift).thinned(plan.keep_attacks)
        days = [WEEKDAYS[day][:3] for day in sorted(parse_days(plan.train_days))]
        first_days = ",".join(days[:-1] if _has_attacks(data, days[:-1]) else days)
        say(f"Training a first model on {first_days} of {label}", "bold")
        models = ModelFolder(scratch / "models")
        first = Playlist([data], Selection(parse_days(first_days)))
        files = [file.name for file in first.files]
        epochs = None if plan.data else _GENERATED_EPOCHS
        training = TrainingPlan(key=plan.key, epochs=epochs)
        retrain_with_progress(recents_of_files(first), files, training, models, False, False)

        cluster = Cluster(stack.enter_context(embedded_broker()))
        names = Names()
        monitor = Monitor(cluster, names.prefix, keep_windows=True)
        alerts = Reader(cluster, names, [names.own("alerts")], from_start=True)
        stack.callback(monitor.close)
        stack.callback(alerts.close)
        page = stack.enter_context(serve_page(monitor, Topics(cluster, names), Address(), models=models.path))
        broker = ("-b", cluster.bootstrap_servers)
        say(f"The live page is at {page}", "bold")
        if plan.open_browser and not plan.exit and sys.stdout.isatty():
            _open(page)
        worker = stack.enter_context(
            _process(scratch, "detect", "--models", models.path, "--twin", "--static", "--behaviour", *broker)
        )
        incidents = stack.enter_context(_process(scratch, "incidents", "--json", *broker))
        last_day = Playlist([data], Selection(parse_days(days[-1])))
        retraining = ("--models", models.path, "--from", models.path, "--days", days[-1], "--hold", "--hold-out")
        length = ("--epochs", epochs) if epochs else ()
        trainer = stack.enter_context(_process(scratch, "train", *retraining, *length, "--", data))
        say(
            f"Replaying {plan.replay_days} through {cluster.bootstrap_servers}, while a second model learns {days[-1]}",
            "bold",
        )
        if plan.keep_attacks:
            label += f", with {plan.keep_attacks * 100:g}% of the attack flows kept"
        if drift:
            label += f", altered by {drift.name}"
            say(f"The second half is altered by a benign change, {drift.name}. The detector is not told.", "bold")

        stopping = threading.Event()
        threads = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(stopping.set)
        replay = threads.submit(
            _replay, later, Publisher(cluster, names, stopping), stopping, _Challenge(trainer, worker, models, last_day)
        )
        count = _watch(monitor, alerts, replay, worker)
        out.print()
        out.print(results_view(f"{plan.replay_days} of {label}", monitor.results()))
        for sensor, figures in monitor.recovery().items():
            out.print(recovery_view(sensor, figures))
        out.print(queue_view(ranked(monitor.register), monitor.register, replay.result(), show_all=False))
        versions = ", ".join(
            f"{flows:,} by version {version}" for version, flows in sorted(monitor.flows_by_version.items())
        )
        out.print(
            f"Summary: {replay.result():,} flows replayed and all scored ({versions}); "
            f"{count} alerts in {len(monitor.register.grouping.groups)} incidents.",
            soft_wrap=True,
        )
        incidents.check()
        out.print(
            "adapted is the default pipeline. frozen follows no change and has no BatchNorm adaptation, static adapts "
            "nothing at all, and classifier is the bare network.",
            soft_wrap=True,
        )
        if not plan.exit:
            say(f"The page at {page} and the broker at {cluster.bootstrap_servers} stay up until Ctrl-C.")
            while True:
                worker.check()
                monitor.poll(0.5)


def _has_attacks(data: str, days: list[str]) -> bool:
    recents = recents_of_files(Playlist([data], Selection(parse_days(days)))) if days else []
    return any(each.labelled.labels.family_counts() for each in recents)


def _open(page: str) -> None:
    """Not in a text browser, which would take the terminal."""
    if sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        webbrowser.open(page)


@dataclass(frozen=True)
class _Process:
    popen: subprocess.Popen
    log: Path

    def said(self) -> str:
        return self.log.read_text(errors="replace")

    def check(self) -> None:
        if self.popen.poll():
            raise DriftgateError(
                f"`driftgate {self.log.stem}` failed: {(self.said().strip().splitlines() or ['no reason given'])[-1]}"
            )


@contextmanager
def _process(scratch: Path, *arguments: object) -> Iterator[_Process]:
    log = scratch / f"{arguments[0]}.log"
    # One thread each: on two cores, several processes with a full pool each only slow one another down.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DRIFTGATE_")} | {
        "OMP_NUM_THREADS": "1"
    }
    with log.open("wb") as output:
        popen = subprocess.Popen(
            [sys.executable, "-m", "driftgate", *map(str, arguments)], stdout=output, stderr=output, env=environment
        )
    try:
        yield _Process(popen, log)
    finally:
        popen.kill()
        popen.wait()


@dataclass(frozen=True)
class _Challenge:
    """The second model, on its way through the gate."""

    trainer: _Process
    worker: _Process
    models: ModelFolder
    day: Playlist

    def decide(self, stopping: threading.Event) -> None:
        while self.trainer.popen.poll() is None:
            if stopping.wait(0.1):
                return
        self.trainer.check()
        version = self.models.versions()[-1]
        fate = gate(self.models, version, recents_of_files(self.day))
        deadline = time.monotonic() + _SWAP_PATIENCE_S * (fate.outcome == "promoted")
        while f"model version {version}" not in self.worker.said() and time.monotonic() < deadline:
            if stopping.wait(0.1):
                return
        say(f"At the gate, model version {version} is {fate.outcome}: {'; '.join(fate.reasons)}", "bold")


def _replay(playlist: Playlist, publisher: Publisher, stopping: threading.Event, challenge: _Challenge) -> int:
    """Returns the number of flows. A quarter of the way in, it waits for the second model and the gate."""
    is_decided = False
    for item in paced(playlist, Pace(flows_per_s=min(playlist.rows / _REPLAY_S, _FASTEST_FLOWS_PER_S)), stopping):
        publisher.publish(item)
        if not is_decided and publisher.flows >= playlist.rows / 4:
            is_decided = True
            challenge.decide(stopping)
    publisher.close()
    return publisher.flows


def _watch(monitor: Monitor, alerts: Reader, replay: Future[int], worker: _Process) -> int:
    """Show alerts and figures until every replayed flow is scored. Returns the number of alerts."""
    count = shown_flows = notices = 0
    shown_at = heard_at = time.monotonic()
    out.print(ALERT_HEADER, no_wrap=True, overflow="crop")
    while not (
        replay.done() and monitor.flows_by_version.total() >= replay.result() and time.monotonic() > heard_at + 1
    ):
        worker.check()
        if monitor.poll(0.05):
            heard_at = time.monotonic()
        for event in monitor.changes[""][notices:]:
            out.print(f"-- {notice_of(event)}", style="yellow", soft_wrap=True)
            notices += 1
        for message in alerts.read(0):
            out.print(alert_line(msgspec.json.decode(message.value() or b"")), no_wrap=True, overflow="ellipsis")
            count += 1
        if (
            time.monotonic() > shown_at + _STANDING_EVERY_S
            and (flows := monitor.flows_by_version.total()) > shown_flows
        ):
            figures = {track: result["windows"] for track, result in monitor.results().items()}
            standing = (
                f"{track} {number(each['f1'], '.2f')} / {number(each['false_alarm_rate'], '.1%')}"
                for track, each in figures.items()
            )
            out.print(f"-- {flows:,} flows, F1 / false alarms: {', '.join(standing)}", style="green", soft_wrap=True)
            shown_flows = flows
            shown_at = time.monotonic()
    return count
