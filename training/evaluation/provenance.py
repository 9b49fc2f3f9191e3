"""What a result was measured on and with, so that it can be cited and measured again."""

import hashlib
import logging
import platform
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import PackageNotFoundError, entry_points, version
from typing import Any

import msgspec
import numpy as np

from detector.flows.batch import as_bytes
from detector.flows.labels import LabelledFlows
from detector.pipeline.detector import Detector
from producers.playlist import Played, Playlist, Selection
from producers.reading.ids import portable_bytes
from producers.reading.synthetic_clock import WEEKDAYS
from training.fitting.seen import is_seen, seen_by

log = logging.getLogger(__name__)

FORMAT = 1
_PACKAGES = ("driftgate", "numpy", "pyarrow", "torch")


class FlowDigest:
    """Of flows as they played, with their labels. How they were saved or batched changes nothing."""

    def __init__(self) -> None:
        self._headers = hashlib.sha256()
        self._values = hashlib.sha256()
        self._labels = hashlib.sha256()

    def add(self, batch: LabelledFlows) -> None:
        names = ("unknown", "benign", *(f"attack {family}" for family in batch.labels.families))
        labels = np.array([hashlib.sha256(name.encode()).digest()[:8] for name in names], "S8")
        self._headers.update(as_bytes(batch.flows.headers).tobytes())
        self._values.update(portable_bytes(batch.flows.values))
        self._labels.update(labels[batch.labels.codes + 1].tobytes())

    def hexdigest(self) -> str:
        return hashlib.sha256(self._headers.digest() + self._values.digest() + self._labels.digest()).hexdigest()


class Provenance:
    """Play it once in the playlist's place. At the end, it warns of each model that was trained on these flows."""

    def __init__(self, playlist: Playlist, detectors: Mapping[str, Detector]) -> None:
        """The detector named "" is the main one."""
        self._playlist = playlist
        self._detectors = detectors
        self._digests: dict[str, FlowDigest] = defaultdict(FlowDigest)
        self._flows = Counter[str]()
        self._manifests = {name: each.scorer.checkpoint.manifest for name, each in detectors.items() if each.scorer}
        self._trained_on = Counter[str]()

    def __iter__(self) -> Iterator[Played]:
        for item in self._playlist:
            if isinstance(item, LabelledFlows):
                self._digests[item.flows.sensor].add(item)
                self._flows[item.flows.sensor] += len(item)
                for name, manifest in self._manifests.items():
                    self._trained_on[name] += int(is_seen(item.flows.headers, seen_by(manifest)).sum())
            yield item
        self._warn_of_training_flows()

    def record(self) -> dict[str, Any]:
        sensors = {
            sensor: {"flows": self._flows[sensor], "sha256": digest.hexdigest()}
            for sensor, digest in self._digests.items()
        }
        record = {
            "format": FORMAT,
            "versions": versions(),
            **self._of_detector(""),
            "selection": _of_selection(self._playlist.selection),
            "data": {"files": [file.name for file in self._playlist.files], "sensors": sensors},
        }
        if others := {name: self._of_detector(name) for name in self._detectors if name}:
            record["compared"] = others
        return msgspec.json.decode(msgspec.json.encode(record, enc_hook=_plain))

    def _of_detector(self, name: str) -> dict[str, Any]:
        detector = self._detectors[name]
        rules = hashlib.sha256(detector.rules.text.encode()).hexdigest() if detector.rules.each else None
        settings = vars(detector.settings) | {"key": detector.key, "suppress_sha256": rules}
        if not detector.scorer:
            return {"settings": settings, "model": None}
        manifest = self._manifests[name]
        model = {
            "version": detector.model_version,
            "network": manifest.network,
            "weights_sha256": manifest.weights_sha256,
            "device": str(detector.scorer.device),
            "trained_on_share": self._trained_on[name] / self._flows.total(),
        }
        return {"settings": settings, "model": model}

    def _warn_of_training_flows(self) -> None:
        told = []
        for name, manifest in self._manifests.items():
            if self._trained_on[name] and manifest not in told:
                told.append(manifest)
                log.warning(
                    "%s was trained on %.3g%% of these flows (%s of %s), so its figures are too good; "
                    "choose other flows with --days or --part",
                    f"the model of {name}" if name else "the model",
                    100 * self._trained_on[name] / self._flows.total(),
                    f"{self._trained_on[name]:,}",
                    f"{self._flows.total():,}",
                )


def versions() -> dict[str, str | None]:
    """Of Python, of the packages that decide a figure, and of every package with a plug-in."""
    installed = entry_points()
    groups = (group for group in installed.groups if group.startswith("driftgate."))
    plugged = {entry.dist.name for group in groups for entry in installed.select(group=group) if entry.dist}
    return {"python": platform.python_version()} | _versions_of([*_PACKAGES, *sorted(plugged)])


def _versions_of(packages: Iterable[str]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for package in packages:
        try:
            found[package] = version(package)
        except PackageNotFoundError:  # run from a checkout
            found[package] = None
    return found


def _of_selection(selection: Selection) -> dict[str, Any]:
    days = selection.days
    return vars(selection) | {
        "days": None if days is None else [WEEKDAYS[day][:3] for day in sorted(days)],
        "part": selection.part.text if selection.part else None,
        "read": vars(selection.read) | {"columns": selection.read.columns.written},
    }


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)
