"""Drives the detection core without Kafka."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from detector.alerts.record import Alert
from detector.analysers.drift_events import DriftLog
from detector.flows.home import PRIVATE
from detector.flows.labels import LabelledFlows
from detector.incidents.queue import seriousness
from detector.incidents.record import Incident
from detector.incidents.register import Register
from detector.incidents.summary import leading_first
from detector.indicators.watching import watched
from detector.models.folder import checkpoint_at
from detector.names.batch import SensorRecord
from detector.pipeline.detector import Detector
from detector.pipeline.output import Output
from detector.settings import Settings
from producers.playlist import Playlist
from producers.reading.ahead import read_ahead

if TYPE_CHECKING:
    from training.evaluation.streams import Evaluation

log = logging.getLogger(__name__)


def load_detector(models: Path | None, settings: Settings, device: str, version: int | None = None) -> Detector:
    """With no `models`, the behaviour analysers alone."""
    watched(settings.indicators).load()  # a worker carries on without a list, and this must not
    if models is None:
        return Detector(None, replace(settings, behaviour=True))
    from detector.analysers.window.policies.registry import warn_if_idle  # these import PyTorch
    from detector.inference.scorer import Scorer

    folder, named = checkpoint_at(models)
    version = named if version is None else version

    def load(number: int) -> Scorer:
        return Scorer(folder.load(number), device, settings.precision)

    scorer = folder.first_sound(load) if version is None else load(version)
    warn_if_idle(scorer, settings.adapt)
    return Detector(scorer, settings)


def for_hunting(settings: Settings) -> Settings:
    """As `hunt` and `up` run: with the behaviour analysers, and without the internet's noise."""
    return replace(settings, behaviour=True, home=settings.home or (PRIVATE,))


def records_of(playlist: Playlist, detector: Detector) -> Iterator[SensorRecord]:
    """Without their labels."""
    playlist.require(detector.settings.key, f"--key {detector.key}")
    if not detector.scorer:
        playlist.require("src", "detection without a model")
    return read_ahead(item.flows if isinstance(item, LabelledFlows) else item for item in playlist.stream())


def alerts_of(detector: Detector, records: Iterable[SensorRecord]) -> Iterator[Alert]:
    return (alert for output in outputs_of(detector, records) for alert in output.alerts)


def outputs_of(detector: Detector, records: Iterable[SensorRecord], drift: DriftLog | None = None) -> Iterator[Output]:
    """`drift` remembers what earlier calls have warned of."""
    drift = drift or DriftLog()
    suppressed = Counter[str]()
    for record in records:
        output = detector.process([record])
        drift.tell(output.events)
        suppressed += output.suppressed
        yield output
    tell_suppressed(suppressed)


def register_of(alerts: Iterable[Alert], budget: int | None = None) -> Register:
    register = Register(budget)
    for alert in alerts:
        register.add_alert(alert, written_ms=0)
    return register


def ranked(register: Register) -> list[Incident]:
    """Those of files that have been read to their end, the most serious first."""
    return sorted(register.incidents(now_ms=math.inf), key=seriousness)


def with_findings(register: Register) -> list[dict[str, Any]]:
    """As `ranked`, each with the latest alert of each of its runs."""
    runs = {group.id: leading_first(list(group.runs.values())) for group in register.grouping.groups}
    return [
        msgspec.structs.asdict(incident) | {"findings": [run.latest for run in runs[incident.incident_id]]}
        for incident in ranked(register)
    ]


def tell_suppressed(counts: Mapping[str, int]) -> None:
    for reason, flows in counts.items():
        log.info("suppressed %s flows: %s", f"{flows:,}", reason)


def incident_figures(evaluation: "Evaluation", playlist: Playlist) -> dict[str, Any]:
    from training.evaluation.incident_figures import against_labels, by_day

    incidents = ranked(evaluation.register)
    labelled = against_labels(incidents, evaluation.register, playlist) if evaluation.has_labels else {}
    return {"days": by_day(incidents), "weak_findings": len(evaluation.register.grouping.weak_runs), **labelled}
