"""Kills, pauses, adds and removes workers and restarts the broker, then compares the alerts with an undisturbed run."""

import random
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil

from benchmarks.rig import Watched, bench_for, fresh_names, parser_for, print_table
from benchmarks.traffic import later_days, repeated
from detector.flows.batch import FlowBatch, Mark
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.kafka.writer import Writer
from detector.settings import Settings
from detector.wire.flows import encode_arrow, encode_mark
from detector.wire.scores import decode_scores
from driftgate.brokers.apache import ApacheKafka, apache_broker
from driftgate.offline import load_detector

BROKER_SETTINGS = {"group.min.session.timeout.ms": "1000"}
_SESSION_S = 3
_SENSORS = 8
_PATIENCE_S = 180


@dataclass(frozen=True)
class Chaos:
    flows: int = 640_000
    workers: int = 3
    kills: int = 20
    seed: int = 0


@dataclass(frozen=True)
class Outcome:
    expected: int
    lost: int
    surplus: int
    """Alerts that came twice, or that the undisturbed run lacks."""
    sensors_out_of_order: int
    flows_scored: int


class _Fleet:
    def __init__(self, kafka: ApacheKafka, names: Names, models: Path, draw: random.Random) -> None:
        self._kafka, self._names, self._models, self._draw = kafka, names, models, draw
        self.workers: list[Watched] = []

    def scale_out(self) -> None:
        session = "-X", f"session.timeout.ms={1000 * _SESSION_S}", "--key", "src"
        self.workers.append(Watched.worker(Cluster(self._kafka.address), self._names, self._models, *session))

    def scale_in(self) -> None:
        worker = self._busy()
        worker.process.terminate()
        with suppress(psutil.TimeoutExpired):
            worker.process.wait(60)
        if worker.process.poll() != 0:
            raise RuntimeError(f"a worker did not stop cleanly:\n{worker.said()}")
        self._drop(worker)

    def kill(self) -> None:
        self._drop(self._busy())
        self.scale_out()

    def pause(self) -> None:
        worker = self._busy()
        worker.process.send_signal(signal.SIGSTOP)
        time.sleep(_SESSION_S + 3)
        worker.process.send_signal(signal.SIGCONT)

    def restart_broker(self) -> None:
        for worker in self.workers:  # one that finds no broker at its start gives up, as it should
            worker.reach(1)
        self._busy()
        self._kafka.stop()
        self._kafka.start()

    def _drop(self, worker: Watched) -> None:
        self.workers.remove(worker)
        worker.close()

    def _busy(self) -> Watched:
        """One that has just committed flows, at a random moment of its next batch."""
        before, deadline = {each: each.metric() for each in self.workers}, time.monotonic() + _PATIENCE_S
        while not (busy := [each for each, flows in before.items() if each.metric() > flows]):
            if time.monotonic() > deadline:
                raise RuntimeError("no worker makes progress:\n" + "\n".join(each.said() for each in self.workers))
            time.sleep(0.05)
        time.sleep(self._draw.random() * 0.2)
        return self._draw.choice(busy)


def run_chaos(kafka: ApacheKafka, models: Path, sample: FlowBatch, chaos: Chaos) -> Outcome:
    cluster, draw = Cluster(kafka.address), random.Random(chaos.seed)
    names, sensors = fresh_names(cluster), [f"s{number}" for number in range(_SENSORS)]
    streams = [FlowBatch.join(list(repeated(sample, each, chaos.flows // _SENSORS, hosts=3))) for each in sensors]
    fleet, ending = _Fleet(kafka, names, models, draw), threading.Event()
    events = [fleet.kill] * chaos.kills + [fleet.pause, fleet.scale_out, fleet.scale_in, fleet.restart_broker]
    draw.shuffle(events)
    shares = [0.0]
    try:
        with ThreadPoolExecutor(1) as threads:
            feeding = threads.submit(_feed, cluster, names, streams, shares, ending)
            try:
                for _ in range(chaos.workers):
                    fleet.scale_out()
                for number, event in enumerate(events, 1):
                    shares.append(number / (len(events) + 1))
                    event()
            finally:
                ending.set()
            feeding.result()
        scored = _wait_for_scores(cluster, names, chaos.flows, fleet)
    finally:
        for worker in fleet.workers:
            worker.close()
    return _compare(cluster, names, models, streams, scored)


def _feed(
    cluster: Cluster, names: Names, streams: list[FlowBatch], shares: list[float], ending: threading.Event
) -> None:
    """Always a little, so that workers are busy, and most of the way to the latest share of the stream."""
    writer, sent, length = Writer(cluster.producer()), 0, len(streams[0])
    while sent < length:
        step = 1024 if ending.wait(0.05) else min(max(int(shares[-1] * length - sent) // 20, 1), 1024)
        for partition, stream in enumerate(streams):
            writer.send(
                names.shared("flows"), stream.sensor, encode_arrow(stream[sent : sent + step]), partition=partition
            )
        writer.poll()
        sent += step
    for partition, stream in enumerate(streams):
        writer.send(names.shared("flows"), stream.sensor, encode_mark(Mark(stream.sensor, "end")), partition=partition)
    writer.flush()


def _wait_for_scores(cluster: Cluster, names: Names, flows: int, fleet: _Fleet) -> int:
    scored, deadline = 0, time.monotonic() + _PATIENCE_S
    with Reader(cluster, names, [names.own("scores")], from_start=True) as reader:
        while time.monotonic() < deadline:
            batches = [decode_scores(message.value() or b"") for message in reader.read(2)]
            scored += sum(int(batch.spans["fresh"].sum()) for batch in batches)
            if not batches and scored >= flows and reader.is_at_end():
                break
            for worker in fleet.workers:
                worker.metric()  # raises if it has died
    return scored


def _compare(cluster: Cluster, names: Names, models: Path, streams: list[FlowBatch], scored: int) -> Outcome:
    found, detector = defaultdict(list), load_detector(models, Settings(key="src"), "auto")
    with Reader(cluster, names, [names.own("alerts")], from_start=True) as reader:
        for message in reader.backlog_messages():
            found[(message.key() or b"").decode()].append(message.value())
    expected = {
        stream.sensor: [
            msgspec.json.encode(each) for each in detector.process([stream, Mark(stream.sensor, "end")]).alerts
        ]
        for stream in streams
    }
    wanted, got = (Counter(alert for alerts in each.values() for alert in alerts) for each in (expected, found))
    disordered = sum(found[sensor] != alerts for sensor, alerts in expected.items())
    return Outcome(wanted.total(), (wanted - got).total(), (got - wanted).total(), disordered, scored)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chaos = Chaos(seed=arguments.seed)
    with bench_for(arguments) as bench, apache_broker(settings=BROKER_SETTINGS) as kafka:
        outcome = run_chaos(kafka, bench.models(), later_days(bench.data).flows, chaos)
    print_table(str(chaos), list(vars(outcome)), [list(vars(outcome).values())])
    sys.exit(outcome != Outcome(outcome.expected, 0, 0, 0, chaos.flows))


if __name__ == "__main__":
    main()
