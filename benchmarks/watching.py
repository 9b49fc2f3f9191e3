"""The monitor and the incidents app: through 30 days of event time, and the page with 10,000 incidents."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import psutil
from playwright.sync_api import Page, sync_playwright

from benchmarks.rig import Bench, Watched, bench_for, fill, fresh_names, in_turn, parser_for, print_table, tell
from benchmarks.traffic import START_US, later_days, repeated
from detector.flows.addresses import addresses_of
from detector.flows.batch import DAY_US, TCP, FlowBatch, Mark
from detector.flows.outcomes import Outcome
from detector.kafka.cluster import Cluster, Names
from detector.kafka.topics import ensure_topics
from detector.kafka.writer import Writer
from detector.pipeline.detector import Detector
from detector.settings import Settings
from driftgate.brokers.apache import apache_broker, free_port

_BATCHES_A_DAY = 80
_INCIDENTS = 10_000
_IDLE_SHARE = 0.25  # of a core
_FILTERS = ("", "host=10.1.3.0/24", "kind=upload", "severity=2", "since=2023-11-16", "unmarked=1", "page=300")


@contextmanager
def _running(command: str, cluster: Cluster, names: Names, state: Path, port: int = 0) -> Iterator[psutil.Popen]:
    flags = ["-b", cluster.bootstrap_servers, "--prefix", names.prefix, "--state-dir", str(state), "--json"]
    flags += ["--port", str(port)] if command == "monitor" else []
    process = psutil.Popen([sys.executable, "-m", "driftgate", command, *flags], stdout=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def _cpu_seconds_until_idle(process: psutil.Popen) -> float:
    while process.cpu_percent(3) > 100 * _IDLE_SHARE:
        pass
    return sum(process.cpu_times()[:2])


def _disk_bytes(process: psutil.Popen, state: Path) -> int:
    """Its saved state, and the temporary files that it holds open, which have no name any more."""
    nameless = [each for each in Path(f"/proc/{process.pid}/fd").iterdir() if "(deleted)" in str(each.readlink())]
    return sum(each.stat().st_size for each in (*nameless, *state.rglob("*")))


def soak(cluster: Cluster, bench: Bench, scratch: Path) -> None:
    """One of each runs throughout. Another is started at each stage, to catch up, stop and be restarted."""
    names = fresh_names(cluster)
    flows_a_day = 1024 * _BATCHES_A_DAY
    stream = repeated(later_days(bench.data).flows, "s0", 30 * flows_a_day, hosts=200, step_us=DAY_US // flows_a_day)
    rows = []
    with ExitStack() as stack:
        worker = stack.enter_context(closing(Watched.worker(cluster, names, bench.models(), "--key", "src")))
        lasting = {
            command: stack.enter_context(_running(command, cluster, names, scratch / f"lasting-{command}"))
            for command in ("monitor", "incidents")
        }
        for day in (10, 20, 30):
            days = list(islice(stream, 10 * _BATCHES_A_DAY))
            worker.process.suspend()  # so that it meets each stage as a backlog. Smaller batches' scores take more room
            fill(cluster, names, [days])
            worker.process.resume()
            worker.reach(day * flows_a_day)
            tell(
                f"day {day}: {worker.metric('windows_total'):,.0f} windows, {worker.metric('alerts_total'):,.0f} alerts"
            )
            for command, process in lasting.items():
                _cpu_seconds_until_idle(process)
                for _ in range(2):
                    with _running(command, cluster, names, scratch / command) as restarted:
                        restart_s = _cpu_seconds_until_idle(restarted)
                sizes = process.memory_info().rss, _disk_bytes(process, scratch / command)
                rows.append((command, day, *(f"{each / 1e6:,.1f}" for each in sizes), f"{restart_s:.1f}"))
    print_table("Without labels", ("", "day", "memory, MB", "disk, MB", "restart, CPU seconds"), sorted(rows))


def _uploads() -> FlowBatch:
    """A large one from each of many hosts, over five days."""
    flows = FlowBatch.blank("generated", _INCIDENTS)
    headers = flows.headers
    headers["row"] = np.arange(_INCIDENTS)
    headers["time_us"] = START_US + headers["row"] * (5 * DAY_US // _INCIDENTS)
    headers["src_ip"] = addresses_of(f"10.1.{each // 250}.{each % 250 + 1}" for each in range(_INCIDENTS))
    headers["dst_ip"] = addresses_of(f"198.18.{each // 250}.{each % 250 + 1}" for each in range(_INCIDENTS))
    headers["dst_port"] = 443
    headers["protocol"] = TCP
    headers["outcome"] = Outcome.COMPLETED
    for name, value in (("flow_duration", 1e7), ("byte_count_fwd", 2e9), ("byte_count_bwd", 1e3)):
        flows.column(name)[:] = value
    return flows


def _load_seconds(tab: Page, address: str) -> float:
    began = time.perf_counter()
    tab.goto(address, wait_until="commit")
    tab.locator(".incident").first.wait_for()
    return time.perf_counter() - began


def page(cluster: Cluster, scratch: Path) -> None:
    names = fresh_names(cluster)
    ensure_topics(cluster, names, ["alerts"])
    writer = Writer(cluster.producer())
    for alert in Detector(None, Settings(behaviour=True)).process([_uploads(), Mark("generated", "end", 0)]).alerts:
        writer.send(names.own("alerts"), "generated", msgspec.json.encode(alert))
    writer.flush()
    port = free_port()
    with _running("monitor", cluster, names, scratch / "page", port) as monitor, sync_playwright() as playwright:
        _cpu_seconds_until_idle(monitor)
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        loads = {f"/?{each}": partial(_load_seconds, tab, f"http://127.0.0.1:{port}/?{each}") for each in _FILTERS}
        seconds = in_turn(loads, 3)
        title = f"From asking for the page to its first incident. It says: {tab.inner_text('#incident-count')}"
    print_table(title, ("", "seconds"), [(name, f"{each:.2f}") for name, each in seconds.items()])


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", choices=["soak", "page"])
    arguments = parser.parse_args()
    with bench_for(arguments) as bench, apache_broker() as kafka, tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "soak":
            page(Cluster(kafka.address), Path(scratch))
        if arguments.only != "page":
            soak(Cluster(kafka.address), bench, Path(scratch))


if __name__ == "__main__":
    main()
