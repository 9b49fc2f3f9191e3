"""The trainer as a service. It shares nothing with workers but the model folder, so it can hold none of them up.

All that it must remember is in that folder, so it can be killed at any point.
"""

import fcntl
import logging
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import msgspec
import numpy as np

from detector.analysers.drift_events import DriftEvent
from detector.errors import CheckpointError, InputError, MessageError
from detector.flows.labels import BENIGN, UNKNOWN
from detector.inference.scorer import Scorer
from detector.kafka.reader import Reader
from detector.models.fate import FATE, Fate, fate_of, record_fate
from detector.models.folder import ModelFolder
from detector.settings import Settings
from detector.state.files import write_whole
from detector.wire.labels import decode_labels
from detector.wire.scores import decode_scores
from driftgate.retraining import training_run
from driftgate.retraining.recent_flows import recents_of_files, recents_of_topics
from driftgate.triage.incident_flows import Topics, header_of
from producers.playlist import Playlist
from training.fitting.trainer import TrainingPlan
from training.retraining.candidate import Recent
from training.retraining.trial import Trial

log = logging.getLogger(__name__)

_PROGRESS = "retraining.json"
_LOCK = ".retraining.lock"
_NICENESS = 10  # workers on the same machine come first
_FIRST_ATTEMPT_S = 86_400  # with no model yet, a baseline waits for a whole day's habits
_LABELS_OF_A_VERDICT = 100  # at the most. It is one judgement, however many flows it covers
_PROBATION_S = 86_400
_PROBATION_WINDOWS = 200  # judged at a time
_EXPLODED_SHARE = 0.1  # of the windows, at the least
_EXPLODED_TIMES = 5  # what the gate measured
_SUSPECT_FLOWS = 20_000  # the latest, which both versions score again


@dataclass(frozen=True)
class RetrainingPlan:
    every_s: float
    after_labels: int
    last_s: float
    baseline: bool
    sieve: training_run.Sieve
    earlier_paths: Sequence[str]
    device: str
    workers: Settings = field(default_factory=Settings)
    """What the gate runs both versions under."""


class _Progress(msgspec.Struct):
    attempted_ms: int
    """When the last attempt that ran to its end began, or else the service."""
    news_since_ms: int = 0
    """Labels and changes from then on are new. Before the first attempt, all are."""
    ungated_after: int | None = None
    """During an attempt, the newest version before it. A later one that is held awaits the gate."""
    format_version: int = 1


