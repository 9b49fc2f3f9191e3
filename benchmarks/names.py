"""What names cost `hunt`: its time for each record, and its memory under a flood of them.

python -m benchmarks.names speed FOLDER...
python -m benchmarks.names flood FOLDER [--names 10000000]
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

import driftgate
from detector.flows.batch import SECOND_US
from detector.flows.labels import LabelledFlows
from producers.playlist import Playlist

_REPEATS = 3
_AT_ONCE = 100_000
_FLOODER = "10.66.66.66"
_HEADER = "#separator \\x09\n#fields\tts\tuid\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tquery\trcode\tanswers\n"


def speed(folder: Path) -> None:
    """The least CPU time of a few runs, from the files to the incidents."""
    playlist = Playlist([folder], names=True)
    flow_files = [file.path for file in playlist.files]
    seconds: dict[str, float] = {}
    for label, paths in (("flows", flow_files), ("all", [str(folder)])) * _REPEATS:
        began = time.process_time()
        driftgate.hunt(paths)
        seconds[label] = min(seconds.get(label, np.inf), time.process_time() - began)
    without_us = seconds["flows"] / playlist.rows * 1e6
    with_us = seconds["all"] / (playlist.rows + playlist.name_records) * 1e6
    print(
        f"{folder.name}: {playlist.rows:,} flows at {without_us:.1f} us; with {playlist.name_records:,} name records, "
        f"{with_us:.1f} us a record: {with_us / without_us:.2f} times"
    )


def _flood_lines(count: int, first_s: float, last_s: float) -> Iterator[str]:
    """All names differ, and each has an address of its own. Half lie under one domain, and half are domains."""
    for first in range(0, count, _AT_ONCE):
        lines = []
        for number in range(first, min(first + _AT_ONCE, count)):
            label = f"{number * 0x9E3779B97F4A7C15 % 2**64:016x}"
            name = f"{label}.flood.example" if number % 2 else f"{label}.com"
            address = f"100.{128 + (number >> 16) % 128}.{number >> 8 & 255}.{number & 255}"
            at_s = first_s + (last_s - first_s) * number / count
            lines.append(f"{at_s:.6f}\tF\t{_FLOODER}\t5000\t10.66.66.53\t53\t{name}\t0\t{address}\n")
        yield "".join(lines)


def flood(folder: Path, count: int) -> None:
    """A generated flood is spread over the whole time of the folder's flows."""

    def titles(*paths: Path | str) -> set[tuple[int, str]]:
        return {(each["severity"], each["title"]) for each in driftgate.hunt([*sorted(folder.iterdir()), *paths])}

    def peak_mb() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024

    expected = titles()
    print(f"without the flood: {len(expected)} incidents, at most {peak_mb()} MB")
    batches = (each for each in Playlist([folder]) if isinstance(each, LabelledFlows))
    times_s = np.concatenate([each.flows.headers["time_us"] for each in batches]) / SECOND_US
    with tempfile.NamedTemporaryFile(suffix=".log.zst") as file:
        with pa.CompressedOutputStream(file.name, "zstd") as stream:
            stream.write(_HEADER.encode())
            for lines in _flood_lines(count, times_s.min(), times_s.max()):
                stream.write(lines.encode())
        began = time.process_time()
        found = titles(file.name)
    print(f"with {count:,} names: {time.process_time() - began:.0f} CPU s, at most {peak_mb()} MB")
    print(f"{len(expected & found)} of the {len(expected)} incidents are unchanged")
    for sign, own in (("-", expected - found), ("+", found - expected)):
        for severity, title in sorted(own):
            print(sign, severity, title)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "flood"])
    parser.add_argument("folders", nargs="+", type=Path, help="Zeek's logs, with names")
    parser.add_argument("--names", type=int, default=10_000_000)
    arguments = parser.parse_args()
    for folder in arguments.folders:
        if arguments.what == "speed":
            speed(folder)
        else:
            flood(folder, arguments.names)


if __name__ == "__main__":
    main()
