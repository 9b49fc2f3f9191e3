"""The behaviour analysers: their rate on a log, and their memory through a generated month of 5,000 hosts."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from benchmarks.rig import in_turn, print_table, tell
from benchmarks.traffic import START_US
from detector.flows.addresses import addresses_of
from detector.flows.batch import DAY_US, TCP, FlowBatch
from detector.flows.outcomes import Outcome
from detector.names.batch import SensorRecord
from detector.pipeline.detector import Detector
from detector.settings import Settings
from driftgate.offline import alerts_of, for_hunting, ranked, records_of, register_of
from producers.playlist import Playlist

_HOSTS = 5000
_SERVERS = 400_000
_FLOWS_AN_HOUR = 20_000
_DAYS = 30


def _rate(records: list[SensorRecord], settings: Settings) -> float:
    began = time.process_time()
    ranked(register_of(alerts_of(Detector(None, settings), records)))
    return sum(len(each) for each in records if isinstance(each, FlowBatch)) / (time.process_time() - began)


def _hours() -> Iterator[FlowBatch]:
    """Half the flows go to popular servers and half to any, so pairs of hosts keep being new."""
    draw = np.random.default_rng(0)
    hosts = addresses_of(f"10.1.{each // 250}.{each % 250 + 1}" for each in range(_HOSTS))
    servers = addresses_of(f"2001:db8:1::{each >> 16:x}:{each & 0xFFFF:x}" for each in range(_SERVERS))
    count = _FLOWS_AN_HOUR
    for hour in range(24 * _DAYS):
        flows = FlowBatch.blank("generated", count)
        headers = flows.headers
        headers["row"] = hour * count + np.arange(count)
        headers["time_us"] = START_US + (hour + np.sort(draw.random(count))) * DAY_US // 24
        headers["src_ip"] = draw.choice(hosts, count)
        is_popular = draw.random(count) < 0.5
        chosen = np.where(is_popular, draw.zipf(1.3, count), draw.integers(_SERVERS, size=count))
        headers["dst_ip"] = servers[chosen % _SERVERS]
        headers["src_port"] = draw.integers(32_768, 61_000, count)
        headers["dst_port"] = 443
        headers["protocol"] = TCP
        headers["outcome"] = Outcome.COMPLETED
        for name, typical in (("flow_duration", 2e6), ("byte_count_fwd", 2000), ("byte_count_bwd", 20_000)):
            flows.column(name)[:] = typical * draw.lognormal(size=count)
        for name in ("pkt_count_fwd", "pkt_count_bwd"):
            flows.column(name)[:] = draw.integers(5, 50, count)
        yield flows


def month() -> None:
    detector = Detector(None, for_hunting(Settings()))
    peak_bytes = 0
    rows = []
    for hour, flows in enumerate(_hours(), 1):
        detector.process([flows])
        peak_bytes = max(peak_bytes, psutil.Process().memory_info().rss)
        if hour % (24 * 10) == 0:
            rows.append((hour // 24, f"{hour * _FLOWS_AN_HOUR:,}", f"{peak_bytes / 1e9:.2f}"))
            tell(f"day {hour // 24}")
    print_table(f"Generated traffic of {_HOSTS:,} hosts", ("day", "flows", "peak memory, GB"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, help="a file or folder of flows to time, after reading it")
    parser.add_argument("--home", action="append", default=[], help="a network of that log's")
    arguments = parser.parse_args()
    if arguments.log:
        settings = for_hunting(Settings(home=tuple(arguments.home)))
        records = list(records_of(Playlist([arguments.log]), Detector(None, settings)))
        rate = in_turn({"": lambda: _rate(records, settings)}, 3)[""]
        print(f"{arguments.log.name}: {rate:,.0f} flows a CPU-second")
        del records
    month()


if __name__ == "__main__":
    main()
