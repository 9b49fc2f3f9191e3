"""What the benchmarks share: models, a broker, filled topics, and worker processes that are watched from outside."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil

import driftgate
from benchmarks.release import ROOT, SECOND_RELEASE, unpack_release
from benchmarks.traffic import as_goflow2, as_zeek
from detector.flows.batch import FlowBatch
from detector.kafka.cluster import Cluster, Names
from detector.kafka.topics import DEFAULT_PARTITIONS, ensure_topics
from detector.kafka.writer import Writer
from detector.wire.flows import encode_arrow, encode_json
from driftgate.brokers.apache import free_port
from producers.generated import write_week

_PATIENCE_S = 900
_FORMS: dict[str, Callable[[FlowBatch], Iterable[bytes]]] = {
    "arrow": lambda batch: [encode_arrow(batch)],
    "json": encode_json,
    "zeek": as_zeek,
    "goflow2": as_goflow2,
}


def parser_for(about: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--data", type=Path, help="the CIC-IDS-2017 day files; without them, a generated week")
    parser.add_argument("--keep", type=Path, help="a folder that keeps trained models for the next run")
    parser.set_defaults(quick=False)
    return parser


@dataclass(frozen=True)
class Bench:
    data: Path
    folder: Path
    is_quick: bool = False

    def flows(self, count: int) -> int:
        """How many to time, where a full run takes `count`."""
        return count // 4 if self.is_quick else count

    def models(self, network: str = "h-net") -> Path:
        """Trained on Monday to Wednesday."""
        if not (path := self.folder / network).exists():
            driftgate.train(self.data, path, days="mon-wed", model=network)
        return path

    def release(self) -> Path:
        path = self.folder / "release"
        return path if path.exists() else unpack_release(path, SECOND_RELEASE)


@contextmanager
def bench_for(arguments: argparse.Namespace) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="driftgate-") as scratch:
        if not arguments.data:
            print("These flows are generated.")
            write_week(Path(scratch, "week"))
        folder = (arguments.keep or Path(scratch)).resolve()
        yield Bench(arguments.data or Path(scratch, "week"), folder, arguments.quick)


def fresh_names(cluster: Cluster, partitions: int = DEFAULT_PARTITIONS) -> Names:
    ensure_topics(cluster, names := Names(f"bench-{uuid.uuid4().hex[:8]}"), ["flows"], partitions)
    return names


def fill(
    cluster: Cluster, names: Names, streams: Sequence[Iterable[FlowBatch]], form: str = "arrow", every: int = 1
) -> None:
    """Each stream on a partition of its own: every one, or every second."""
    writer = Writer(cluster.producer())
    for batches in zip(*streams, strict=True):
        for partition, batch in enumerate(batches):
            for value in _FORMS[form](batch):
                writer.send(names.shared("flows"), batch.sensor, value, partition=every * partition)
            writer.poll()
    writer.flush()


class Watched:
    """A process that serves Prometheus metrics on the port that is put at the end of its arguments."""

    def __init__(self, arguments: Sequence[object], threads: int = 1, code: Path = ROOT) -> None:
        self._port, self._stack = free_port(), ExitStack()
        self._log = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = [sys.executable, "-m", *map(str, arguments), str(self._port)]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        self.process = psutil.Popen(command, stdout=self._log, stderr=subprocess.STDOUT, env=environment, cwd=code)
        self.peak_bytes = 0

    @classmethod
    def worker(
        cls, cluster: Cluster, names: Names, models: Path, *flags: object, threads: int = 1, code: Path = ROOT
    ) -> "Watched":
        place = "-b", cluster.bootstrap_servers, "--prefix", names.prefix
        return cls(("driftgate", "detect", "--models", models, *place, *flags, "--metrics-port"), threads, code)

    def said(self) -> str:
        return os.pread(self._log.fileno(), 1 << 20, 0).decode(errors="replace")

    def metric(self, name: str = "flows_consumed_total") -> float:
        if self.process.poll() is not None:
            raise RuntimeError(f"a process ended early:\n{self.said()}")
        self.peak_bytes = max(self.peak_bytes, self.process.memory_info().rss)
        with (
            suppress(OSError),
            build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self._port}/metrics", timeout=5) as page,
        ):
            found = re.search(rf"^driftgate_{name} (.*)$", page.read().decode(), re.MULTILINE)
            return float(found[1]) if found else 0
        return 0

    def reach(self, flows: float) -> tuple[float, float]:
        """Wait until it has consumed this many. Returns how many, and when."""
        deadline = time.monotonic() + _PATIENCE_S
        while (done := self.metric()) < flows:
            if time.monotonic() > deadline:
                raise RuntimeError(f"stuck at {done:,.0f} of {flows:,.0f} flows:\n{self.said()}")
            time.sleep(0.05)
        return done, time.monotonic()

    def rate(self, warm_flows: float, flows: float) -> float:
        (first, began), (last, ended) = self.reach(warm_flows), self.reach(flows)
        return (last - first) / (ended - began)

    def cpu_s(self) -> float:
        return cpu_s_of(self.process)

    def close(self) -> None:
        if self.process.poll() is None:
            self.process.kill()
            self.process.wait()
        self._stack.close()


def cpu_s_of(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def in_turn(contenders: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, float]:
    """Medians of rounds in which each runs once, so that a noisy spell hits all alike."""
    results: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(1, repeats + 1):
        for name, run in contenders.items():
            results[name].append(run())
            if name:
                tell(f"round {number} of {repeats}, {name}: {results[name][-1]:,.1f}")
    return {name: statistics.median(each) for name, each in results.items()}


def tell(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [columns, ["---"] * len(columns), *rows]
    print(f"\n{title}\n", *("| " + " | ".join(map(str, line)) + " |" for line in lines), sep="\n", flush=True)
