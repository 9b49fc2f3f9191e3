"""What a model adds to the queue on benign logs, and whether it queues generated attacks for which there is no rule.

A baseline is trained on the beginning of each log. The rest is read as `hunt` reads it: without the model, with it,
and with it and one generated attack at a time.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.rig import print_table
from detector.analysers.finding import LOW
from detector.flows.addresses import format_address
from detector.flows.batch import HOUR_US, SECOND_US, FlowBatch, Mark, iso_time
from detector.flows.labels import LabelledFlows
from detector.incidents.register import Register
from detector.settings import Settings
from driftgate.offline import alerts_of, for_hunting, load_detector, ranked, register_of
from driftgate.views.incidents import LEVELS
from producers.playlist import Playlist
from producers.reading.flow_file import FlowFile
from producers.reading.mapping import ReadOptions
from producers.reading.tables import MemoryTable

_TRAINED_HOURS = {"desktop-42": 24, "desktop-43": 12, "hue": 15}
"""The last two hold only a day. The lamp bridge takes this long to give enough flows for a baseline."""
_SENSOR = "benign log"
_STRANGER = "203.0.113.50"
_HEADER_BYTES = 52  # of IP and TCP, in each packet


@dataclass(frozen=True)
class Attack:
    """Completed TCP connections between the log's busiest host and a stranger, by their typical values."""

    is_inbound: bool
    port: int
    flows: int
    seconds: float
    packets: tuple[int, int]
    """Forward and backward, as is the next."""
    payload_bytes: tuple[int, int]
    duration_s: float


_ATTACKS = {
    "guessing on port 7022, inbound": Attack(True, 7022, 300, 900, (14, 16), (1500, 2200), 3.0),
    "guessing on port 7022, outbound": Attack(False, 7022, 300, 900, (14, 16), (1500, 2200), 3.0),
    "burst of web requests, inbound": Attack(True, 80, 600, 120, (6, 5), (250, 700), 0.05),
    "burst of web requests, outbound": Attack(False, 80, 600, 120, (6, 5), (250, 700), 0.05),
}


def _laid_over(later: FlowBatch, attack: Attack, host: str) -> FlowBatch:
    """The attack is written as Zeek would log it, and begins in the middle of the log's flows."""
    draw = np.random.default_rng(0)
    count = attack.flows

    def varied(typical: float) -> np.ndarray:
        return typical * draw.lognormal(sigma=0.1, size=count)

    columns = {
        "ts": np.median(later.ends_us()) / SECOND_US + np.sort(draw.random(count)) * attack.seconds,
        "id.orig_h": [_STRANGER if attack.is_inbound else host] * count,
        "id.orig_p": draw.integers(32_768, 61_000, count),
        "id.resp_h": [host if attack.is_inbound else _STRANGER] * count,
        "id.resp_p": [attack.port] * count,
        "proto": ["tcp"] * count,
        "duration": varied(attack.duration_s),
        "conn_state": ["SF"] * count,
        "history": ["ShADadFf"] * count,
        "missed_bytes": [0] * count,
    }
    for side, packets, payload in zip(("orig", "resp"), attack.packets, attack.payload_bytes, strict=True):
        columns[f"{side}_pkts"] = varied(packets).round()
        columns[f"{side}_bytes"] = varied(payload).round()
        columns[f"{side}_ip_bytes"] = columns[f"{side}_bytes"] + _HEADER_BYTES * columns[f"{side}_pkts"]
    table = FlowFile(MemoryTable(pa.table(columns), "generated"), ReadOptions())
    generated = replace(FlowBatch.join([each.flows for each in table.batches()]), sensor=later.sensor)
    order = np.argsort(np.append(np.maximum.accumulate(later.ends_us()), generated.ends_us()), kind="stable")
    return FlowBatch.join([later, generated])[order]


def _hunted(flows: FlowBatch, models: Path | None, home: list[str]) -> Register:
    detector = load_detector(models, for_hunting(Settings(home=home)), "cpu")
    return register_of(alerts_of(detector, [flows, Mark(flows.sensor, "end")]))


def _counts(register: Register) -> tuple[int, int]:
    """Of the incidents in the queue, and of the low ones."""
    severities = [each.severity for each in ranked(register)]
    return len(severities) - severities.count(LOW), severities.count(LOW)


def _fate_of_attack(register: Register) -> str:
    """By the most serious run whose typical flow is the stranger's."""
    own = [run for run in register.grouping.runs.values() if _STRANGER in (run.latest.src_ip, run.latest.dest_ip)]
    if not own:
        return "missed"
    run = min(own, key=lambda run: (run.severity, run.is_weak, -run.details.flows.count))
    level = "weak" if run.is_weak else LEVELS[run.severity]
    found_as = run.details.kind if run.is_named else f"{run.details.windows} windows, peak {run.details.peak:.1f}"
    return f"{'queued' if run.severity < LOW else level} ({found_as})"


def _train(logs: list[Path], until_us: int, home: list[str], network: str | None, models: Path) -> Path:
    command = [sys.executable, "-m", "driftgate", "train", "--baseline", *map(str, logs), f"--models={models}"]
    command += [f"--sensor={_SENSOR}", f"--part=..{iso_time(until_us)}", *(f"--home={each}" for each in home)]
    subprocess.run([*command, *([f"--model={network}"] if network else [])], check=True, stdout=subprocess.DEVNULL)
    return models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", type=Path, help="the samples' `networks` folder")
    parser.add_argument("--logs", nargs="+", choices=list(_TRAINED_HOURS), default=list(_TRAINED_HOURS))
    chosen = parser.add_mutually_exclusive_group()
    chosen.add_argument("--network", help="given to `train --baseline` as its --model")
    chosen.add_argument("--model", type=Path, help="a model folder to use as it is, in place of a baseline")
    arguments = parser.parse_args()
    truth = json.loads((arguments.networks / "truth.json").read_text())
    quiet = []
    attacked = []
    for name in arguments.logs:
        logs = sorted((arguments.networks / name).glob("*conn.log*"))
        home = truth[name].get("home", ["private"])
        batches = [replace(each.flows, sensor=_SENSOR) for each in Playlist(logs) if isinstance(each, LabelledFlows)]
        flows = FlowBatch.join(batches)
        until_us = int(flows.ends_us().min()) + _TRAINED_HOURS[name] * HOUR_US
        later = flows[flows.headers["time_us"] >= until_us]
        host = format_address(Counter(later.headers["src_ip"].tolist()).most_common(1)[0][0])
        with tempfile.TemporaryDirectory(prefix="driftgate-") as scratch:
            models = arguments.model or _train(logs, until_us, home, arguments.network, Path(scratch))
            register = _hunted(later, models, home)
            before, after = ("{} / {}".format(*_counts(each)) for each in (_hunted(later, None, home), register))
            hours = f"{(later.ends_us().max() - until_us) / HOUR_US:.0f}"
            quiet.append((name, f"{len(later):,}, {hours}", before, after, len(register.grouping.weak_runs)))
            for title, attack in _ATTACKS.items():
                mixed = _laid_over(later, attack, host)
                attacked.append(
                    (name, title, *(_fate_of_attack(_hunted(mixed, each, home)) for each in (None, models)))
                )
    columns = ("log", "later flows, hours", "queued / low, rules alone", "with the model", "weak findings outside")
    print_table("Benign logs", columns, quiet)
    print_table("Generated attacks, laid over them", ("log", "attack", "rules alone", "with the model"), attacked)


if __name__ == "__main__":
    main()
