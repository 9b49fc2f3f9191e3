"""The names of everything measured about a flow. Times are microseconds, rates per second and sizes bytes.

Checkpoints, messages and snapshots refer to features by these names, so a name never changes its meaning.
"""

from collections.abc import Iterable
from functools import cache

# fmt: off
SLOTS: tuple[str, ...] = (
    "flow_duration", "pkt_count_fwd", "pkt_count_bwd", "byte_count_fwd", "byte_count_bwd", "pkt_rate", "byte_rate",
    "fwd_pkt_rate", "bwd_pkt_rate", "fwd_byte_rate", "bwd_byte_rate", "pkt_count_total", "byte_count_total",
    "fwd_pkt_len_total", "bwd_pkt_len_total", "subflow_fwd_pkts", "subflow_bwd_pkts",
    "pkt_len_min", "pkt_len_max", "pkt_len_mean", "pkt_len_std", "pkt_len_var",
    "fwd_pkt_len_min", "fwd_pkt_len_max", "fwd_pkt_len_mean", "fwd_pkt_len_std",
    "bwd_pkt_len_min", "bwd_pkt_len_max", "bwd_pkt_len_mean", "bwd_pkt_len_std",
    "iat_mean", "iat_std", "iat_max", "iat_min", "fwd_iat_mean", "fwd_iat_std", "bwd_iat_mean", "bwd_iat_std",
    "flag_syn", "flag_ack", "flag_fin", "flag_rst", "flag_psh", "flag_urg",
    "fwd_header_len", "init_win_fwd",
)
"""The 46 canonical slots of BRIDGE (Bhilwarawala et al. 2026), in their published order."""

EXTRAS: tuple[str, ...] = (
    "fwd_iat_total", "fwd_iat_max", "fwd_iat_min", "bwd_iat_total", "bwd_iat_max", "bwd_iat_min",
    "fwd_flag_psh", "bwd_flag_psh", "fwd_flag_urg", "bwd_flag_urg", "flag_cwr", "flag_ece",
    "bwd_header_len", "down_up_ratio", "pkt_size_mean", "fwd_seg_size_mean", "bwd_seg_size_mean",
    "fwd_bulk_bytes", "fwd_bulk_pkts", "fwd_bulk_rate", "bwd_bulk_bytes", "bwd_bulk_pkts", "bwd_bulk_rate",
    "subflow_fwd_bytes", "subflow_bwd_bytes", "init_win_bwd", "fwd_data_pkts", "fwd_seg_size_min",
    "active_mean", "active_std", "active_max", "active_min", "idle_mean", "idle_std", "idle_max", "idle_min",
)
"""The CICFlowMeter measurements that have no canonical slot."""
# fmt: on

LATER: tuple[str, ...] = ()
"""New features go here. The two lists above are frozen, since flows' ids digest them."""

MEASUREMENTS = SLOTS + EXTRAS + LATER
PORT = "dst_port"
"""TAD-IDS reads the destination port, and no other network does. It is copied from the flow's header for windows."""
FEATURES = (*MEASUREMENTS, PORT)
FORMAT_1_FEATURES = (*SLOTS, *EXTRAS, PORT)
COLUMN = {name: index for index, name in enumerate(FEATURES)}
TIME_FEATURES = tuple(
    name for name in FEATURES if name == "flow_duration" or "iat_" in name or name.startswith(("active_", "idle_"))
)


def columns_of(names: Iterable[str], own: tuple[str, ...] = ()) -> list[int]:
    """In values whose last columns are the user's `own` features."""
    return [len(FEATURES) + own.index(name) if name in own else COLUMN[name] for name in names]


@cache
def unit_of(name: str) -> str:
    """Empty for a count of flags, a ratio, or a user's own feature."""
    if name not in COLUMN:
        return ""
    if name in TIME_FEATURES:
        return "us"
    if name.endswith("_rate"):
        return "packets/s" if "pkt" in name else "bytes/s"
    if any(word in name for word in ("byte", "_len", "_size", "_win")):
        return "bytes squared" if name.endswith("_var") else "bytes"
    return "packets" if "pkt" in name else ""
