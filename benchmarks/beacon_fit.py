"""Fits the points of the beacon rule's measures of rhythm, and prints them for `rules/beacon.py`.

Generated beacons should be listed at 50 calls and queued at 150. The conversations of the benign logs under them, and
generated programs that call at random, should never be queued, and seldom be listed. No real attack plays a part.
"""

import argparse
import logging
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.optimize import minimize

from benchmarks.beacon_family import FITTING, SENSOR, Log, trials
from detector.analysers.behaviour.engine.conversation_rule import Scope
from detector.analysers.behaviour.engine.signals import Signals, by_scale
from detector.analysers.behaviour.rules.beacon import FITTED, Beacon
from detector.analysers.finding import LOW, MEDIUM, POINTS
from detector.flows.addresses import format_address
from detector.flows.batch import FlowBatch, Mark
from detector.pipeline.detector import Detector
from detector.settings import Settings

_COUNTS = [50] * 6 + [150] * 12 + [-150] * 2
_MARGIN = 0.2
_FALSE_IN_THE_QUEUE = 6  # missed beacons in a hundred, for each benign conversation
_FALSE_IN_THE_LIST = 0.25
_RANDOM_CALLER = 0.1  # of a real conversation's cost, since there are so many
_LEAST_STEP = 0.1  # so that a measure on which these few logs are silent still puts findings in order
_SHRINKING = 0.1
_AT_FEWEST_CALLS = -0.5


@dataclass
class Judged:
    """One row of the rule's table, at one round."""

    key: int
    host: str
    server: str
    calls: int
    steps: np.ndarray
    """How much of each step between two marks it takes."""
    other_points: float


def _steps(measures: list[np.ndarray]) -> np.ndarray:
    """Calls add points from their first mark on. Each other measure takes points away, from its better end on."""
    columns = []
    for number, (marks, measure) in enumerate(zip(FITTED.values(), measures, strict=True)):
        ends = (0, 1) if number == 0 else (-1, 0) if _is_better_high(marks) else (0, -1)
        columns += [by_scale(measure, dict(zip(step, ends, strict=True))) for step in pairwise(marks)]
    return np.stack(columns, axis=1)


def _is_better_high(marks: dict[float, float]) -> bool:
    """Those are shares. The others count up from 1 or more."""
    return max(marks) <= 1


def _judged_in(flows: FlowBatch, home: list[str]) -> list[Judged]:
    judged = []
    signals_of = Beacon.signals

    def recording(rule: Beacon, totals: np.ndarray) -> Signals:
        signals = signals_of(rule, totals)
        others = sum(points for words, points in signals.items() if words not in FITTED)
        for row, steps, points in zip(totals, _steps(rule.measures(totals)), np.asarray(others), strict=True):
            host, server = (format_address(bytes(row[name])) for name in ("src_ip", "dst_ip"))
            judged.append(Judged(int(row["key"]), host, server, int(row["calls"]), steps, points + _AT_FEWEST_CALLS))
        return signals

    with patch.object(Beacon, "signals", recording):
        Detector(None, Settings(behaviour=True, home=home)).process([flows, Mark(SENSOR, "end")])
    return judged


def _examples(samples: Path, rounds: int) -> tuple[list[tuple[Judged, int]], list[tuple[list[Judged], float]]]:
    """Beacons with the points that each should reach, and benign conversations with the cost of each."""
    beacons = []
    benign = []
    for log in (Log.read(samples, name) for name in FITTING):
        judged = _judged_in(log.flows, log.home)
        benign += [([each for each in judged if each.key == key], 1.0) for key in {each.key for each in judged}]
        for flows, implants in trials(log, 0, _COUNTS, rounds):
            judged = _judged_in(flows, log.home)
            for implant in implants:
                own = [each for each in judged if each.host == implant.hosts[0] and each.server in implant.servers]
                own = [each for each in own if each.calls <= implant.calls]  # not a group that also holds another's
                own = [each for each in own if each.key & 3 != Scope.ALIKE or each.calls > 0.8 * implant.calls]
                if own and implant.is_random:
                    benign.append((own, _RANDOM_CALLER))
                elif own:
                    whole = max(own, key=lambda each: (each.calls, each.steps.sum()))
                    beacons.append((whole, POINTS[MEDIUM if implant.calls >= 150 else LOW]))
    return beacons, benign


def _fitted(beacons: list[tuple[Judged, int]], benign: list[tuple[list[Judged], float]]) -> np.ndarray:
    def scorer(judged: list[Judged]) -> tuple[np.ndarray, np.ndarray]:
        return np.array([each.steps for each in judged]), np.array([each.other_points for each in judged])

    steps, others = scorer([each for each, _ in beacons])
    wanted = np.array([points for _, points in beacons])
    benign_steps, benign_others = scorer([each for rounds, _ in benign for each in rounds])
    firsts = np.cumsum([0, *(len(rounds) for rounds, _ in benign[:-1])])
    costs = np.array([cost for _, cost in benign])

    def excess(points: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, 8 * (points + _MARGIN)) / 8  # a hinge with a smooth corner

    def peaks(weights: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(benign_steps @ weights + benign_others, firsts)

    def loss(weights: np.ndarray) -> float:
        missed = 100 * excess(wanted - steps @ weights - others).mean()
        queued = _FALSE_IN_THE_QUEUE * excess(peaks(weights) - POINTS[MEDIUM])
        listed = _FALSE_IN_THE_LIST * excess(peaks(weights) - POINTS[LOW])
        return missed + costs @ (queued + listed) + _SHRINKING * weights @ weights

    weights = minimize(loss, np.ones(steps.shape[1]), bounds=[(_LEAST_STEP, None)] * steps.shape[1]).x
    is_reached = steps @ weights + others >= wanted
    for severity, words in ((LOW, "listed at 50 calls"), (MEDIUM, "queued at 150")):
        print(f"# {is_reached[wanted == POINTS[severity]].mean():.0%} of {(wanted == POINTS[severity]).sum()} {words}")
    real = peaks(weights)[costs == 1]
    listed, queued = ((real >= POINTS[severity]).sum() for severity in (LOW, MEDIUM))
    print(f"# Of {len(real)} benign rows, {listed} listed and {queued} queued")
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="The folder that holds networks/ and range/.")
    parser.add_argument("--rounds", type=int, default=5, help="Each lays 20 callers over each log.")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    weights = iter(_fitted(*_examples(arguments.samples, arguments.rounds)))
    for number, (words, marks) in enumerate(FITTED.items()):
        rises = np.cumsum([0, *(next(weights) for _ in pairwise(marks))])
        points = rises + _AT_FEWEST_CALLS if number == 0 else rises - rises[-1] if _is_better_high(marks) else -rises
        print(f'"{words}": {dict(zip(marks, (points.round(1) + 0).tolist(), strict=True))},')


if __name__ == "__main__":
    main()
