"""Drives the detection core without Kafka."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from detector.adaptation.events import DriftLog
from detector.adaptation.policies import warn_if_idle
from detector.alerts.record import Alert
from detector.flows.batch import Mark, Record
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.pipeline.detector import Detector
from detector.settings import Settings
from producers.playlist import Playlist

log = logging.getLogger(__name__)


def load_detector(models: Path, settings: Settings, device: str, version: int | None = None) -> Detector:
    def load(number: int) -> Scorer:
        return Scorer(ModelFolder(models).load(number), device, settings.precision)

    scorer = ModelFolder(models).first_sound(load) if version is None else load(version)
    warn_if_idle(scorer, settings.adapt)
    return Detector(scorer, settings)


def records_of(playlist: Playlist, detector: Detector) -> Iterator[Record]:
    """Without their labels."""
    playlist.require(detector.settings.key, f"--key {detector.key}")
    return (item if isinstance(item, Mark) else item.flows for item in playlist)


def alerts_of(detector: Detector, records: Iterable[Record]) -> Iterator[Alert]:
    drift, suppressed = DriftLog(), Counter[str]()
    for record in records:
        output = detector.process([record])
        drift.tell(output.events)
        suppressed += output.suppressed
        yield from output.alerts
    tell_suppressed(suppressed)


def tell_suppressed(counts: Mapping[str, int]) -> None:
    for reason, flows in counts.items():
        log.info("suppressed %s flows: %s", f"{flows:,}", reason)
