"""A service that the network did not have before: generated video calls, from many of its hosts."""

import numpy as np

from detector.flows.batch import PROTOCOLS, SECOND_US
from producers.altering.change import Change, NamedFlows

_PORT = 3478  # STUN and TURN
_RELAYS = np.array([f"198.51.100.{number}" for number in range(240, 248)])
_UDP_HEADER_BYTES = 8


class NewService(Change):
    """Each call has the time and the source of the flow that it follows."""

    added_share = 0.15  # one call for about every seventh flow

    def add(self, flows: NamedFlows, draw: np.random.Generator) -> None:
        flows["dst_ip"] = _RELAYS[draw.integers(len(_RELAYS), size=len(flows))]
        flows["dst_port"] = _PORT
        flows["protocol"] = PROTOCOLS["udp"]

        def around(typical: float, spread: float) -> np.ndarray:
            return typical * draw.lognormal(0, spread, len(flows))

        flows.clear()
        duration_us = np.minimum(around(15 * SECOND_US, 1.2), 120 * SECOND_US)
        flows["flow_duration"] = duration_us
        packets = {way: np.ceil(duration_us / SECOND_US * around(8, 0.8)) + 1 for way in ("fwd", "bwd")}
        sizes = {way: around(400, 0.6).clip(60, 1200) for way in packets}
        for way in packets:
            flows[f"pkt_count_{way}"] = flows[f"subflow_{way}_pkts"] = packets[way]
            flows[f"byte_count_{way}"] = flows[f"subflow_{way}_bytes"] = np.round(packets[way] * sizes[way])
            flows[f"{way}_header_len"] = _UDP_HEADER_BYTES * packets[way]
            flows[f"{way}_seg_size_mean"] = sizes[way]
            flows[f"{way}_iat_total"] = duration_us
            flows[f"init_win_{way}"] = -1
            _spread(flows, f"{way}_pkt_len", sizes[way], 0.3)
            _spread(flows, f"{way}_iat", duration_us / (packets[way] - 1), 0.45)
        total = packets["fwd"] + packets["bwd"]
        mean_size = (packets["fwd"] * sizes["fwd"] + packets["bwd"] * sizes["bwd"]) / total
        _spread(flows, "pkt_len", mean_size, 0.35)
        _spread(flows, "iat", duration_us / (total - 1), 0.45)
        flows["pkt_len_var"] = flows["pkt_len_std"] ** 2
        flows["pkt_size_mean"] = mean_size
        flows["fwd_data_pkts"] = packets["fwd"] - 1
        flows["fwd_seg_size_min"] = _UDP_HEADER_BYTES
        flows["down_up_ratio"] = packets["bwd"] // packets["fwd"]
        flows.update_totals()


def _spread(flows: NamedFlows, prefix: str, mean: np.ndarray, variation: float) -> None:
    flows[f"{prefix}_mean"] = mean
    flows[f"{prefix}_std"] = mean * variation
    flows[f"{prefix}_min"] = mean * (1 - 2 * variation)
    flows[f"{prefix}_max"] = mean * (1 + 2 * variation)
