"""Ten million flows through one worker: its memory along the way, and what a restore takes early and late."""

import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from benchmarks.rig import Watched, bench_for, fill, fresh_names, parser_for, print_table
from benchmarks.traffic import later_days, repeated
from detector.flows.batch import FlowBatch
from detector.kafka.cluster import Cluster, Names
from driftgate.brokers.apache import apache_broker

_SENSORS, _BATCHES_A_STAGE, _STAGES = 4, 245, 10


def _restore_seconds(cluster: Cluster, names: Names, models: Path, worker: Watched) -> float:
    """A second worker joins and takes half the partitions. Then it leaves again."""
    with closing(Watched.worker(cluster, names, models, "--key", "src")) as second:
        while not second.metric("partitions"):
            time.sleep(0.1)
        seconds = second.metric("restore_seconds")
        second.process.terminate()
        second.process.wait()
    while worker.metric("partitions") < 2 * _SENSORS:
        time.sleep(0.1)
    return seconds


def _renamed(sample: FlowBatch, first: int, count: int) -> Iterable[FlowBatch]:
    return (replace(sample[:2], sensor=f"sensor-{number}") for number in range(first, first + count))


def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    with bench_for(arguments) as bench, apache_broker() as kafka:
        cluster, sample, rows, flows = Cluster(kafka.address), later_days(bench.data).flows, [], 0
        names, stage_flows = fresh_names(cluster), 1024 * _BATCHES_A_STAGE
        streams = [repeated(sample, f"s{each}", _STAGES * stage_flows, hosts=500) for each in range(_SENSORS)]
        with closing(Watched.worker(cluster, names, bench.models(), "--key", "src")) as worker:
            for stage in range(1, _STAGES + 1):
                fill(cluster, names, [islice(stream, _BATCHES_A_STAGE) for stream in streams], every=2)
                worker.peak_bytes = 0
                worker.reach(flows := flows + _SENSORS * stage_flows)
                memory, is_timed = f"{worker.peak_bytes / 1e9:.2f}", stage in (2, _STAGES)
                restore = f"{_restore_seconds(cluster, names, bench.models(), worker):.2f}" if is_timed else ""
                rows.append((f"{flows:,} flows", memory, restore))
            for stage in range(3):
                fill(cluster, names, [_renamed(sample, 5000 * stage, 5000)])
                worker.peak_bytes = 0
                worker.reach(flows := flows + 2 * 5000)
                rows.append((f"and {5000 * (stage + 1):,} more sensor names", f"{worker.peak_bytes / 1e9:.2f}", ""))
    print_table("h-net by source, 4 sensors of 500 hosts", ("after", "peak memory, GB", "restore, s"), rows)


if __name__ == "__main__":
    main()
