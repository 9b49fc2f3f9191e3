"""Long streams for benchmarks, made by repeating a sample's flows under new ids, times and hosts."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.flows.addresses import addresses_of
from detector.flows.batch import FlowBatch
from detector.flows.labels import LabelledFlows
from producers.playlist import Playlist, Selection
from producers.reading.synthetic_clock import parse_days

_START_US = 1_700_000_000_000_000
_STEP_US = 1000


def playlist_of(data: Path, days: str) -> Playlist:
    return Playlist([data], Selection(parse_days(days)))


def later_days(data: Path) -> LabelledFlows:
    return LabelledFlows.join([each for each in playlist_of(data, "thu,fri") if isinstance(each, LabelledFlows)])


def repeated(sample: FlowBatch, sensor: str, flows: int, hosts: int = 0, batch: int = 1024) -> Iterator[FlowBatch]:
    """A thousand flows a second of event time. With `hosts`, sources are drawn from that many."""
    draw, shift = np.random.default_rng(list(sensor.encode())), sum(sensor.encode()) * 997
    for start in range(0, flows, batch):
        rows = np.arange(start, min(start + batch, flows))
        part = replace(sample[(rows + shift) % len(sample)], sensor=sensor)
        part.headers["source"], part.headers["row"], part.headers["time_us"] = (
            b"repeated",
            rows,
            _START_US + rows * _STEP_US,
        )
        if hosts:
            part.headers["src_ip"] = addresses_of(_host(each) for each in draw.integers(hosts, size=len(rows)).tolist())
        yield part


def _host(number: int) -> str:
    return f"2001:db8::{number >> 16:x}:{number & 0xFFFF:x}"
