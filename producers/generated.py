"""A generated week of office traffic, for the demo and the tests. Figures from it say nothing about real networks.

Monday is quiet; Tuesday and Wednesday bring password guessing and an HTTP flood. From Thursday the benign traffic
drifts, and a port scan, a UDP flood and a data theft appear, which the first three days never show. Thursday also
has a beacon, a slow scan and more guessing, which are too sparse for a window to show.
"""

from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from detector.flows.batch import HOUR_US
from producers.reading.synthetic_clock import WEEKDAYS
from producers.reading.times import midnight_us

_MONDAY_US = midnight_us(date(2024, 1, 1))
_HOURS = (9, 17)


@dataclass(frozen=True)
class Kind:
    """One sort of flow, by its typical values."""

    port: int
    """0 for any."""
    packets: tuple[float, float]
    """Forward and backward, as is the next."""
    sizes: tuple[float, float]
    duration_s: float
    spread: float = 0.6
    protocol: int = 6
    window: int = 64240
    source: str = "10.0.0.{}"
    destination: str = "198.51.100.{}"


BENIGN = {
    Kind(53, (1, 1), (45, 120), 0.02, 0.4, 17, destination="10.0.1.2"): 0.35,
    Kind(443, (14, 16), (110, 900), 4.0, 0.9): 0.35,
    Kind(80, (6, 5), (90, 600), 0.8): 0.15,
    Kind(445, (20, 18), (180, 200), 12.0, window=8192, destination="10.0.1.5"): 0.08,
    Kind(123, (1, 1), (48, 48), 0.03, 0.1, 17): 0.04,
    Kind(22, (60, 70), (60, 140), 60.0, destination="10.0.1.7"): 0.03,
}
GUESSING = Kind(22, (21, 31), (95, 88), 11.0, 0.08, window=29200, source="203.0.113.7", destination="10.0.1.7")
HTTP_FLOOD = Kind(80, (7, 6), (52, 1930), 85.0, 0.15, window=251, source="203.0.113.9", destination="10.0.1.8")
SCAN = Kind(0, (1, 1), (0, 0), 0.00005, 0.2, window=1024, source="203.0.113.66", destination="10.0.1.8")
UDP_FLOOD = Kind(123, (400, 0), (468, 0), 2.0, 0.2, 17, source="192.0.2.{}", destination="10.0.1.8")
THEFT = Kind(8443, (900, 300), (1400, 2), 30.0, 0.2, source="10.0.0.23", destination="203.0.113.99")
_ATTACKS = {  # day: family, kind, and where in the day it begins and ends
    1: [("Password guessing", GUESSING, 0.3, 0.5)],
    2: [("HTTP flood", HTTP_FLOOD, 0.4, 0.7)],
    3: [("HTTP flood", HTTP_FLOOD, 0.2, 0.3), ("Port scan", SCAN, 0.6, 0.75)],
    4: [("Data theft", THEFT, 0.25, 0.32), ("UDP flood", UDP_FLOOD, 0.6, 0.8)],
}
BEACON = Kind(4443, (5, 4), (120, 90), 0.3, 0.05, source="10.0.0.41", destination="203.0.113.45")
SLOW_SCAN = Kind(3389, (2, 0), (0, 0), 1.0, 0.1, source="10.0.0.42", destination="10.0.2.{}")
_THURSDAY = 3
_SPARSE_ATTACKS = [  # family, kind, where in the day it begins, its flows, and the seconds between them
    ("Beacon", BEACON, 0.17, 80, 50),
    ("Slow scan", SLOW_SCAN, 0.55, 36, 240),
    ("Password guessing", GUESSING, 0.92, 120, 5),
]
_FEWEST_FLOWS_FOR_THEM = 1000  # in a smaller day they would be most of it


def write_week(folder: Path, seed: int = 0, flows_per_day: int = 6000) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"generated-{name}.csv" for name in WEEKDAYS[:5]]
    for day, path in enumerate(paths):
        pyarrow.csv.write_csv(generate_day(day, seed, flows_per_day), path)
    return paths


