"""A generated month goes through Apache Kafka into the history, and then an analyst's questions are timed."""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import msgspec
import numpy as np
import psutil

from benchmarks.rig import print_table, tell
from detector.flows.addresses import addresses_of
from detector.flows.batch import DAY_US, MINUTE_US, TCP, UDP, FlowBatch, Mark
from detector.flows.derived import derive
from detector.flows.outcomes import Outcome
from detector.kafka.cluster import Cluster, Names
from detector.kafka.topics import ensure_topics
from detector.kafka.writer import Writer
from detector.names.batch import Event, NameBatch
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.wire.flows import encode_arrow, encode_mark
from detector.wire.names import encode_names
from driftgate.brokers.apache import apache_broker, free_port
from driftgate.history.reading import History

_DAYS = 30
_START_US = 1_704_067_200_000_000
_HOSTS = [f"10.1.{number // 250}.{number % 250 + 1}" for number in range(1000)]
_PEERS = [f"198.{18 + (number >> 16)}.{number >> 8 & 255}.{number & 255}" for number in range(100_000)]
_RESOLVER = "10.0.0.53"
_CONTROLLER = "203.0.113.9"
_LOOKED_UP_SHARE = 0.05  # of the flows, which have a name record too
_SCANNED = [f"10.2.{number // 250}.{number % 250 + 1}" for number in range(2000)]
_SENSOR = "office"
_fetch = build_opener(ProxyHandler({})).open


