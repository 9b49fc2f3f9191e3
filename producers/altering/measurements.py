"""Changes to how flows are measured. Each alters some flows' features in place, attacks and benign ones alike.

They work on flows and not on packets, so they approximate what a real meter would report.
"""

from collections.abc import Iterator

import numpy as np

from detector.flows.batch import SECOND_US
from detector.flows.vocabulary import COLUMN, MEASUREMENTS, TIME_FEATURES

_HEADER_BYTES = 54  # Ethernet, IPv4 and TCP, without options
_SAMPLED_SHARE = 0.25
_TIMEOUT_US = 10 * SECOND_US  # CICFlowMeter's is 120 seconds
_SLOWDOWN = 4
_WAYS = ("fwd", "bwd")


class Features:
    """Flows' values by name. A feature that the sensor does not measure stays absent, whatever it is set to."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[:, COLUMN[name]].copy()

    def __setitem__(self, name: str, new: np.ndarray | float) -> None:
        """Where `new` rests on an absent feature, the old value stays."""
        column = self.values[:, COLUMN[name]]
        np.copyto(column, new, where=~np.isnan(column) & ~np.isnan(new), casting="same_kind")

    def update_totals(self) -> None:
        """After a change to packets, bytes or duration."""
        self["pkt_count_total"] = self["pkt_count_fwd"] + self["pkt_count_bwd"]
        self["byte_count_total"] = self["byte_count_fwd"] + self["byte_count_bwd"]
        seconds = self["flow_duration"] / SECOND_US
        self["pkt_rate"] = _ratio(self["pkt_count_total"], seconds)
        self["byte_rate"] = _ratio(self["byte_count_total"], seconds)
        for way in _WAYS:
            self[f"{way}_pkt_len_total"] = self[f"byte_count_{way}"]
            self[f"{way}_pkt_rate"] = _ratio(self[f"pkt_count_{way}"], seconds)
            self[f"{way}_byte_rate"] = _ratio(self[f"byte_count_{way}"], seconds)


def lose_one_direction(flows: Features, _: np.random.Generator) -> None:
    """Every backward column is 0, and the totals follow. Statistics over both directions stay as they were."""
    for name in _named("bwd"):
        flows[name] = 0
    flows.update_totals()


def count_header_bytes(flows: Features, _: np.random.Generator) -> None:
    """Sizes are whole frames, and no longer payloads."""
    for name in ("pkt_len_min", "pkt_len_max", "pkt_len_mean", "pkt_size_mean"):
        flows[name] += _HEADER_BYTES
    for way in _WAYS:
        packets = flows[f"pkt_count_{way}"]
        flows[f"byte_count_{way}"] += _HEADER_BYTES * packets
        flows[f"subflow_{way}_bytes"] += _HEADER_BYTES * flows[f"subflow_{way}_pkts"]
        for size in ("pkt_len_min", "pkt_len_max", "pkt_len_mean", "seg_size_mean"):
            flows[f"{way}_{size}"] += _HEADER_BYTES * (packets > 0)
    flows.update_totals()


def sample_packets(flows: Features, draw: np.random.Generator) -> None:
    """One packet in four is seen. Every flow keeps its first, so that all detectors judge the same flows."""
    packets = {way: np.nan_to_num(flows[f"pkt_count_{way}"]).clip(0, 1e9).astype(np.int64) for way in _WAYS}
    first = np.minimum(packets["fwd"], 1)
    seen = {
        "fwd": first + draw.binomial(packets["fwd"] - first, _SAMPLED_SHARE),
        "bwd": draw.binomial(packets["bwd"], _SAMPLED_SHARE),
    }
    for prefix, before, after in (
        ("", packets["fwd"] + packets["bwd"], seen["fwd"] + seen["bwd"]),
        *((f"{way}_", packets[way], seen[way]) for way in _WAYS),
    ):
        for statistic in ("min", "mean"):  # the same time is divided among fewer gaps
            flows[f"{prefix}iat_{statistic}"] *= _ratio(before - 1, after - 1)
    _keep_packets(flows, seen)


def shorten_timeout(flows: Features, _: np.random.Generator) -> None:
    """Flows are cut after 10 seconds. Only each one's first record is kept."""
    share = np.nan_to_num(np.minimum(_TIMEOUT_US / flows["flow_duration"].clip(1), 1), nan=1)
    for name in TIME_FEATURES:
        flows[name] = np.minimum(flows[name], _TIMEOUT_US)
    for name in _named("idle_", "active_"):
        flows[name] *= share == 1
    _keep_packets(flows, {way: np.ceil(flows[f"pkt_count_{way}"] * share) for way in _WAYS})


def slow_links(flows: Features, _: np.random.Generator) -> None:
    """Everything takes four times as long."""
    for name in TIME_FEATURES:
        flows[name] *= _SLOWDOWN
    for name in _named("_rate"):
        flows[name] /= _SLOWDOWN


def _keep_packets(flows: Features, kept: dict[str, np.ndarray]) -> None:
    """Each flow as if it had only so many of its packets, each way."""
    total = kept["fwd"] + kept["bwd"]
    total_share = _ratio(total, flows["pkt_count_total"])
    for name in _named("flag_"):
        flows[name] = np.ceil(flows[name] * total_share)
    for way in _WAYS:
        share = _ratio(kept[way], flows[f"pkt_count_{way}"])
        for name in ("pkt_count_{}", "byte_count_{}", "{}_header_len", "subflow_{}_pkts", "subflow_{}_bytes"):
            flows[name.format(way)] = np.round(flows[name.format(way)] * share)
        for name in _named(f"{way}_pkt_len", f"{way}_seg_size_mean"):
            flows[name] *= kept[way] > 0
        for name in _named(f"{way}_iat", f"{way}_pkt_len_std"):
            flows[name] *= kept[way] > 1
    flows["fwd_data_pkts"] = np.minimum(flows["fwd_data_pkts"], kept["fwd"])
    flows["down_up_ratio"] = np.floor(_ratio(kept["bwd"], kept["fwd"]))
    for name in (*TIME_FEATURES, "pkt_len_std", "pkt_len_var"):
        flows[name] *= total > 1
    flows.update_totals()


def _named(*parts: str) -> Iterator[str]:
    return (name for name in MEASUREMENTS if any(part in name for part in parts))


def _ratio(amount: np.ndarray, base: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(base <= 0, 0, amount / base)
