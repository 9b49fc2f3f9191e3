"""Each feature's name in plain words. The client is the host that began the flow."""

from detector.flows.vocabulary import FEATURES

_SIDES = {"fwd": "from the client", "bwd": "from the server"}
_STATISTICS = {
    "min": "smallest",
    "max": "largest",
    "mean": "mean",
    "std": "spread of",
    "var": "variance of",
    "total": "total",
}
_MEASURES = {
    "flow_duration": "duration",
    "pkt_count": "packets",
    "byte_count": "bytes",
    "pkt_rate": "packets a second",
    "byte_rate": "bytes a second",
    "pkt_len": "packet size",
    "pkt_size": "packet size",
    "seg_size": "segment size",
    "iat": "gap between packets",
    "subflow_pkts": "packets in a burst",
    "subflow_bytes": "bytes in a burst",
    "header_len": "header bytes",
    "init_win": "first TCP window",
    "down_up_ratio": "packets down for each one up",
    "bulk_bytes": "bytes in a bulk transfer",
    "bulk_pkts": "packets in a bulk transfer",
    "bulk_rate": "speed of a bulk transfer",
    "data_pkts": "packets with data",
    "active": "active spell",
    "idle": "idle spell",
    "dst_port": "server port",
}


def _plain(feature: str) -> str:
    words = feature.split("_")
    measure = "_".join(word for word in words if word not in _SIDES and word not in _STATISTICS)
    noun = f"{words[-1].upper()} flags" if measure.startswith("flag_") else _MEASURES[measure]
    statistics = [_STATISTICS[word] for word in words if word in _STATISTICS]
    return " ".join([*statistics, noun, *(_SIDES[word] for word in words if word in _SIDES)])


PLAIN_NAMES = {feature: _plain(feature) for feature in FEATURES}
