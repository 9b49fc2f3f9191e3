"""A wide family of generated beacons, laid over real benign logs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detector.flows.addresses import addresses_of, distinct, format_address
from detector.flows.batch import SECOND_US, TCP, UDP, FlowBatch
from detector.flows.home import Direction, Home
from detector.flows.labels import LabelledFlows
from detector.flows.outcomes import Outcome
from producers.playlist import Playlist, Selection

FITTING = ("networks/desktop-42", "networks/desktop-43", "networks/hue", "range/rita-proxy-lan")
HELD_OUT = ("range/m57-office", "range/office-netflow")
"""No weight, threshold or signal rests on these."""
SENSOR = "benign log"
PERIODS_S = (2, 4 * 3600)
_WORKING_DAY_S = 8 * 3600
_DAY_S = 24 * 3600


@dataclass(frozen=True)
class Log:
    name: str
    flows: FlowBatch
    home: list[str]

    @classmethod
    def read(cls, samples: Path, name: str) -> "Log":
        path = samples / name
        truth = json.loads((path.parent / "truth.json").read_text())[path.name]
        batches = [each for each in Playlist([path], Selection(sensor=SENSOR)) if isinstance(each, LabelledFlows)]
        return cls(path.name, LabelledFlows.join(batches).flows, truth.get("home", ["private"]))

    def hosts(self) -> list[str]:
        """Those that call out, the busiest first."""
        headers = self.flows.headers
        hosts, places = distinct(headers["src_ip"][Home(self.home).directions(headers) == Direction.OUTBOUND])
        return [format_address(each) for each in hosts[np.argsort(-np.bincount(places))].tolist()]


@dataclass(frozen=True)
class Implant:
    calls: int
    """By each of its hosts."""
    period_s: float
    jitter: float
    hosts: list[str]
    servers: list[str]
    port: int
    keeps_office_hours: bool
    is_dead: bool
    size_spread: float
    connections: int = 1
    """For each call, as when it fetches orders and then posts results."""
    is_random: bool = False
    """No beacon at all, but a benign program that calls whenever it has something to say."""

    @classmethod
    def drawn(cls, draw: np.random.Generator, number: int, calls: int, hosts: list[str]) -> "Implant":
        """`number` gives it servers of its own, in the range that is set aside for benchmarks."""
        period_s = float(np.exp(draw.uniform(*np.log(PERIODS_S))))
        count = draw.integers(2, 9) if draw.random() < 0.15 else 1
        are_neighbours = draw.random() < 0.5
        servers = [f"198.18.{8 * number + (0 if are_neighbours else each)}.{10 + each}" for each in range(count)]
        first = hosts[draw.integers(min(len(hosts), 4))]
        others = [f"10.213.{number}.{each + 1}" for each in range(draw.integers(1, 3) if draw.random() < 0.1 else 0)]
        return cls(
            calls=calls,
            period_s=period_s,
            jitter=draw.choice([0, draw.uniform(0, 0.5), draw.uniform(0.5, 0.9)], p=[0.2, 0.73, 0.07]),
            hosts=[first, *others],
            servers=servers,
            port=int(draw.choice([443, 80, 53, int(draw.integers(1100, 60_000))], p=[0.65, 0.15, 0.05, 0.15])),
            keeps_office_hours=period_s < 1800 and draw.random() < 0.2,
            is_dead=draw.random() < 0.1,
            size_spread=draw.choice([0, 0.05, 0.15, 0.4]),
        )

    def flows(self, draw: np.random.Generator, start_us: int) -> FlowBatch:
        sizes = np.exp(draw.uniform(np.log(200), np.log(6000), 2)) if self.port != 53 else draw.uniform(200, 450, 2)
        duration_s = np.exp(draw.uniform(np.log(0.02), np.log(min(self.period_s / 3, 120))))
        return FlowBatch.join([self._flows_of(host, draw, start_us, sizes, duration_s) for host in self.hosts])

    def _flows_of(
        self, host: str, draw: np.random.Generator, start_us: int, sizes: np.ndarray, duration_s: float
    ) -> FlowBatch:
        gaps = draw.exponential(1, self.calls) if self.is_random else 1 + self.jitter * draw.uniform(-1, 1, self.calls)
        times_s = np.cumsum(self.period_s * gaps * (1 + (draw.random(self.calls) < 0.02)))  # now and then one is lost
        if self.keeps_office_hours:
            times_s += times_s // _WORKING_DAY_S * (_DAY_S - _WORKING_DAY_S)
        times_s = (times_s[:, None] + 0.2 * np.arange(self.connections)).ravel()
        count = len(times_s)
        flows = FlowBatch.blank(SENSOR, count)
        headers = flows.headers
        headers["time_us"] = start_us + times_s * SECOND_US
        headers["src_ip"] = addresses_of([host])
        headers["dst_ip"] = draw.choice(addresses_of(self.servers), self.calls).repeat(self.connections)
        headers["src_port"] = draw.integers(32_768, 61_000, count)
        headers["dst_port"] = self.port
        headers["protocol"] = UDP if self.port == 53 else TCP
        is_answered = self.port == 53 or not self.is_dead
        headers["outcome"] = Outcome.COMPLETED if is_answered else Outcome.UNANSWERED
        headers["service"] = b"ssl" if self.port == 443 and is_answered else b""
        has_task = draw.random(count) < 0.03
        for side, size in zip(("fwd", "bwd"), sizes, strict=True):
            counts = size * draw.lognormal(0, self.size_spread, count) * np.where(has_task, 5, 1) * is_answered
            flows.column(f"byte_count_{side}")[:] = counts.round()
            flows.column(f"pkt_count_{side}")[:] = is_answered * (1 if self.port == 53 else 5 + counts // 1400)
        flows.column("pkt_count_fwd")[:] = np.maximum(flows.column("pkt_count_fwd"), 1)
        flows.column("flow_duration")[:] = duration_s * SECOND_US * is_answered
        return flows


def trials(log: Log, seed: int, counts: list[int], rounds: int) -> Iterator[tuple[FlowBatch, list[Implant]]]:
    """The log with one implant for each of `counts` calls, `rounds` times over. A negative count is a random caller."""
    hosts = log.hosts()
    reached_us = np.maximum.accumulate(log.flows.ends_us())
    for trial in range(rounds):
        draw = np.random.default_rng([seed, trial, *log.name.encode()])
        implants = [Implant.drawn(draw, number, abs(calls), hosts) for number, calls in enumerate(counts)]
        for number in np.flatnonzero(np.array(counts) < 0):
            own = implants[number]
            implants[number] = replace(own, is_random=True, is_dead=False, port=443, hosts=own.hosts[:1])
        starts_us = np.quantile(reached_us, draw.uniform(0.02, 0.9, len(counts))).astype(int)
        extra = FlowBatch.join([each.flows(draw, start) for each, start in zip(implants, starts_us, strict=True)])
        flows = FlowBatch.join([log.flows, extra])[np.argsort(np.append(reached_us, extra.ends_us()), kind="stable")]
        flows.headers["source"] = b"laid"
        flows.headers["row"] = np.arange(len(flows))
        yield flows, implants