def generate_day(day: int, seed: int, count: int) -> pa.Table:
    """Day 0 is Monday. Columns have the canonical names."""
    draw = np.random.default_rng([seed, day])
    place = np.arange(count) / count
    kinds = [drifted(kind, 0.4 * max(day - 2, 0)) for kind in BENIGN]
    labels = ["benign"] * len(kinds)
    chosen = draw.choice(len(kinds), count, p=list(BENIGN.values()))
    for family, kind, begins, ends in _ATTACKS.get(day, []):
        chosen[(place >= begins) & (place < ends) & (draw.random(count) < 0.9)] = len(kinds)
        kinds.append(kind)
        labels.append(family)
    start_us = _MONDAY_US + (24 * day + _HOURS[0]) * HOUR_US
    times = start_us + np.sort(draw.integers((_HOURS[1] - _HOURS[0]) * HOUR_US, size=count))
    columns = {"timestamp": pa.array(times, pa.timestamp("us", "UTC")), **flows_of(kinds, chosen, draw)}
    table = pa.table(columns | {"label": np.array(labels)[chosen]})
    return (
        _with_sparse_attacks(table, start_us, draw) if day == _THURSDAY and count >= _FEWEST_FLOWS_FOR_THEM else table
    )


def _with_sparse_attacks(day: pa.Table, start_us: int, draw: np.random.Generator) -> pa.Table:
    """They take the place of as many benign flows."""
    attacks = []
    for family, kind, begins, count, gap_s in _SPARSE_ATTACKS:
        begins_us = start_us + begins * (_HOURS[1] - _HOURS[0]) * HOUR_US
        times = (begins_us + np.cumsum(gap_s * 1e6 * draw.uniform(0.8, 1.2, count))).astype(np.int64)
        flows = flows_of([kind], np.zeros(count, int), draw)
        attacks.append(
            pa.table({"timestamp": pa.array(times, day["timestamp"].type), **flows, "label": [family] * count})
        )
    benign = np.flatnonzero(day["label"].to_numpy() == "benign")
    kept = np.delete(np.arange(len(day)), draw.choice(benign, sum(map(len, attacks)), replace=False))
    return pa.concat_tables([day.take(kept), *attacks]).sort_by("timestamp")


def drifted(kind: Kind, amount: float) -> Kind:
    """The same service on a slower link, with larger replies."""
    return replace(
        kind, duration_s=kind.duration_s * (1 + 2 * amount), sizes=(kind.sizes[0], kind.sizes[1] * (1 + amount / 2))
    )


def flows_of(kinds: list[Kind], chosen: np.ndarray, draw: np.random.Generator) -> dict[str, np.ndarray]:
    def typical(name: str) -> np.ndarray:
        return np.array([getattr(kind, name) for kind in kinds])[chosen].T

    def varied(values: np.ndarray) -> np.ndarray:
        return values * np.exp(typical("spread") * draw.standard_normal(values.shape))

    def hosts(name: str, most: int) -> np.ndarray:
        numbers = draw.integers(10, most, len(chosen))
        return np.array([pattern.format(number) for pattern, number in zip(typical(name), numbers, strict=True)])

    packets = np.ceil(varied(typical("packets")))
    sizes = np.round(varied(typical("sizes")).clip(max=2900))
    duration = np.ceil(varied(typical("duration_s")) * 1e6)
    total = packets.sum(axis=0)
    is_tcp = typical("protocol") == 6
    gap = duration / np.maximum(total - 1, 1)
    mean_size = (packets * sizes).sum(axis=0) / total
    talks = is_tcp & (total > 4)
    return {
        "src_ip": hosts("source", 40),
        "dst_ip": hosts("destination", 200),
        "src_port": draw.integers(32768, 61000, len(chosen)),
        "dst_port": np.where(typical("port") > 0, typical("port"), draw.integers(1, 10_000, len(chosen))),
        "protocol": typical("protocol"),
        "flow_duration": duration,
        "pkt_count_fwd": packets[0],
        "pkt_count_bwd": packets[1],
        "byte_count_fwd": packets[0] * sizes[0],
        "byte_count_bwd": packets[1] * sizes[1],
        "pkt_len_min": np.where(is_tcp, 0, sizes[0]),
        "pkt_len_max": np.round(sizes.max(axis=0) * (1 + talks * 0.5)),
        "pkt_len_mean": np.round(mean_size, 2),
        "pkt_len_std": np.round(varied(mean_size) * talks, 2),
        "iat_mean": np.round(gap),
        "iat_std": np.round(varied(gap) * (total > 2)),
        "iat_max": np.round(np.minimum(varied(gap * np.sqrt(total)), duration)),
        "flag_syn": is_tcp * (1 + talks),
        "flag_ack": is_tcp * (total - 1),
        "flag_fin": talks * 2,
        "flag_rst": (is_tcp & ~talks) * 1,
        "flag_psh": np.round(talks * total / 3),
        "fwd_header_len": packets[0] * np.where(is_tcp, 32, 8),
        "init_win_fwd": np.where(is_tcp, typical("window"), -1),
    }
