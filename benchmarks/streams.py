"""From Kafka to committed alerts: beside the peers, at scale, and how soon."""

import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import psutil
import torch
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from benchmarks.networks import bare_rate
from benchmarks.release import ROOT
from benchmarks.rig import Bench, Watched, cpu_s_of, fill, fresh_names, in_turn, print_table, tell
from benchmarks.traffic import later_days, repeated, with_few_attacks
from detector.flows.batch import FlowBatch
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.reader import Reader
from detector.kafka.topics import partitions_of
from detector.kafka.writer import Writer
from detector.windows.table import STRIDE
from detector.wire.flows import encode_arrow

_WARM_FLOWS = 200_000
"""For each sensor. Until then its blocks are short, and it learns more often than it will later."""
_MESSAGE_FLOWS = 1024
_PEERS = {"Quix Streams": "quix_app", "Faust": "faust_app"}


def _filled(
    cluster: Cluster, sample: FlowBatch, sensors: int, flows: int, form: str = "arrow", hosts: int = 0
) -> Names:
    names = fresh_names(cluster)
    tell(f"publishing {flows:,} flows as {form}")
    fill(cluster, names, [repeated(sample, f"s{each}", flows // sensors, hosts) for each in range(sensors)], form)
    return names


def _worker(cluster: Cluster, names: Names, bench: Bench, *flags: str, network: str = "h-net") -> closing[Watched]:
    return closing(Watched.worker(cluster, names, bench.models(network), "--name", uuid.uuid4().hex[:8], *flags))


def _rate(
    cluster: Cluster, names: Names, bench: Bench, warm: int, flows: int, *flags: str, network: str = "h-net"
) -> float:
    with _worker(cluster, names, bench, *flags, network=network) as worker:
        return worker.rate(warm, flows)


def _released_rate(cluster: Cluster, names: Names, bench: Bench, warm: int, flows: int, *flags: str) -> float:
    flags += "--name", uuid.uuid4().hex[:8]
    with closing(Watched.worker(cluster, names, bench.models(), *flags, code=bench.release())) as worker:
        return worker.rate(warm, flows)


def _peer_rate(cluster: Cluster, names: Names, bench: Bench, peer: str) -> float:
    with tempfile.TemporaryDirectory(prefix="driftgate-") as state:
        arguments = f"benchmarks.peers.{peer}", cluster.bootstrap_servers, names.shared("flows"), bench.models(), state
        with closing(Watched(arguments)) as process:
            return process.rate(4000, 4000 + bench.flows(16_000))


def _decoding_rate(cluster: Cluster, names: Names) -> float:
    """Consume and parse, and nothing else. `Reader` checks each message, which would lower the bar."""
    topic = names.shared("flows")
    with closing(cluster.consumer(names.shared("decoding"))) as consumer:
        consumer.assign([TopicPartition(topic, at, OFFSET_BEGINNING) for at in range(partitions_of(cluster, topic))])
        consumer.poll(PATIENCE_S)
        count, began = 0, time.monotonic()
        while count < _WARM_FLOWS:
            if not (messages := consumer.consume(1000, PATIENCE_S)):
                raise RuntimeError(f"stuck at {count:,} messages")
            for message in messages:
                msgspec.json.decode(message.value() or b"")
            count += len(messages)
        return count / (time.monotonic() - began)


def peers(cluster: Cluster, bench: Bench, repeats: int) -> None:
    sample = later_days(bench.data).flows
    contenders: dict[str, Callable[[], float]] = {}
    forms: dict[str, str] = {}
    for form, shown, timed in (
        ("json", "JSON", 300_000),
        ("zeek", "Zeek's JSON", 300_000),
        ("goflow2", "goflow2's JSON", 300_000),
        ("arrow", "Arrow", 1_000_000),
    ):
        flows = _WARM_FLOWS + bench.flows(timed)
        names = _filled(cluster, sample, 1, flows, form)
        flags = ("--flows-topic", names.shared("flows")) if form in ("zeek", "goflow2") else ()
        given = cluster, Names(f"{names.prefix}-own") if flags else names, bench, _WARM_FLOWS, flows
        own = {f"driftgate, {shown}": partial(_rate, *given, *flags)}
        if form != "goflow2":
            own[f"the last release, {shown}"] = partial(_released_rate, *given, *flags)
        if form == "json":
            own |= {name: partial(_peer_rate, cluster, names, bench, app) for name, app in _PEERS.items()}
            own["only consuming and parsing the JSON"] = partial(_decoding_rate, cluster, names)
        if form == "arrow":
            own["driftgate, Arrow, with --twin"] = partial(_rate, *given, "--twin")
        contenders |= own
        forms |= dict.fromkeys(own, shown)

    rates = in_turn(contenders, repeats)
    peer = max(rates[name] for name in _PEERS)
    rows = []
    for name, rate in rates.items():
        released = rates.get(f"the last release, {forms[name]}")
        rows.append((name, f"{rate:,.0f}", f"{rate / peer:.1f}", f"{rate / released:.2f}" if released else ""))
    print_table(
        "h-net, one worker with one thread", ("", "flows/s", "times the faster peer", "times the release"), rows
    )


def default_network(cluster: Cluster, bench: Bench, repeats: int) -> None:
    days = later_days(bench.data)
    flows = _WARM_FLOWS + bench.flows(1_000_000)
    rows = []
    for attacks, sample in (("all", days.flows), ("1%", with_few_attacks(days, 0.01))):
        given = cluster, _filled(cluster, sample, 1, flows, hosts=200), bench, _WARM_FLOWS, flows
        contenders = {
            "the last release, h-net": partial(_released_rate, *given),
            "h-net": partial(_rate, *given),
            "set-net": partial(_rate, *given, network="set-net"),
            "set-net with every analyser": partial(_rate, *given, "--behaviour", network="set-net"),
        }
        rates = in_turn(contenders, repeats)
        released = rates["the last release, h-net"]
        rows += [(attacks, name, f"{rate:,.0f}", f"{rate / released:.2f}") for name, rate in rates.items()]
    print_table("Arrow of 200 hosts, one worker with one thread", ("attacks", "", "flows/s", "times the release"), rows)


def devices(cluster: Cluster, bench: Bench, repeats: int) -> None:
    if not torch.cuda.is_available():
        tell("there is no GPU to compare the CPU with")
        return
    flows = _WARM_FLOWS + bench.flows(2_000_000)
    names = _filled(cluster, with_few_attacks(later_days(bench.data), 0.01), 1, flows)
    rate_on = partial(_rate, cluster, names, bench, _WARM_FLOWS, flows, "--device", network="set-net")
    rates = in_turn({device: partial(rate_on, device) for device in ("cpu", "cuda")}, repeats)
    rows = [(name, f"{rate:,.0f}", f"{rate / rates['cpu']:.2f}") for name, rate in rates.items()]
    print_table("set-net, Arrow, 1% attacks, one worker with one thread", ("", "flows/s", "times the CPU"), rows)


def scale_out(cluster: Cluster, bench: Bench, repeats: int, broker_pid: int) -> None:
    """Two sensors, with the default network and every analyser. Timing begins when each worker has its share."""
    sample = with_few_attacks(later_days(bench.data), 0.01)
    broker = psutil.Process(broker_pid)
    timed = 1_500_000
    names = fresh_names(cluster, partitions=2)
    fill(cluster, names, [repeated(sample, sensor, _WARM_FLOWS + timed, 200) for sensor in ("s0", "s1")])
    rows = []
    for count in (1, 2):
        rounds = []
        for _ in range(repeats):
            with ExitStack() as stack:
                flags = "--name", uuid.uuid4().hex[:8], "--behaviour"
                started = (Watched.worker(cluster, names, bench.models("set-net"), *flags) for _ in range(count))
                workers = [stack.enter_context(closing(each)) for each in started]
                while min(worker.metric() for worker in workers) < _WARM_FLOWS:
                    if sum(worker.metric() for worker in workers) > timed:
                        raise RuntimeError("one worker took half of the flows before the other had begun")
                    time.sleep(0.05)
                first, last = (_moment(workers, broker, each) for each in (2 * _WARM_FLOWS, 2 * timed))
            flows, seconds, workers_s, broker_s = last - first
            rounds.append((flows / seconds, 1e6 * workers_s / flows, 1e6 * broker_s / flows))
        rate, workers_us, broker_us = np.median(rounds, axis=0)
        rows.append((count, f"{rate:,.0f}", f"{workers_us:.1f}", f"{broker_us:.2f}"))
    columns = "workers", "flows/s", "their CPU microseconds a flow", "the broker's, to serve it"
    print_table("set-net with every analyser, Arrow, 1% attacks", columns, rows)


def _moment(workers: list[Watched], broker: psutil.Process, flows: int) -> np.ndarray:
    """When they have consumed this many between them: how many, the time, and their and the broker's CPU time."""
    while (done := sum(worker.metric() for worker in workers)) < flows:
        time.sleep(0.05)
    return np.array([done, time.monotonic(), sum(worker.cpu_s() for worker in workers), cpu_s_of(broker)])


def large_network(cluster: Cluster, bench: Bench, repeats: int) -> None:
    flows = _WARM_FLOWS + bench.flows(4 * 65_536)
    names = _filled(cluster, later_days(bench.data).flows, 1, flows)
    whole = partial(_rate, cluster, names, bench, _WARM_FLOWS, flows, network="tch-net")
    rates = in_turn({"Kafka to alerts": lambda: whole() / STRIDE, "the bare network": bare_rate(bench)}, repeats)
    rows = [(name, f"{rate:,.0f}", f"{rate / rates['the bare network']:.0%}") for name, rate in rates.items()]
    print_table("tch-net, one worker with one thread", ("", "windows/s", "share"), rows)


def scaling(cluster: Cluster, bench: Bench, repeats: int) -> None:
    sample = later_days(bench.data).flows
    peaks: dict[str, int] = {}

    def measure(name: str, names: Names, flows: int) -> float:
        with _worker(cluster, names, bench, "--key", "src") as worker:
            rate = worker.rate(_WARM_FLOWS, _WARM_FLOWS + flows)
            peaks[name] = max(peaks.get(name, 0), worker.peak_bytes)
            return 1e6 / rate

    contenders = {}
    flows = bench.flows(600_000)
    for hosts in (200, 20, 2000, 1_000_000):
        name = f"{hosts:,} hosts"
        names = _filled(cluster, sample, 1, _WARM_FLOWS + flows, hosts=hosts)
        contenders[name] = partial(measure, name, names, flows)
    costs = in_turn(contenders, repeats)
    first = next(iter(costs.values()))
    rows = [(name, f"{cost:.1f}", f"{cost / first:.2f}", f"{peaks[name] / 1e9:.2f}") for name, cost in costs.items()]
    print_table("h-net, windows by source", ("", "microseconds a flow", "ratio", "peak memory, GB"), rows)


def latency(cluster: Cluster, bench: Bench, repeats: int) -> None:
    """Both at one load, half of the last release's most, and today's code also at half of its own."""
    sample = later_days(bench.data).flows
    flows = _WARM_FLOWS + bench.flows(800_000)
    given = cluster, _filled(cluster, sample, 1, flows), bench, _WARM_FLOWS, flows
    own_half = _rate(*given) / 2
    released_half = _released_rate(*given) / 2
    messages = [encode_arrow(each) for each in repeated(sample, "s0", flows, batch=_MESSAGE_FLOWS)]
    contenders = [
        ("the last release", bench.release(), released_half),
        ("driftgate", ROOT, released_half),
        ("driftgate", ROOT, own_half),
    ]
    rounds = [[_waits_ms(cluster, bench, messages, *each[1:]) for each in contenders] for _ in range(repeats)]
    rows = [
        (name, *(f"{each:,.0f}" for each in (rate, *waits)))
        for (name, _, rate), waits in zip(contenders, np.median(rounds, axis=0), strict=True)
    ]
    print_table("From a window's last flow to its committed alert", ("", "flows/s", "median, ms", "p99, ms"), rows)


def _waits_ms(cluster: Cluster, bench: Bench, messages: list[bytes], code: Path, rate: float) -> np.ndarray:
    """The median and the 99th percentile."""
    names = fresh_names(cluster)
    warm = _WARM_FLOWS // _MESSAGE_FLOWS
    sent_at: list[float] = []
    waits = []
    writer = Writer(cluster.producer())  # one for both parts, as a new one takes a while to connect
    _send(writer, names, messages[:warm], 0, sent_at)
    sender = threading.Thread(target=_send, args=(writer, names, messages[warm:], _MESSAGE_FLOWS / rate, sent_at))
    with closing(Watched.worker(cluster, names, bench.models(), code=code)) as worker:
        worker.reach(warm * _MESSAGE_FLOWS)
        with Reader(cluster, names, [names.own("alerts")], from_start=True) as reader:
            for _earlier in reader.backlog():
                pass
            sender.start()
            while sender.is_alive():
                for message in reader.read(0.1):
                    run = msgspec.json.decode(message.value() or b"")["driftgate"]
                    if not run["final"]:
                        due_at = sent_at[run["flows"]["last"]["row"] // _MESSAGE_FLOWS]
                        waits.append(1000 * (time.monotonic() - due_at))
    tell(f"{len(waits):,} alerts at {rate:,.0f} flows/s")
    return np.quantile(waits, [0.5, 0.99])


def _send(writer: Writer, names: Names, messages: list[bytes], every_s: float, sent_at: list[float]) -> None:
    began = time.monotonic()
    for number, value in enumerate(messages):
        sent_at.append(began + number * every_s)  # when it is due, so that a late sender hides no wait
        time.sleep(max(sent_at[-1] - time.monotonic(), 0))
        writer.send(names.shared("flows"), "s0", value)
        writer.poll()
    writer.flush()