def _day(day: int, count: int) -> tuple[FlowBatch, np.ndarray, np.ndarray]:
    """Zeek-like flows, each one's peer by number, and which are attacks: a beacon all month and a scan each day.

    A third go to the resolver, and the rest to peers whose popularity falls as 1/rank.
    """
    draw = np.random.default_rng(day)
    flows = FlowBatch.blank(_SENSOR, count)
    headers = flows.headers
    headers["source"] = b"day-%d" % day
    headers["row"] = np.arange(count)
    headers["time_us"] = _START_US + day * DAY_US + np.sort(draw.integers(DAY_US, size=count))
    headers["uid"] = draw.integers(ord("a"), ord("z"), (count, 18), np.uint8).view("S18")[:, 0]
    peers = (len(_PEERS) ** draw.random(count)).astype(int)
    is_lookup = draw.random(count) < 1 / 3
    headers["src_ip"] = addresses_of(_HOSTS)[draw.integers(len(_HOSTS), size=count)]
    headers["dst_ip"] = addresses_of([_RESOLVER, *_PEERS[1:]])[peers * ~is_lookup]
    headers["src_port"] = draw.integers(32_768, 61_000, count)
    headers["dst_port"] = np.where(is_lookup, 53, 443)
    headers["protocol"] = np.where(is_lookup, UDP, TCP)
    headers["outcome"] = Outcome.COMPLETED
    for name, typical in (("byte_count_fwd", 7), ("byte_count_bwd", 9), ("flow_duration", 12)):
        flows.column(name)[:] = np.where(
            is_lookup, draw.lognormal(4.5, 0.3, count), draw.lognormal(typical, 1.5, count)
        ).round()
    for side in ("fwd", "bwd"):
        flows.column(f"pkt_count_{side}")[:] = 1 + flows.column(f"byte_count_{side}") // 900
    derive(flows.values)
    calls = np.unique(np.searchsorted(headers["time_us"], _START_US + day * DAY_US + np.arange(1440) * MINUTE_US))
    probes = np.setdiff1d(count // 2 + np.arange(len(_SCANNED)), calls)
    for rows, source, targets, port in ((calls, 0, [_CONTROLLER], 8443), (probes, day + 1, _SCANNED, 445)):
        headers["src_ip"][rows] = addresses_of([_HOSTS[source]])
        headers["dst_ip"][rows] = addresses_of(targets[: len(rows)])
        headers["dst_port"][rows] = port
        headers["protocol"][rows] = TCP
    headers["outcome"][probes] = Outcome.UNANSWERED
    return flows, peers, np.union1d(calls, probes)


def _lookups(flows: FlowBatch, peers: np.ndarray) -> NameBatch:
    is_chosen = (flows.headers["dst_port"] == 443) & (flows.headers["row"] % round(2 / 3 / _LOOKED_UP_SHARE) == 0)
    records = NameBatch.blank(_SENSOR, int(is_chosen.sum()))
    for field in ("row", "time_us", "src_ip"):
        records.headers[field] = flows.headers[field][is_chosen]
    records.headers["source"] = b"dns-" + flows.headers["source"][0]
    records.headers["dst_ip"] = addresses_of([_RESOLVER])
    records.details["event"] = Event.DNS
    records.names[:] = [f"www.site{number}.example" for number in peers[is_chosen].tolist()]
    records.texts[:] = [_PEERS[number] for number in peers[is_chosen].tolist()]
    return records


def _publish(cluster: Cluster, names: Names, count: int, per_message: int) -> None:
    """The alerts come from the attacks' flows alone, which spares scoring the month."""
    ensure_topics(cluster, names, ["flows", "alerts", "scores", "drift"])
    writer = Writer(cluster.producer(linger_ms=100))
    detector = Detector(None, Settings(behaviour=True))
    end = Mark(_SENSOR, "end")
    alerts = []
    for day in range(_DAYS):
        flows, peers, attacks = _day(day, -(-count // _DAYS))
        for start in range(0, len(flows), 20 * per_message):
            rows = slice(start, start + 20 * per_message)
            part = flows[rows]
            values = encode_names(_lookups(part, peers[rows]))
            values += [encode_arrow(part[at : at + per_message]) for at in range(0, len(part), per_message)]
            for value in values:
                writer.send(names.shared("flows"), _SENSOR, value)
            writer.poll()
        alerts += detector.process([flows[attacks]]).alerts
        tell(f"published day {day + 1}")
    writer.send(names.shared("flows"), _SENSOR, encode_mark(end))
    writer.flush()
    for alert in alerts + detector.process([end]).alerts:
        writer.send(names.own("alerts"), _SENSOR, msgspec.json.encode(alert))
    writer.flush()


def _ask(address: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    return json.load(_fetch(Request(address, data, {"Content-Type": "application/json"})))


def _wait_until_current(api: str) -> None:
    while True:
        try:
            if not _ask(f"{api}state?incidents=none")["catching_up"]:
                return
        except URLError:
            pass
        time.sleep(0.5)


def _children_cpu_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _timed(question: str, ask: Callable[[], int], cpu_s: Callable[[], float]) -> list[str]:
    walls = []
    before = cpu_s()
    for _ in range(3):
        began = time.monotonic()
        flows = ask()
        walls.append(time.monotonic() - began)
    figures = (walls[0], statistics.median(walls), (cpu_s() - before) / len(walls))
    return [question, f"{flows:,}", *(f"{each:.2f}" for each in figures)]


def _questions(api: str) -> dict[str, Callable[[], int]]:
    def largest(kind: str) -> str:
        listed = [each["incident"] for each in _ask(f"{api}incidents?kind={kind}")["incidents"]]
        return f"{api}incidents/{max(listed, key=lambda each: each['flows'])['incident_id']}"

    def figure(key: str, address: str, body: object = None) -> int:
        return _ask(address, body)[key]

    views = {"a desktop": _HOSTS[0], "a rare peer": _CONTROLLER, "a domain": "site100.example"}
    views |= {"the commonest peer": _PEERS[1], "the resolver": _RESOLVER}
    questions: dict[str, Callable[[], int]] = {
        f"view of {name}": partial(figure, "flows", f"{api}host?of={host}") for name, host in views.items()
    }
    for kind in ("beacon", "scan"):
        questions[f"flows of a {kind}"] = partial(figure, "found", f"{largest(kind)}/flows")
        questions[f"verdict on a {kind}"] = partial(figure, "flows", f"{largest(kind)}/verdict", {"verdict": "attack"})
    return questions


def _indicator_list(path: Path) -> Path:
    """100,000 entries, of which 20 addresses and 20 domains occur."""
    entries = [*_PEERS[50_000:50_020], *(f"site{number}.example" for number in range(60_000, 60_020))]
    entries += [f"100.64.{number >> 8}.{number & 255}" for number in range(49_980)]
    entries += [f"listed{number}.example" for number in range(49_980)]
    path.write_text("\n".join(entries))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flows", type=int, default=20_000_000)
    parser.add_argument("--per-message", type=int, default=100, help="Flows in each Kafka message.")
    parser.add_argument("--folder", type=Path, help="Keep the topics and the history here, to ask again later.")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = arguments.folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="driftgate-")))
        cluster = Cluster(stack.enter_context(apache_broker(folder / "kafka")).address)
        if not (folder / "history").exists():
            _publish(cluster, Names(), arguments.flows, arguments.per_message)

        def command(*words: object) -> list[str]:
            flags = ["-b", cluster.bootstrap_servers, "--history", folder / "history"]
            return [sys.executable, "-m", "driftgate", *map(str, (*words, *flags))]

        before = _children_cpu_s()
        subprocess.run(command("history", "--until-idle", 1), check=True)
        catalog = History(folder / "history").catalog
        recorded = sum(each.rows for each in catalog.segments if each.kind == "flows")
        print(f"{recorded:,} flows, {sum(catalog.place.offsets.values()):,} messages, {len(catalog.segments)} segments")
        print(
            f"{catalog.bytes / recorded:.0f} bytes a flow; recording took {_children_cpu_s() - before:.0f} CPU seconds"
        )

        monitor = psutil.Popen(
            command("monitor", "--json", "--port", port := free_port(), "--state-dir", folder),
            stdout=subprocess.DEVNULL,
        )
        stack.callback(monitor.wait)
        stack.callback(monitor.terminate)
        _wait_until_current(api := f"http://127.0.0.1:{port}/api/")
        rows = [_timed(*each, lambda: sum(monitor.cpu_times()[:2])) for each in _questions(api).items()]
        search = command("flows", "--indicators", _indicator_list(folder / "indicators.txt"), "--json")
        printed = partial(subprocess.check_output, search, stderr=subprocess.DEVNULL, text=True)
        rows.append(_timed("flows --indicators", lambda: printed().count("\n"), _children_cpu_s))
        print_table(f"At a load of {psutil.getloadavg()[0]:.1f}", ["", "flows", "first s", "median s", "CPU s"], rows)


if __name__ == "__main__":
    main()
