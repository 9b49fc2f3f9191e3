"""Methods by changes by streams by seeds: who finds attacks, and who comes through a benign change in mid-stream?"""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from detector.analysers.window.methods.registry import method_named, methods
from detector.analysers.window.policies.registry import policies
from detector.errors import InputError
from detector.flows.labels import BENIGN, LabelledFlows
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.networks import DEFAULT_NETWORK, blueprint_named
from detector.settings import DEFAULT_METHOD, DEFAULT_POLICY, Settings
from producers.altering.drift import Drift
from producers.playlist import Playlist
from training.experiments.drift_summary import summarise
from training.experiments.retraining_loop import run_loop
from training.experiments.stream_figures import DEFAULT_FALSE_ALARM_RATE, measure
from training.experiments.study import Journal, Run, Study
from training.experiments.traffic import (
    DEFAULT_ATTACK_SHARE,
    Days,
    Traffic,
    build_stream,
    joined,
    known_families,
    onset_share,
    with_change,
)
from training.fitting.baseline import BaselinePlan, train_baseline
from training.fitting.loop import Progress
from training.fitting.trainer import TrainingPlan, train_on

UNALTERED = "unaltered"
DEFAULT = "default"
RETRAINED = "retrained"
NO_NETWORK = "no-network"
FOLLOWING = "+following"
LOOP = "retraining-loop"


@dataclass(frozen=True)
class Streams:
    earlier: Playlist
    later: Playlist
    """Both play as one sensor."""
    changes: Sequence[Drift]
    traffic: Sequence[Traffic] = (Traffic(),)
    """The changes are laid over the first. The others, and the known families, are measured unaltered."""
    count: int = 1
    """Of streams, for each seed."""
    network: str = DEFAULT_NETWORK
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
    """The share of benign flows at which flow recall is given."""

    def __post_init__(self) -> None:
        blueprint_named(self.network)
        if not 0 < self.false_alarm_rate < 1:
            raise InputError(
                f"--false-alarm-rate is a share between 0 and 1, such as 0.01, not {self.false_alarm_rate}"
            )


@dataclass(frozen=True)
class Row:
    settings: Settings
    checkpoint: Literal["network", "baseline", "retrained"] = "network"


def rows() -> dict[str, Row]:
    """A policy's own row follows no change, so that it shows what that policy does."""
    found = {
        DEFAULT: Row(Settings()),
        "following alone": Row(Settings("off", follow_changes=True)),
        "frozen": Row(Settings("off")),
        "static": Row(Settings("off", static=True)),
        NO_NETWORK: Row(Settings(), "baseline"),
        "no-novelty": Row(Settings(novelty=False)),
        "no-novelty-no-batchnorm": Row(Settings("off", novelty=False, follow_changes=True)),
    }

    def add(kind: str, name: str, settings: Settings) -> None:
        is_taken = name in (*found, RETRAINED, LOOP)  # a plug-in may be called anything
        found[f"{kind}:{name}" if is_taken else name] = Row(settings)

    for name in (name for name in policies() if name != "off"):
        add("policy", name, Settings(name, follow_changes=False))
        if name != DEFAULT_POLICY:  # with following, that is the default
            add("policy", name + FOLLOWING, Settings(name, follow_changes=True))
    for name in (name for name in methods() if name != DEFAULT_METHOD):
        add("method", name, Settings(method=name))
    return found | {RETRAINED: Row(Settings(), "retrained")}


def drift_study(streams: Streams, study: Study, progress: Progress) -> dict[str, Any]:
    chosen = _chosen(study.models)
    earlier = joined(streams.earlier)
    days = Days.of([earlier], streams.later)
    data = {"training": _described(streams.earlier, earlier), "streamed": _described(streams.later, days.later)}
    for drift in streams.changes:
        onset_share(days.later, drift)  # an onset that never comes is refused before anything is trained
    settings = {"network": streams.network, "false_alarm_rate": streams.false_alarm_rate}
    journal = Journal(study, data, progress, settings)
    bench = _Bench(days, study, streams.network, streams.false_alarm_rate, journal.keeping("models"))

    names = [name for name in chosen if name != LOOP]
    main, *others = _all_traffic(streams.traffic, days)
    changes = [None, *{drift.name: drift for drift in streams.changes}.values()]
    cases = [case for drift in changes for case in _cases(main, drift, names, streams.count, study.seeds)]
    sparse = [case for traffic in others for case in _cases(traffic, None, names, streams.count, study.seeds)]
    needed = {bench.training_of(case["seed"], case["model"], case["drift"]) for case in cases + sparse}
    journal.in_parallel([partial(bench.train, each) for each in sorted(needed, key=str)], "training")
    runs = journal.complete("drift", cases, bench.run)
    sparse_runs = journal.complete("drift", sparse, bench.run)
    seeds: list[Run] = [{"seed": seed} for seed in study.seeds if LOOP in chosen]
    loops = journal.complete("retraining", seeds, partial(run_loop, earlier, days.later, streams.network, study))
    return journal.conclude(
        "drift",
        settings=settings | {"streams": streams.count, "methods": {name: asdict(rows()[name]) for name in names}},
        summary=summarise(runs, DEFAULT),
        sparse_summary=summarise(sparse_runs, DEFAULT),
        runs=runs,
        sparse_runs=sparse_runs,
        with_labels=loops,
    )


