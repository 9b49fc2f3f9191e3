"""A map of which generated beacons are found: by their period, their number of calls, and how they behave.

They are laid over benign logs that the fitting never saw, with seeds that it never used. Only flows are given, so no
name speaks for or against a peer.
"""

import argparse
import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.beacon_family import FITTING, HELD_OUT, PERIODS_S, SENSOR, Implant, Log, trials
from benchmarks.rig import print_table
from detector.analysers.behaviour.wording import span
from detector.analysers.finding import LOW, MEDIUM
from detector.flows.batch import Mark
from detector.pipeline.detector import Detector
from detector.settings import Settings

_CALLS = (25, 50, 100, 150, 400)
_IN_A_ROUND = [25, 50, 50, 50, 100, 100, 150, 150, 150, 150, 400]
_BANDS_S = (PERIODS_S[0], 20, 180, 1800, PERIODS_S[1])
_SORTS: dict[str, Callable[[Implant], bool]] = {
    "no jitter": lambda each: each.jitter == 0,
    "jitter up to 50%": lambda each: 0 < each.jitter <= 0.5,
    "jitter of 50 to 90%": lambda each: each.jitter > 0.5,
    "office hours only": lambda each: each.keeps_office_hours,
    "a dead server": lambda each: each.is_dead and each.port != 53,
    "2 to 8 servers in one /24": lambda each: len(each.servers) > 1 and _networks(each) == 1,
    "2 to 8 unrelated servers": lambda each: _networks(each) > 1,
    "2 or 3 infected hosts": lambda each: len(each.hosts) > 1,
    "on port 53": lambda each: each.port == 53,
}


@dataclass(frozen=True)
class Outcome:
    implant: Implant
    severity: int
    """Of its own most severe finding, whatever else its host did. Beyond `LOW` for none."""


def _networks(implant: Implant) -> int:
    return len({server.rpartition(".")[0] for server in implant.servers})


def outcomes_on(log: Log, seed: int, rounds: int, counts: list[int] = _IN_A_ROUND) -> list[Outcome]:
    outcomes = []
    for flows, implants in trials(log, seed, counts, rounds):
        alerts = Detector(None, Settings(behaviour=True, home=log.home)).process([flows, Mark(SENSOR, "end")]).alerts
        for implant in implants:
            own = (each for each in alerts if each.src_ip == implant.hosts[0] and each.dest_ip in implant.servers)
            severities = (each.alert.severity for each in own if each.driftgate.kind == "beacon")
            outcomes.append(Outcome(implant, min(severities, default=LOW + 1)))
    return outcomes


def _cell(outcomes: list[Outcome], calls: int) -> str:
    severities = np.array([each.severity for each in outcomes if each.implant.calls == calls])
    if not len(severities):
        return ""
    return f"{(severities <= LOW).mean():.0%} / {(severities <= MEDIUM).mean():.0%} ({len(severities)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="The folder that holds networks/ and range/.")
    parser.add_argument("--rounds", type=int, default=25, help=f"Each lays {len(_IN_A_ROUND)} beacons over each log.")
    parser.add_argument("--seed", type=int, default=2, help="The fitting used 0.")
    parser.add_argument("--fitting-logs", action="store_true", help="Use the logs of the fitting instead.")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    logs = [Log.read(arguments.samples, name) for name in (FITTING if arguments.fitting_logs else HELD_OUT)]
    outcomes = [each for log in logs for each in outcomes_on(log, arguments.seed, arguments.rounds)]
    sorts = {"all": outcomes}
    for shortest, longest in pairwise(_BANDS_S):
        band = [each for each in outcomes if shortest <= each.implant.period_s < longest]
        sorts[f"every {span(shortest)} to {span(longest)}"] = band
    sorts |= {name: [each for each in outcomes if holds(each.implant)] for name, holds in _SORTS.items()}
    rows = [(name, *(_cell(own, calls) for calls in _CALLS)) for name, own in sorts.items()]
    title = f"Generated beacons over {', '.join(log.name for log in logs)}: listed / queued (how many)"
    print_table(title, ("", *(f"{calls} calls" for calls in _CALLS)), rows)


if __name__ == "__main__":
    main()
