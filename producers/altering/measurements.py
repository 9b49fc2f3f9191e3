"""Changes to how flows are measured. Each alters some flows' features in place, attacks and benign ones alike.

They work on flows and not on packets, so they approximate what a real meter would report.
"""

from collections.abc import Iterator

import numpy as np

from detector.flows.batch import SECOND_US
from detector.flows.vocabulary import MEASUREMENTS, TIME_FEATURES
from producers.altering.change import WAYS, Change, NamedFlows, ratio

_HEADER_BYTES = 54  # Ethernet, IPv4 and TCP, without options
_SAMPLED_SHARE = 0.25
_TIMEOUT_US = 10 * SECOND_US  # CICFlowMeter's is 120 seconds
_SLOWDOWN = 4


class OneDirection(Change):
    """Every backward column is 0, and the totals follow. Statistics over both directions stay as they were."""

    def alter(self, flows: NamedFlows, draw: np.random.Generator) -> None:
        for name in _named("bwd"):
            flows[name] = 0
        flows.update_totals()


class HeaderBytes(Change):
    """Sizes are whole frames, and no longer payloads."""

    def alter(self, flows: NamedFlows, draw: np.random.Generator) -> None:
        for name in ("pkt_len_min", "pkt_len_max", "pkt_len_mean", "pkt_size_mean"):
            flows[name] += _HEADER_BYTES
        for way in WAYS:
            packets = flows[f"pkt_count_{way}"]
            flows[f"byte_count_{way}"] += _HEADER_BYTES * packets
            flows[f"subflow_{way}_bytes"] += _HEADER_BYTES * flows[f"subflow_{way}_pkts"]
            for size in ("pkt_len_min", "pkt_len_max", "pkt_len_mean", "seg_size_mean"):
                flows[f"{way}_{size}"] += _HEADER_BYTES * (packets > 0)
        flows.update_totals()


class Sampling(Change):
    """One packet in four is seen. Every flow keeps its first, so that all detectors judge the same flows."""

    def alter(self, flows: NamedFlows, draw: np.random.Generator) -> None:
        packets = {way: np.nan_to_num(flows[f"pkt_count_{way}"]).clip(0, 1e9).astype(np.int64) for way in WAYS}
        first = np.minimum(packets["fwd"], 1)
        seen = {
            "fwd": first + draw.binomial(packets["fwd"] - first, _SAMPLED_SHARE),
            "bwd": draw.binomial(packets["bwd"], _SAMPLED_SHARE),
        }
        for prefix, before, after in (
            ("", packets["fwd"] + packets["bwd"], seen["fwd"] + seen["bwd"]),
            *((f"{way}_", packets[way], seen[way]) for way in WAYS),
        ):
            for statistic in ("min", "mean"):  # the same time is divided among fewer gaps
                flows[f"{prefix}iat_{statistic}"] *= ratio(before - 1, after - 1)
        _keep_packets(flows, seen)


class ShortTimeout(Change):
    """Flows are cut after 10 seconds. Only each one's first record is kept."""

    def alter(self, flows: NamedFlows, draw: np.random.Generator) -> None:
        share = np.nan_to_num(np.minimum(_TIMEOUT_US / flows["flow_duration"].clip(1), 1), nan=1)
        for name in TIME_FEATURES:
            flows[name] = np.minimum(flows[name], _TIMEOUT_US)
        for name in _named("idle_", "active_"):
            flows[name] *= share == 1
        _keep_packets(flows, {way: np.ceil(flows[f"pkt_count_{way}"] * share) for way in WAYS})


class SlowLinks(Change):
    """Everything takes four times as long."""

    def alter(self, flows: NamedFlows, draw: np.random.Generator) -> None:
        for name in TIME_FEATURES:
            flows[name] *= _SLOWDOWN
        for name in _named("_rate"):
            flows[name] /= _SLOWDOWN


def _keep_packets(flows: NamedFlows, kept: dict[str, np.ndarray]) -> None:
    """Each flow as if it had only so many of its packets, each way."""
    total = kept["fwd"] + kept["bwd"]
    total_share = ratio(total, flows["pkt_count_total"])
    for name in _named("flag_"):
        flows[name] = np.ceil(flows[name] * total_share)
    for way in WAYS:
        share = ratio(kept[way], flows[f"pkt_count_{way}"])
        for name in ("pkt_count_{}", "byte_count_{}", "{}_header_len", "subflow_{}_pkts", "subflow_{}_bytes"):
            flows[name.format(way)] = np.round(flows[name.format(way)] * share)
        for name in _named(f"{way}_pkt_len", f"{way}_seg_size_mean"):
            flows[name] *= kept[way] > 0
        for name in _named(f"{way}_iat", f"{way}_pkt_len_std"):
            flows[name] *= kept[way] > 1
    flows["fwd_data_pkts"] = np.minimum(flows["fwd_data_pkts"], kept["fwd"])
    flows["down_up_ratio"] = np.floor(ratio(kept["bwd"], kept["fwd"]))
    for name in (*TIME_FEATURES, "pkt_len_std", "pkt_len_var"):
        flows[name] *= total > 1
    flows.update_totals()


def _named(*parts: str) -> Iterator[str]:
    return (name for name in MEASUREMENTS if any(part in name for part in parts))
