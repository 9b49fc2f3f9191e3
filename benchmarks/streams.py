"""From Kafka to committed alerts: beside the peers, at scale, and how soon."""

import tempfile
import threading
import time
import uuid
from contextlib import closing
from functools import partial

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from benchmarks.networks import bare_rate
from benchmarks.rig import Bench, Watched, fill, fresh_names, in_turn, print_table
from benchmarks.traffic import later_days, repeated
from detector.flows.batch import FlowBatch
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.reader import Reader
from detector.kafka.topics import partitions_of
from detector.kafka.writer import Writer
from detector.windows.table import STRIDE
from detector.wire.flows import encode_arrow

_WARM_FLOWS = 200_000
"""For each sensor. Until then its blocks are short, and it learns more often than it will later."""


def _filled(
    cluster: Cluster, sample: FlowBatch, sensors: int, flows: int, form: str = "arrow", hosts: int = 0
) -> Names:
    names = fresh_names(cluster)
    fill(cluster, names, [repeated(sample, f"s{each}", flows // sensors, hosts) for each in range(sensors)], form)
    return names


def _worker(cluster: Cluster, names: Names, bench: Bench, *flags: str, network: str = "h-net") -> closing[Watched]:
    return closing(Watched.worker(cluster, names, bench.models(network), "--name", uuid.uuid4().hex[:8], *flags))


def _rate(
    cluster: Cluster, names: Names, bench: Bench, warm: int, flows: int, *flags: str, network: str = "h-net"
) -> float:
    with _worker(cluster, names, bench, *flags, network=network) as worker:
        return worker.rate(warm, flows)


def _released_rate(cluster: Cluster, names: Names, bench: Bench, warm: int, flows: int) -> float:
    flags = "--name", uuid.uuid4().hex[:8]
    with closing(Watched.worker(cluster, names, bench.models(), *flags, code=bench.release())) as worker:
        return worker.rate(warm, flows)


def _peer_rate(cluster: Cluster, names: Names, bench: Bench, peer: str) -> float:
    with tempfile.TemporaryDirectory(prefix="driftgate-") as state:
        arguments = f"benchmarks.peers.{peer}", cluster.bootstrap_servers, names.shared("flows"), bench.models(), state
        with closing(Watched(arguments)) as process:
            return process.rate(8000, 40_000)


def _decoding_rate(cluster: Cluster, names: Names) -> float:
    """Consume and parse, and nothing else. `Reader` checks each message, which would lower the bar."""
    topic = names.shared("flows")
    with closing(cluster.consumer(names.shared("decoding"))) as consumer:
        consumer.assign([TopicPartition(topic, at, OFFSET_BEGINNING) for at in range(partitions_of(cluster, topic))])
        consumer.poll(PATIENCE_S)
        count, began = 0, time.monotonic()
        while count < 400_000:
            if not (messages := consumer.consume(1000, PATIENCE_S)):
                raise RuntimeError(f"stuck at {count:,} messages")
            for message in messages:
                msgspec.json.decode(message.value() or b"")
            count += len(messages)
        return count / (time.monotonic() - began)


def peers(cluster: Cluster, bench: Bench, repeats: int) -> None:
    sample, rows = later_days(bench.data).flows, []
    for sensors in (1, 8):
        warm = sensors * _WARM_FLOWS
        arrow, json = (
            _filled(cluster, sample, sensors, warm + 1_600_000),
            _filled(cluster, sample, sensors, 800_000, "json"),
        )
        rates = in_turn(
            {
                "driftgate, Arrow": partial(_rate, cluster, arrow, bench, warm, warm + 1_600_000),
                "driftgate, Arrow, with --twin": partial(_rate, cluster, arrow, bench, warm, warm + 800_000, "--twin"),
                "driftgate, JSON": partial(_rate, cluster, json, bench, 400_000, 800_000),
                "the first release, Arrow": partial(_released_rate, cluster, arrow, bench, warm, warm + 1_600_000),
                "the first release, JSON": partial(_released_rate, cluster, json, bench, 400_000, 800_000),
                "Quix Streams": partial(_peer_rate, cluster, json, bench, "quix_app"),
                "Faust": partial(_peer_rate, cluster, json, bench, "faust_app"),
                "only decoding the JSON": partial(_decoding_rate, cluster, json),
            },
            repeats,
        )
        faster = max(rates["Quix Streams"], rates["Faust"])
        rows += [(name, sensors, f"{rate:,.0f}", f"{rate / faster:.1f}") for name, rate in rates.items()]
    print_table("h-net, one worker with one thread", ("", "sensors", "flows/s", "times the faster peer"), rows)


def large_network(cluster: Cluster, bench: Bench, repeats: int) -> None:
    flows = _WARM_FLOWS + 4 * 65_536
    names = _filled(cluster, later_days(bench.data).flows, 1, flows)
    whole = partial(_rate, cluster, names, bench, _WARM_FLOWS, flows, network="tch-net")
    rates = in_turn({"Kafka to alerts": lambda: whole() / STRIDE, "the bare network": bare_rate(bench)}, repeats)
    rows = [(name, f"{rate:,.0f}", f"{rate / rates['the bare network']:.0%}") for name, rate in rates.items()]
    print_table("tch-net, one worker with one thread", ("", "windows/s", "share"), rows)


def scaling(cluster: Cluster, bench: Bench, repeats: int) -> None:
    sample, peaks = later_days(bench.data).flows, dict[str, int]()

    def measure(name: str, names: Names, flows: int) -> float:
        with _worker(cluster, names, bench, "--key", "src") as worker:
            rate = worker.rate(_WARM_FLOWS, _WARM_FLOWS + flows)
            peaks[name] = max(peaks.get(name, 0), worker.peak_bytes)
            return 1e6 / rate

    contenders = {}
    for flows, hosts in ((400_000, 20), (4_000_000, 20), (400_000, 200), (400_000, 2000), (400_000, 1_000_000)):
        name, names = f"{flows:,} flows, {hosts:,} hosts", _filled(cluster, sample, 1, _WARM_FLOWS + flows, hosts=hosts)
        contenders[name] = partial(measure, name, names, flows)
    costs = in_turn(contenders, repeats)
    first = next(iter(costs.values()))
    rows = [(name, f"{cost:.1f}", f"{cost / first:.2f}", f"{peaks[name] / 1e9:.2f}") for name, cost in costs.items()]
    print_table("h-net, windows by source", ("", "microseconds a flow", "ratio", "peak memory, GB"), rows)


def latency(cluster: Cluster, bench: Bench, repeats: int) -> None:
    sample, flows, batch = later_days(bench.data).flows, 2_000_000, 1024
    full = _rate(cluster, _filled(cluster, sample, 1, flows), bench, _WARM_FLOWS, flows)
    messages, warm = [encode_arrow(each) for each in repeated(sample, "s0", flows, batch=batch)], _WARM_FLOWS // batch
    rows = []
    for _ in range(repeats):
        names, sent_at, waits = fresh_names(cluster), list[float](), []
        writer = Writer(cluster.producer())  # one for both parts, as a new one takes a while to connect
        _send(writer, names, messages[:warm], 0, sent_at)
        sender = threading.Thread(target=_send, args=(writer, names, messages[warm:], 2 * batch / full, sent_at))
        with closing(Watched.worker(cluster, names, bench.models())) as worker:
            worker.reach(warm * batch)
            with Reader(cluster, names, [names.own("alerts")], from_start=True) as reader:
                for _earlier in reader.backlog():
                    pass
                sender.start()
                while sender.is_alive():
                    for message in reader.read(0.1):
                        run = msgspec.json.decode(message.value() or b"")["driftgate"]
                        if not run["final"]:
                            waits.append(1000 * (time.monotonic() - sent_at[run["flows"]["last"]["row"] // batch]))
        rows.append([len(waits), *np.quantile(waits, [0.5, 0.99])])
    title = f"From a window's last flow to its committed alert, at {full / 2:,.0f} flows/s: half of this run's most"
    print_table(title, ("alerts", "median, ms", "p99, ms"), [[f"{each:,.0f}" for each in np.median(rows, axis=0)]])


def _send(writer: Writer, names: Names, messages: list[bytes], every_s: float, sent_at: list[float]) -> None:
    began = time.monotonic()
    for number, value in enumerate(messages):
        sent_at.append(began + number * every_s)  # when it is due, so that a late sender hides no wait
        time.sleep(max(sent_at[-1] - time.monotonic(), 0))
        writer.send(names.shared("flows"), "s0", value)
        writer.poll()
    writer.flush()
