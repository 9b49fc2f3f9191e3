"""Chooses the peers' and the published policies' settings: six tries each, on the training days alone.

A model is trained on three quarters of those days, and the other quarter is streamed: for a policy unaltered and
altered, and for a peer, which never adapts, with all attacks and with a tenth of them.
The code has the try with the fewest false alarms, among those within 0.005 of the best mean of F1 and flow recall.
"""

import argparse
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.rig import print_table
from detector.analysers.window.methods.peers import PEERS
from detector.analysers.window.policies.registry import policies
from detector.analysers.window.policies.sar import Sar
from detector.flows.labels import LabelledFlows
from detector.inference.scorer import Scorer
from detector.networks import DEFAULT_NETWORK
from detector.settings import Settings
from producers.altering.drift import Drift
from producers.playlist import Playlist, Selection
from producers.reading.synthetic_clock import parse_days
from training.experiments.stream_figures import measure
from training.experiments.traffic import Days, Traffic, build_stream, joined
from training.fitting.trainer import TrainingPlan, train_on

SEED = 42
Grid = dict[str, Sequence[Any]]
# The first value of each setting is its authors' or its library's.
POLICY_GRIDS: dict[str, Grid] = {
    "tent": {"learning_rate": (1e-3, 1e-4, 3e-4, 3e-3, 1e-2, 3e-2)},
    "eata": {"learning_rate": (5e-3, 5e-2, 0.5), "redundant_similarity": (0.4, np.inf)},
    "sar": {"learning_rate": (2.5e-4, 1e-2, 0.25), "collapsed_entropy": (Sar.collapsed_entropy, 0)},
    "note": {"learning_rate": (1e-4, 1e-3), "statistics_rate": (0.01, 0.002, 0.05)},
    "rotta": {"learning_rate": (1e-3, 1e-2), "statistics_rate": (0.05, 0.01, 0.002)},
}
PEER_GRIDS: dict[str, Grid] = {
    "half-space-trees": {"reads_logarithms": (False, True), "depth": (15, 10, 6)},
    "kitnet": {"reads_logarithms": (False, True), "largest_autoencoder": (10, 5, 20)},
    "local-outlier-factor": {"reads_logarithms": (False, True), "neighbours": (20, 50, 150)},
}
_REPEATS = 4  # of the held-out quarter, so that a learning rate is tried over as many blocks as the test days have


@dataclass(frozen=True)
class Trial:
    scorer: Scorer
    streams: list[LabelledFlows]

    def figures(self, settings: Settings) -> np.ndarray:
        runs = [measure(self.scorer, settings, stream) for stream in self.streams]
        return np.mean([[run["f1"], run["false_alarm_rate"], run["flow_recall"]] for run in runs], axis=0)


def policy_streams(days: Days) -> list[LabelledFlows]:
    days = replace(days, later=LabelledFlows.join([days.held_out] * _REPEATS))
    return [build_stream(days, Traffic(), drift, SEED, 1) for drift in (None, Drift("header-bytes"))]


def peer_streams(days: Days) -> list[LabelledFlows]:
    return [build_stream(replace(days, later=days.held_out), Traffic(kept), None, SEED, 0) for kept in (1, 0.1)]


def _rows(name: str, kind: type, grid: Grid, trial: Trial, settings: Settings) -> Iterator[list[str]]:
    for values in product(*grid.values()):
        tried = dict(zip(grid, values, strict=True))
        is_ours = all(getattr(kind, setting) == value for setting, value in tried.items())
        with patch.multiple(kind, **tried):
            f1, false_alarms, flow_recall = trial.figures(settings)
        told = ", ".join(f"{setting} {value}" for setting, value in tried.items())
        figures = f"{f1:.3f} / {false_alarms:.1%}", f"{flow_recall:.3f}", f"{(f1 + flow_recall) / 2:.3f}"
        yield [name, told, *figures, "in use" if is_ours else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="a labelled data set, such as the sample cicids2017")
    parser.add_argument("--days", default="mon-wed", help="the training days; no other is read")
    parser.add_argument("--network", default=DEFAULT_NETWORK)
    parser.add_argument("--only", action="append", choices=[*POLICY_GRIDS, *PEER_GRIDS])
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    flows = joined(Playlist([arguments.path], Selection(parse_days(arguments.days), "stream")))
    chosen = arguments.only or [*POLICY_GRIDS, *PEER_GRIDS]
    days = Days.of([flows], [flows])
    plan = TrainingPlan(arguments.network, seed=SEED)
    scorer = Scorer(train_on([days.training], len(days.training), [], plan, lambda share, news: None))
    rows: list[list[str]] = []
    for name in chosen:
        if name in PEER_GRIDS:
            trial = Trial(scorer, peer_streams(days))
            rows += _rows(name, PEERS[name], PEER_GRIDS[name], trial, Settings(method=name))
        else:  # without novelty, which would hide what a policy does
            settings = Settings(name, novelty=False, follow_changes=False)
            trial = Trial(scorer, policy_streams(days))
            rows += _rows(name, type(policies()[name]), POLICY_GRIDS[name], trial, settings)
    columns = "method", "settings", "window F1 / false alarms", "flow recall at 1%", "their mean", ""
    print_table(f"Held-out training flows, seed {SEED}", columns, rows)


if __name__ == "__main__":
    main()
