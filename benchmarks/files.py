"""Large files, made by repeating a CICFlowMeter sample: reading beside pandas, and the memory of replay and train."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.rig import in_turn, parser_for, print_table
from driftgate.brokers.apache import apache_broker
from producers.playlist import Playlist
from producers.reading.sources import sources_in

_ROWS = 3_000_000


def _tiled(data: Path, path: Path, rows: int, is_shuffled_clock: bool = False) -> Path:
    lines: list[bytes] = []
    for source in sources_in(data):
        with source.open() as stream:
            header, *own = stream.read().splitlines(keepends=True)
        lines += own
    seconds = 1_700_000_000 + np.random.default_rng(0).integers(86_400, size=rows)
    with path.open("wb") as file:
        file.write(b"Timestamp," * is_shuffled_clock + header)
        for row in range(rows):
            file.write((b"%d," % seconds[row] if is_shuffled_clock else b"") + lines[row % len(lines)])
    return path


def _seconds(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


def _read(path: Path) -> None:
    for _ in Playlist([path]):
        pass


def _peak_gb(*arguments: object) -> float:
    process, peak = (
        psutil.Popen([sys.executable, "-m", "driftgate", *map(str, arguments)], stdout=subprocess.DEVNULL),
        0,
    )
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"driftgate {arguments[0]} failed")
    return peak / 1e9


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if not arguments.data:
        parser.error("this benchmark needs --data")
    with tempfile.TemporaryDirectory(prefix="driftgate-") as scratch:
        small, large, unsorted = (
            _tiled(arguments.data, Path(scratch, f"{number}.csv"), rows, number == 2)
            for number, rows in enumerate((_ROWS // 10, _ROWS, _ROWS))
        )
        readers = {
            "pandas.read_csv alone": partial(pd.read_csv, large, encoding_errors="replace"),
            "driftgate, with mapping": partial(_read, large),
            "driftgate, also sorting by time": partial(_read, unsorted),
        }
        times = in_turn({name: partial(_seconds, read) for name, read in readers.items()}, arguments.repeats)
        rows = [(name, f"{each:.1f}", f"{each / times['pandas.read_csv alone']:.2f}") for name, each in times.items()]
        print_table(f"Reading {_ROWS:,} rows", ("", "seconds", "ratio"), rows)
        with apache_broker() as kafka:
            peaks = {
                f"replay, {name}": _peak_gb("replay", path, "--speed", "max", "-b", kafka.address)
                for name, path in (("a tenth of the rows", small), ("all", large), ("all, sorting", unsorted))
            }
        peaks["train, all"] = _peak_gb("train", large, "--models", Path(scratch, "models"), "--epochs", 1)
        print_table("Peak memory", ("", "GB"), [(name, f"{each:.2f}") for name, each in peaks.items()])


if __name__ == "__main__":
    main()