class Retrainer:
    def __init__(self, folder: ModelFolder, topics: Topics, plan: RetrainingPlan) -> None:
        self._folder = folder
        self._topics = topics
        self._plan = plan
        self._labels = Counter[str | None]()
        """New since the last attempt, by the incident whose verdict gave them. Streamed ones have none."""
        self._changed_sensor = ""
        self._flags: dict[int, list[np.ndarray]] = {}
        """By version on probation: which of its latest windows were flagged."""
        self._recheck_at = 0.0

    def run(self) -> None:
        os.nice(_NICENESS)
        names = self._topics.names
        kinds = {names.shared("labels"): "labels", names.own("drift"): "drift", names.own("scores"): "scores"}
        with (
            self._alone(),
            Reader(self._topics.cluster, names, list(kinds), True, self._progress().news_since_ms) as reader,
        ):
            log.info("watching %s for reasons to retrain", ", ".join(kinds))
            while True:
                news_since_ms = self._progress().news_since_ms
                for message in reader.read(0.5):
                    if message.timestamp()[1] >= news_since_ms or kinds[message.topic() or ""] == "scores":
                        with suppress(MessageError, msgspec.DecodeError):
                            self._take(
                                kinds[message.topic() or ""], message.value() or b"", header_of(message, "incident")
                            )
                try:
                    self._check_probation()
                    if reader.has_caught_up and (cause := self._cause()):
                        self._attempt(cause)
                except (InputError, CheckpointError) as error:
                    log.warning("no new model this time: %s", error)

    def train_and_gate(self, cause: str) -> None:
        with self._alone():
            self._attempt(cause)

    def _take(self, kind: str, value: bytes, incident: str | None) -> None:
        if kind == "labels":
            self._labels[incident] += int((decode_labels(value, b"any").labels.codes != UNKNOWN).sum())
        elif kind == "drift":
            event = msgspec.json.decode(value, type=DriftEvent)
            self._changed_sensor = event.sensor if event.change == "accepted" else self._changed_sensor
        else:
            batch = decode_scores(value)
            self._flags.setdefault(batch.model_version, []).append(batch.of_windows("adapted") > 1)

    def _cause(self) -> str:
        progress = self._progress()
        every_s = self._plan.every_s if self._folder.candidates() else min(self._plan.every_s, _FIRST_ATTEMPT_S)
        if progress.ungated_after is not None:
            return "the last attempt was cut off"
        if self._changed_sensor:
            return f"sensor {self._changed_sensor} has accepted a change"
        labels = sum(
            min(count, _LABELS_OF_A_VERDICT) if incident else count for incident, count in self._labels.items()
        )
        if labels >= self._plan.after_labels:
            return f"{labels:,} new labels have come"
        return "it is time" if time.time() > progress.attempted_ms / 1000 + every_s else ""

    def _attempt(self, cause: str) -> None:
        log.info("retraining, since %s", cause)
        began_ms = int(1000 * time.time())
        progress = self._progress()
        newest = max(self._folder.versions(), default=0)
        is_trained = (
            progress.ungated_after is not None and newest > progress.ungated_after and self._awaits_gate(newest)
        )
        self._save(msgspec.structs.replace(progress, ungated_after=newest - is_trained))
        self._labels.clear()
        self._changed_sensor = ""
        try:
            recents = self._recents(self._plan.last_s)
            version = newest if is_trained else self._train(recents)
            fate = training_run.gate(self._folder, version, recents, self._plan.device, self._plan.workers)
        except (InputError, CheckpointError):
            self._save(_Progress(began_ms, began_ms))
            raise
        self._save(_Progress(began_ms, began_ms))
        log.info("version %d is %s: %s", version, fate.outcome, "; ".join(fate.reasons))

    def _train(self, recents: list[Recent]) -> int:
        """A classifier is fine-tuned, and a baseline made anew. With no model yet, the labels decide which."""
        folder = self._folder
        serving = folder.load() if folder.candidates() else None
        has_attacks = any((each.labelled.labels.codes > BENIGN).any() for each in recents)
        is_classifier = not serving.manifest.is_baseline if serving else has_attacks
        names = [self._topics.names.shared("flows")]
        if self._plan.baseline or not is_classifier:
            key = self._plan.workers.key or (serving.manifest.key if serving else None)
            return training_run.baseline_of_recents(recents, names, key, folder, hold=True, holds_out=True)
        earlier = recents_of_files(Playlist(self._plan.earlier_paths)) if self._plan.earlier_paths else []
        plan = TrainingPlan(device=self._plan.device, parent=folder.path_of(serving.version) if serving else None)
        return training_run.retrain_with_progress([*earlier, *recents], names, plan, folder, hold=True, holds_out=True)

    def _check_probation(self) -> None:
        """An attack raises the alert rate too, so a version is blamed only if its predecessor stays calm."""
        version = next(iter(self._folder.candidates()), 0)
        flags = np.concatenate([np.zeros(0, bool), *self._flags.get(version, [])])
        self._flags = {version: [flags]} if len(flags) < _PROBATION_WINDOWS else {}
        fate = fate_of(self._folder.path_of(version))
        if len(flags) < _PROBATION_WINDOWS or not (fate and fate.against) or time.monotonic() < self._recheck_at:
            return
        since_s = time.time() - self._folder.path_of(version).joinpath(FATE).stat().st_mtime
        limit = max(_EXPLODED_SHARE, _EXPLODED_TIMES * fate.figures.get("alarm_share", 0))
        if since_s > _PROBATION_S or flags.mean() <= limit:
            return
        began = time.monotonic()
        streams = [each.settled[-_SUSPECT_FLOWS:] for each in self._recents(since_s + 1)]
        if not (streams := [each for each in streams if len(each)]):
            return
        scorers = [Scorer(self._folder.load(each), self._plan.device) for each in (fate.against, version)]
        workers = self._plan.workers.with_key(scorers[0].checkpoint.manifest.key)
        before, after = (Trial.of(scorer, streams, workers).alarm_share("adapted") for scorer in scorers)
        self._recheck_at = time.monotonic() + 5 * (time.monotonic() - began)  # a long attack must not keep it busy
        if after > max(limit, _EXPLODED_TIMES * before):
            reason = f"it flagged {after:.0%} of the flows since its promotion, and version {fate.against} {before:.0%}"
            self._folder.promote(fate.against)
            verdict = Fate(
                outcome="rolled back", reasons=[reason, *fate.reasons], against=fate.against, figures=fate.figures
            )
            record_fate(self._folder.path_of(version), verdict)
            log.warning("rolled version %d back: %s", version, reason)

    def _recents(self, last_s: float) -> list[Recent]:
        return self._plan.sieve.sifted(recents_of_topics(self._topics, last_s, keeps_latest=True))

    def _awaits_gate(self, version: int) -> bool:
        fate = fate_of(self._folder.path_of(version))
        return bool(fate and fate.outcome == "held" and not fate.reasons)

    def _progress(self) -> _Progress:
        try:
            return msgspec.json.decode((self._folder.path / _PROGRESS).read_bytes(), type=_Progress)
        except (FileNotFoundError, msgspec.DecodeError):
            self._save(progress := _Progress(int(1000 * time.time())))
            return progress

    def _save(self, progress: _Progress) -> None:
        write_whole(self._folder.path / _PROGRESS, msgspec.json.encode(progress))

    @contextmanager
    def _alone(self) -> Iterator[None]:
        self._folder.path.mkdir(parents=True, exist_ok=True)
        with (self._folder.path / _LOCK).open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{self._folder.path}: another `driftgate retrain` is at work there") from None
            yield
