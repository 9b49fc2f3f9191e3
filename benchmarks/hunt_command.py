"""`hunt` as a user runs it, beside the last release: on a million generated flows, and on any log."""

import argparse
import gzip
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.release import ROOT, SECOND_RELEASE, unpack_release
from benchmarks.rig import print_table, tell
from benchmarks.traffic import START_US

_FLOWS = 1_000_000
_HOURS = 24
_HOSTS = 500
_SERVERS = 20_000


def write_day(folder: Path) -> Path:
    """Zeek's hourly files of an office, each in the order in which its connections ended."""
    draw = np.random.default_rng(0)
    hosts = np.array([f"10.1.{each // 250}.{each % 250 + 1}" for each in range(_HOSTS)])
    servers = np.array([f"100.{128 + each % 100}.{each // 100}.7" for each in range(_SERVERS)])
    count = _FLOWS // _HOURS + 1
    folder.mkdir()
    for hour in range(_HOURS):
        durations_s = draw.lognormal(0, 1.5, count).round(6)
        ends_s = START_US / 1e6 + 3600 * (hour + np.sort(draw.random(count)))
        is_lookup = draw.random(count) < 0.3
        packets = np.where(is_lookup, 1, draw.integers(5, 50, (2, count)))
        payload = packets * draw.integers(40, [[300], [1400]], (2, count))
        columns = {
            "ts": (ends_s - durations_s).round(6),
            "uid": [f"C{each:017x}" for each in draw.integers(1 << 62, size=count)],
            "id.orig_h": draw.choice(hosts, count),
            "id.orig_p": draw.integers(32_768, 61_000, count),
            "id.resp_h": np.where(is_lookup, "10.0.0.53", servers[draw.zipf(1.2, count) % _SERVERS]),
            "id.resp_p": np.where(is_lookup, 53, 443),
            "proto": np.where(is_lookup, "udp", "tcp"),
            "service": np.where(is_lookup, "dns", "ssl"),
            "duration": durations_s,
            "orig_bytes": payload[0],
            "resp_bytes": payload[1],
            "conn_state": ["SF"] * count,
            "missed_bytes": [0] * count,
            "history": np.where(is_lookup, "Dd", "ShADadFf"),
            "orig_pkts": packets[0],
            "orig_ip_bytes": payload[0] + 40 * packets[0],
            "resp_pkts": packets[1],
            "resp_ip_bytes": payload[1] + 40 * packets[1],
        }
        with gzip.open(folder / f"conn.{hour:02}.log.gz", "wb", compresslevel=6) as file:
            file.write("\t".join(["#separator \\x09\n#path\tconn\n#fields", *columns]).encode() + b"\n")
            options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)
    return folder


def _seconds(code: Path, log: Path) -> tuple[float, float]:
    """CPU and wall."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    began = time.monotonic()
    command = [sys.executable, "-m", "driftgate", "hunt", str(log.resolve()), "--json"]
    subprocess.run(command, cwd=code, check=True, capture_output=True)
    wall_s = time.monotonic() - began
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, wall_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, action="append", default=[], help="a further file or folder of flows")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory(prefix="driftgate-") as scratch:
        release = unpack_release(Path(scratch, "release"), SECOND_RELEASE)
        for log in write_day(Path(scratch, "a million generated flows")), *arguments.log:
            tell(log.name)
            rounds = [[_seconds(code, log) for code in (release, ROOT)] for _ in range(arguments.repeats)]
            (released_s, _), (cpu_s, wall_s) = np.median(rounds, axis=0)
            rows.append((log.name, f"{cpu_s:.1f}", f"{wall_s:.1f}", f"{released_s:.1f}", f"{cpu_s / released_s:.2f}"))
    print_table("hunt, with its start", ("", "CPU s", "wall s", "the last release's CPU s", "ratio"), rows)


if __name__ == "__main__":
    main()
