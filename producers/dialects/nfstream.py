"""NFStream, which also meters packet captures for driftgate."""

from producers.dialects.dialect import Dialect

_WAYS = {"": "bidirectional", "fwd_": "src2dst", "bwd_": "dst2src"}
_STATISTICS = {"min": "min", "max": "max", "mean": "mean", "std": "stddev"}
_FEATURES = {
    "flow_duration": "bidirectional_duration_ms",
    "pkt_count_fwd": "src2dst_packets",
    "pkt_count_bwd": "dst2src_packets",
    "byte_count_fwd": "src2dst_bytes",
    "byte_count_bwd": "dst2src_bytes",
    **{
        f"{way}{ours}_{statistic}": f"{direction}_{their_statistic}_{theirs}"
        for ours, theirs in (("pkt_len", "ps"), ("iat", "piat_ms"))
        for way, direction in _WAYS.items()
        for statistic, their_statistic in _STATISTICS.items()
    },
    **{
        f"flag_{flag}": f"bidirectional_{flag}_packets"
        for flag in ("syn", "ack", "fin", "rst", "psh", "urg", "cwr", "ece")
    },
}

DIALECT = Dialect(
    name="nfstream",
    signature=("src2dst_packets",),
    features=_FEATURES,
    units={name: 1e3 for name, column in _FEATURES.items() if column.endswith("_ms")},
    headers={
        "time_us": "bidirectional_first_seen_ms",
        **{name: name for name in ("src_ip", "dst_ip", "src_port", "dst_port", "protocol")},
    },
    sort_by_time=True,
    notes=(
        "times are whole milliseconds; in NFStream's own exports, sizes include headers unless it was told otherwise",
    ),
)
