"""Chooses the peers' and the published policies' settings: six tries each, on the training days alone.

A peer is fitted to the benign flows of all training days but the last, and streams that one: on flows from the days
that it was fitted to, the tightest fit would win. A policy's network needs that day's floods to be trained at all, so
it streams a held-out quarter of the training days.
The code has the try with the fewest false alarms, among those within 0.005 of the best mean of F1 and flow recall.
KitNET alone is held to raw means.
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
from detector.flows.batch import DAY_US
from detector.flows.labels import BENIGN, LabelledFlows
from detector.inference.scorer import Scorer
from detector.networks import DEFAULT_NETWORK
from detector.settings import Settings
from producers.altering.drift import Drift
from producers.playlist import Playlist, Selection
from producers.reading.synthetic_clock import parse_days
from training.experiments.stream_figures import measure
from training.experiments.traffic import Days, Traffic, build_stream, joined
from training.fitting.baseline import BaselinePlan, train_baseline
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


def policy_trial(flows: LabelledFlows, network: str) -> Trial:
    days = Days.of([flows], [flows])
    plan = TrainingPlan(network, seed=SEED)
    checkpoint = train_on([days.training], len(days.training), [], plan, lambda share, news: None)
    days = replace(days, later=LabelledFlows.join([days.held_out] * _REPEATS))
    streams = [build_stream(days, Traffic(), drift, SEED, 1) for drift in (None, Drift("header-bytes"))]
    return Trial(Scorer(checkpoint), streams)


def peer_trial(flows: LabelledFlows) -> Trial:
    dates = flows.flows.headers["time_us"] // DAY_US
    is_last_day = dates == dates[-1]
    benign = flows[~is_last_day & (flows.labels.codes == BENIGN)]
    days = Days.of([benign], [flows[is_last_day]])
    streams = [build_stream(days, Traffic(kept), None, SEED, 0) for kept in (1, 0.1)]
    bare = train_baseline([benign], len(benign), "sensor", [], BaselinePlan(has_network=False))
    return Trial(Scorer(bare), streams)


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
    rows: list[list[str]] = []
    if names := [name for name in POLICY_GRIDS if name in chosen]:
        trial = policy_trial(flows, arguments.network)
        for name in names:  # without novelty, which would hide what a policy does
            settings = Settings(name, novelty=False, follow_changes=False)
            rows += _rows(name, type(policies()[name]), POLICY_GRIDS[name], trial, settings)
    if names := [name for name in PEER_GRIDS if name in chosen]:
        trial = peer_trial(flows)
        for name in names:
            rows += _rows(name, PEERS[name], PEER_GRIDS[name], trial, Settings(method=name))
    columns = "method", "settings", "window F1 / false alarms", "flow recall at 1%", "their mean", ""
    print_table(f"Held-out training flows, seed {SEED}", columns, rows)


if __name__ == "__main__":
    main()
