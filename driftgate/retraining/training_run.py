"""Training and gating as a user sees them."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from detector.analysers.window.sieve import WindowSieve
from detector.errors import InputError
from detector.flows.batch import FlowBatch, Mark
from detector.flows.labels import LabelledFlows
from detector.inference.scorer import Scorer
from detector.kinds import UNUSUAL
from detector.models.checkpoint import Checkpoint
from detector.models.fate import Fate, record_fate
from detector.models.folder import ModelFolder, checkpoint_at
from detector.models.sample import Sample
from detector.settings import Settings
from detector.suppression.rules import Rules
from detector.windows.table import Key
from driftgate.offline import tell_suppressed
from driftgate.views.tables import number
from driftgate.views.terminal import progress_bar, say
from producers.playlist import Playlist
from training.fitting.baseline import BaselinePlan, train_baseline
from training.fitting.loop import Progress
from training.fitting.trainer import TrainingPlan, train
from training.retraining.candidate import Recent, renew_baseline, retrain
from training.retraining.gate import judge

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sieve:
    """Leaves out what a worker with these options would not show its window detector."""

    suppress: Path | None = None
    home: Sequence[str] = ()

    def kept(self, played: Iterable[LabelledFlows | Mark]) -> Iterator[LabelledFlows]:
        rules = self._rules()
        suppressed = Counter[str]()
        for batch in (each for each in played if isinstance(each, LabelledFlows)):
            if len(batch := batch[self._is_kept(batch.flows, rules, suppressed)]):
                yield batch
        tell_suppressed(suppressed)

    def sifted(self, recents: Sequence[Recent]) -> list[Recent]:
        rules = self._rules()
        suppressed = Counter[str]()
        sifted = []
        for recent in recents:
            sifted.append(recent.only(self._is_kept(recent.labelled.flows, rules, suppressed)))
        tell_suppressed(suppressed)
        return sifted

    def _rules(self) -> Rules:
        return Rules.read(self.suppress) if self.suppress else Rules()

    def _is_kept(self, flows: FlowBatch, rules: Rules, suppressed: Counter[str]) -> np.ndarray:
        sieve = WindowSieve(Settings(home=self.home))
        return sieve.is_kept(flows, rules, suppressed, ["", UNUSUAL] if rules.each else [])


def train_with_progress(playlist: Playlist, plan: TrainingPlan, folder: ModelFolder, hold: bool = False) -> int:
    """Returns the version published."""
    checkpoint = _with_progress(folder, lambda progress: train(playlist, plan, progress))
    version = folder.publish(checkpoint, hold)
    validation = checkpoint.manifest.validation
    say(
        f"published {checkpoint.manifest.network} as version {version}. On held-out stretches of the same days: "
        f"F1 {number(validation.get('f1'))}, false alarms {number(validation.get('false_alarm_rate'), '.2%')}. "
        "Later days are harder; `driftgate evaluate` measures them."
    )
    return version


def retrain_with_progress(
    recents: Sequence[Recent], names: list[str], plan: TrainingPlan, folder: ModelFolder, hold: bool, holds_out: bool
) -> int:
    """It replays the sample of the version that it fine-tunes, or else of the one that serves."""
    source, version = checkpoint_at(Path(plan.parent)) if plan.parent else (folder, None)
    version = version or next(iter(source.candidates()), None)
    earlier = Sample.read(source.path_of(version)) if version else Sample.empty()
    if version and not len(earlier.trained):
        log.warning(
            "version %d kept no sample of its days, so it may forget their attacks; give them as PATHs", version
        )
    checkpoint = _with_progress(folder, lambda progress: retrain(recents, earlier, names, plan, holds_out, progress))
    published = folder.publish(checkpoint, hold)
    say(f"published {checkpoint.manifest.network} as version {published}. `driftgate models gate` measures it.")
    return published


def baseline_of_files(
    playlist: Playlist,
    key: Key | None,
    sieve: Sieve,
    folder: ModelFolder,
    hold: bool = False,
    plan: BaselinePlan | None = None,
) -> int:
    key = key or ("src" if all("src_ip" in file.header_fields for file in playlist.files) else "sensor")
    names = [file.name for file in playlist.files]
    work = partial(train_baseline, sieve.kept(playlist), playlist.rows, key, names, plan)
    return _published_baseline(_with_progress(folder, work), folder, hold)


def baseline_of_recents(
    recents: Sequence[Recent],
    names: list[str],
    key: Key | None,
    folder: ModelFolder,
    hold: bool,
    holds_out: bool,
    plan: BaselinePlan | None = None,
) -> int:
    key = key or ("src" if any((each.labelled.flows.headers["src_ip"] != b"").any() for each in recents) else "sensor")
    work = partial(renew_baseline, recents, key, names, holds_out, plan)
    return _published_baseline(_with_progress(folder, work), folder, hold)


def gate(
    folder: ModelFolder, version: int, recents: Sequence[Recent], device: str = "auto", workers: Settings | None = None
) -> Fate:
    """Judges a version against the one that serves, keeps the verdict with it, and acts on that."""
    challenger = Scorer(folder.load(version), device)
    serving = folder.first_sound(lambda each: Scorer(folder.load(each), device)) if folder.candidates() else None
    if serving and serving.checkpoint.version == version:
        raise InputError(f"version {version} serves already; publish a challenger with `train --hold`")
    fate = judge(challenger, serving, [each.settled for each in recents], Sample.read(folder.path_of(version)), workers)
    if fate.outcome == "promoted":
        folder.promote(version, fate)
    else:
        record_fate(folder.path_of(version), fate)
    return fate


def _with_progress(folder: ModelFolder, work: Callable[[Progress], Checkpoint]) -> Checkpoint:
    folder.path.mkdir(parents=True, exist_ok=True)  # fail now, not after an hour
    with progress_bar() as bar:
        task = bar.add_task("reading", total=1)
        checkpoint = work(lambda share, news: bar.update(task, completed=share, description=news))
        bar.update(task, completed=1)
    return checkpoint


def _published_baseline(checkpoint: Checkpoint, folder: ModelFolder, hold: bool) -> int:
    version = folder.publish(checkpoint, hold)
    made = checkpoint.manifest.training
    say(
        f"published a baseline as version {version}: {made['windows']:,} windows by {checkpoint.manifest.key} on "
        f"{len(checkpoint.manifest.baseline_scaler.features)} features, of which {made['set_aside']:,} were set "
        "aside as outliers. `driftgate evaluate` on later traffic says how many alerts a day it gives."
    )
    return version
