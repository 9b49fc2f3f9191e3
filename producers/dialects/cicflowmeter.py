"""CICFlowMeter in all its spellings, and the data sets made with it."""

from dataclasses import replace
from datetime import date

from producers.dialects.dialect import Capture, Dialect

_EITHER_WAY = {
    "{w}_pkt_rate": "{w} Packets/s|{w} Pkts/s",
    "subflow_{w}_pkts": "Subflow {w} Packets|Subflow {w} Pkts",
    "subflow_{w}_bytes": "Subflow {w} Bytes|Subflow {w} Byts",
    "{w}_pkt_len_min": "{w} Packet Length Min|{w} Pkt Len Min",
    "{w}_pkt_len_max": "{w} Packet Length Max|{w} Pkt Len Max",
    "{w}_pkt_len_mean": "{w} Packet Length Mean|{w} Pkt Len Mean",
    "{w}_pkt_len_std": "{w} Packet Length Std|{w} Pkt Len Std",
    "byte_count_{w}": "Total Length of {w} Packets|Total Length of {w} Packet|TotLen {w} Pkts|{w} Packets Length Total",
    "{w}_iat_total": "{w} IAT Total|{w} IAT Tot",
    "{w}_iat_mean": "{w} IAT Mean",
    "{w}_iat_std": "{w} IAT Std",
    "{w}_iat_max": "{w} IAT Max",
    "{w}_iat_min": "{w} IAT Min",
    "{w}_flag_psh": "{w} PSH Flags",
    "{w}_flag_urg": "{w} URG Flags",
    "{w}_header_len": "{w} Header Length|{w} Header Len",
    "{w}_seg_size_mean": "Avg {w} Segment Size|{w} Segment Size Avg|{w} Seg Size Avg",
    "{w}_bulk_bytes": "{w} Avg Bytes/Bulk|{w} Bytes/Bulk Avg|{w} Byts/b Avg",
    "{w}_bulk_pkts": "{w} Avg Packets/Bulk|{w} Packet/Bulk Avg|{w} Pkts/b Avg",
    "{w}_bulk_rate": "{w} Avg Bulk Rate|{w} Bulk Rate Avg|{w} Blk Rate Avg",
}
_STATISTICS = ("mean", "std", "max", "min")

_FEATURES = {
    "flow_duration": "Flow Duration",
    "pkt_count_fwd": "Total Fwd Packets|Total Fwd Packet|Tot Fwd Pkts",
    "pkt_count_bwd": "Total Backward Packets|Total Bwd packets|Tot Bwd Pkts",
    "pkt_rate": "Flow Packets/s|Flow Pkts/s",
    "byte_rate": "Flow Bytes/s|Flow Byts/s",
    "pkt_len_min": "Min Packet Length|Packet Length Min|Pkt Len Min",
    "pkt_len_max": "Max Packet Length|Packet Length Max|Pkt Len Max",
    "pkt_len_mean": "Packet Length Mean|Pkt Len Mean",
    "pkt_len_std": "Packet Length Std|Pkt Len Std",
    "pkt_len_var": "Packet Length Variance|Pkt Len Var",
    "flag_cwr": "CWE Flag Count|CWR Flag Count",
    "down_up_ratio": "Down/Up Ratio",
    "pkt_size_mean": "Average Packet Size|Pkt Size Avg|Avg Packet Size",
    "init_win_fwd": "Init_Win_bytes_forward|FWD Init Win Bytes|Init Fwd Win Byts|Init Fwd Win Bytes",
    "init_win_bwd": "Init_Win_bytes_backward|Bwd Init Win Bytes|Init Bwd Win Byts|Init Bwd Win Bytes",
    "fwd_data_pkts": "act_data_pkt_fwd|Fwd Act Data Pkts|Fwd Act Data Packets",
    "fwd_seg_size_min": "min_seg_size_forward|Fwd Seg Size Min",
    **{f"iat_{statistic}": f"Flow IAT {statistic}" for statistic in _STATISTICS},
    **{f"{span}_{statistic}": f"{span} {statistic}" for span in ("active", "idle") for statistic in _STATISTICS},
    **{
        f"flag_{flag}": f"{flag} Flag Count|{flag} Flag Cnt"
        for flag in ("syn", "ack", "fin", "rst", "psh", "urg", "ece")
    },
    **{name.format(w=way): names.format(w=way) for way in ("fwd", "bwd") for name, names in _EITHER_WAY.items()},
}

_JAVA = Dialect(
    name="cicflowmeter",
    signature=(),
    features=_FEATURES,
    headers={
        "time_us": "Timestamp",
        "src_ip": "Src IP|Source IP",
        "dst_ip": "Dst IP|Destination IP",
        "src_port": "Src Port|Source Port",
        "dst_port": "Dst Port|Destination Port",
        "protocol": "Protocol",
    },
    label="Label|labels|Attack Type|Attack Label|Class",
    is_data_set=True,
    sort_by_time=True,
    may_count_seconds=True,
    captures=(
        Capture(date(2017, 7, 3), date(2017, 7, 7), utc_offset_hours=-3),  # CIC-IDS-2017
        Capture(date(2018, 2, 14), date(2018, 3, 2), utc_offset_hours=0),  # CSE-CIC-IDS2018 names no time zone
    ),
)

# The most particular signature comes first.
DIALECTS = (
    replace(_JAVA, name="cicids2017-corrected", signature=("Total TCP Flow Time|Attempted Category",), captures=()),
    replace(_JAVA, name="bccc2024", signature=("Attack Name",), family="Attack Name"),
    replace(_JAVA, name="cic-ddos2019", signature=("SimillarHTTP|Inbound",)),
    replace(
        _JAVA,
        name="cicids2017",
        signature=("Total Backward Packets|Init_Win_bytes_forward",),
        notes=("flag columns of this release are 0 or 1, not counts: do not mix it with later ones in training",),
    ),
    replace(_JAVA, signature=("Flow ID",)),
    replace(
        _JAVA,
        name="cicflowmeter-python",
        signature=("tot_fwd_pkts", "src_ip"),
        notes=("packet lengths include headers, where the Java meter counts payload only",),
    ),
    replace(_JAVA, name="cse-cic-ids2018", signature=("Tot Fwd Pkts",)),
    _JAVA,
)
