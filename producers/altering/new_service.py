"""A service that the network did not have before: generated video calls, from many of its hosts."""

import numpy as np

from detector.flows.addresses import addresses_of
from detector.flows.batch import PROTOCOLS, SECOND_US, FlowBatch
from producers.altering.measurements import Features

SHARE = 0.15
"""One call for about every seventh flow."""
_PORT = 3478  # STUN and TURN
_RELAYS = [f"198.51.100.{number}" for number in range(240, 248)]
_UDP_HEADER_BYTES = 8


def calls_beside(flows: FlowBatch, draw: np.random.Generator) -> FlowBatch:
    """One call for each of `flows`, at its time, from its source, and with the features that it has."""
    calls = flows[np.arange(len(flows))]
    headers = calls.headers
    relays = addresses_of(_RELAYS)[draw.integers(len(_RELAYS), size=len(calls))]
    headers["dst_ip"] = np.where(headers["dst_ip"] == b"", b"", relays)
    headers["dst_port"] = np.where(headers["dst_port"] < 0, -1, _PORT)
    headers["protocol"] = np.where(headers["protocol"] < 0, -1, PROTOCOLS["udp"])

    def around(typical: float, spread: float) -> np.ndarray:
        return typical * draw.lognormal(0, spread, len(calls))

    calls.values[:] = calls.values * 0
    features = Features(calls.values)
    duration_us = np.minimum(around(15 * SECOND_US, 1.2), 120 * SECOND_US)
    features["flow_duration"] = duration_us
    packets = {way: np.ceil(duration_us / SECOND_US * around(8, 0.8)) + 1 for way in ("fwd", "bwd")}
    sizes = {way: around(400, 0.6).clip(60, 1200) for way in packets}
    for way in packets:
        features[f"pkt_count_{way}"] = features[f"subflow_{way}_pkts"] = packets[way]
        features[f"byte_count_{way}"] = features[f"subflow_{way}_bytes"] = np.round(packets[way] * sizes[way])
        features[f"{way}_header_len"] = _UDP_HEADER_BYTES * packets[way]
        features[f"{way}_seg_size_mean"] = sizes[way]
        features[f"{way}_iat_total"] = duration_us
        features[f"init_win_{way}"] = -1
        _spread(features, f"{way}_pkt_len", sizes[way], 0.3)
        _spread(features, f"{way}_iat", duration_us / (packets[way] - 1), 0.45)
    total = packets["fwd"] + packets["bwd"]
    mean_size = (packets["fwd"] * sizes["fwd"] + packets["bwd"] * sizes["bwd"]) / total
    _spread(features, "pkt_len", mean_size, 0.35)
    _spread(features, "iat", duration_us / (total - 1), 0.45)
    features["pkt_len_var"] = features["pkt_len_std"] ** 2
    features["pkt_size_mean"] = mean_size
    features["fwd_data_pkts"] = packets["fwd"] - 1
    features["fwd_seg_size_min"] = _UDP_HEADER_BYTES
    features["down_up_ratio"] = packets["bwd"] // packets["fwd"]
    features.update_totals()
    return calls


def _spread(features: Features, prefix: str, mean: np.ndarray, variation: float) -> None:
    features[f"{prefix}_mean"] = mean
    features[f"{prefix}_std"] = mean * variation
    features[f"{prefix}_min"] = mean * (1 - 2 * variation)
    features[f"{prefix}_max"] = mean * (1 + 2 * variation)