def _chosen(names: Sequence[str]) -> list[str]:
    known = [*rows(), LOOP]
    chosen = list(dict.fromkeys(names or known))
    if unknown := [name for name in chosen if name not in known]:
        raise InputError(f"unknown method {unknown[0][:40]!r}; this experiment has {', '.join(known)}")
    for name in set(chosen) - {LOOP}:
        method_named(rows()[name].settings.method)  # a peer's library may be missing
    return [*chosen, DEFAULT] if set(chosen) <= {LOOP, RETRAINED} else chosen


def _all_traffic(asked: Sequence[Traffic], days: Days) -> list[Traffic]:
    shares = [each.attack_share for each in asked if each.attack_share] or [DEFAULT_ATTACK_SHARE]
    known = [Traffic(attack_share=share, known=True) for share in shares if known_families(days)]
    return list(dict.fromkeys([*asked, *known]))


def _cases(traffic: Traffic, drift: Drift | None, names: Sequence[str], count: int, seeds: Sequence[int]) -> list[Run]:
    return [
        {"seed": seed, "change": drift.name if drift else UNALTERED, "model": method, "drift": drift and asdict(drift)}
        | {"traffic": traffic.name, "stream": number, "attacks": asdict(traffic)}
        for seed in seeds
        for number in range(count)
        for method in names
        if drift or method != RETRAINED
    ]


@dataclass(frozen=True)
class _Training:
    seed: int
    is_baseline: bool
    drift: Drift | None


@dataclass(frozen=True)
class _Bench:
    """Trains each checkpoint once, and runs one case. A copy goes to each process."""

    days: Days
    study: Study
    network: str
    false_alarm_rate: float
    models: Path

    def training_of(self, seed: int, model: str, drift: dict[str, Any] | None) -> _Training:
        checkpoint = rows()[model].checkpoint
        if drift and checkpoint == "retrained":
            return _Training(seed, False, Drift(drift["name"], onset="0", seed=seed))
        return _Training(seed, checkpoint == "baseline", None)

    def train(self, training: _Training) -> None:
        folder = self._folder(training)
        if folder.versions():
            return
        flows = with_change(self.days.training, training.drift) if training.drift else self.days.training
        if training.is_baseline:
            checkpoint = train_baseline(
                [flows[flows.labels.codes == BENIGN]], len(flows), "sensor", [], BaselinePlan(has_network=False)
            )
        else:
            plan = TrainingPlan(self.network, seed=training.seed, epochs=self.study.epochs, device=self.study.device)
            checkpoint = train_on([flows], len(flows), [], plan, lambda share, news: None)
        folder.publish(checkpoint)

    def run(
        self, seed: int, model: str, drift: dict[str, Any] | None, stream: int, attacks: dict[str, Any], **_: Any
    ) -> Run:
        """The seed draws the weights, the streams and the change's own randomness."""
        began = time.process_time()
        flows = build_stream(self.days, Traffic(**attacks), Drift(**drift) if drift else None, seed, stream)
        # Loaded for each run, so that nothing a plug-in does to a checkpoint can reach another row.
        scorer = Scorer(self._folder(self.training_of(seed, model, drift)).load(), self.study.device)
        figures = measure(scorer, rows()[model].settings, flows, self.false_alarm_rate)
        return figures | {"cpu_s": time.process_time() - began}

    def _folder(self, training: _Training) -> ModelFolder:
        name = NO_NETWORK if training.is_baseline else self.network
        change = training.drift.name if training.drift else UNALTERED
        return ModelFolder(self.models / f"{name}-{change}-{training.seed}")


def _described(playlist: Playlist, flows: LabelledFlows) -> dict[str, Any]:
    attacks = sum(flows.labels.family_counts().values())
    if not attacks or not (flows.labels.codes == BENIGN).any():
        raise InputError(f"{playlist.files[0].path}: the experiment needs days with labelled attacks and benign flows")
    digest = hashlib.sha256(repr((flows.labels.families, flows.flows.own)).encode())
    for array in (flows.flows.values, flows.flows.headers, flows.labels.codes):
        digest.update(array.tobytes())
    files = [file.name for file in playlist.files]
    return {"files": files, "flows": len(flows), "attacks": attacks, "sha256": digest.hexdigest()}
