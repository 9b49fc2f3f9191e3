"""The BRIDGE data sets that CICFlowMeter did not make. docs/inputs.md gives the mappings left out, and why."""

from dataclasses import replace

from producers.dialects.dialect import Dialect

_UNSW = Dialect(
    name="unsw-nb15",
    signature=("sttl|smean|smeansz|sinpkt|Sintpkt",),
    features={
        "flow_duration": "dur",
        "pkt_count_fwd": "spkts",
        "pkt_count_bwd": "dpkts",
        "byte_count_fwd": "sbytes",
        "byte_count_bwd": "dbytes",
        "fwd_pkt_len_mean": "smean|smeansz",
        "bwd_pkt_len_mean": "dmean|dmeansz",
        "fwd_iat_mean": "sinpkt|Sintpkt",
        "bwd_iat_mean": "dinpkt|Dintpkt",
    },
    units={"flow_duration": 1e6, "fwd_iat_mean": 1e3, "bwd_iat_mean": 1e3},
    headers={
        "time_us": "Stime",
        "src_ip": "srcip",
        "dst_ip": "dstip",
        "src_port": "sport",
        "dst_port": "dsport",
        "protocol": "proto",
        "state": "state",
        "service": "service",
    },
    family="attack_cat",
    is_data_set=True,
    notes=("byte counts include headers", "the partitions are sorted by label, so their order shows no real drift"),
)

# fmt: off
_UNSW_RAW_COLUMNS = (
    "srcip", "sport", "dstip", "dsport", "proto", "state", "dur", "sbytes", "dbytes", "sttl", "dttl", "sloss", "dloss",
    "service", "sload", "dload", "spkts", "dpkts", "swin", "dwin", "stcpb", "dtcpb", "smeansz", "dmeansz",
    "trans_depth", "res_bdy_len", "sjit", "djit", "stime", "ltime", "sintpkt", "dintpkt", "tcprtt", "synack", "ackdat",
    "is_sm_ips_ports", "ct_state_ttl", "ct_flw_http_mthd", "is_ftp_login", "ct_ftp_cmd", "ct_srv_src", "ct_srv_dst",
    "ct_dst_ltm", "ct_src_ltm", "ct_src_dport_ltm", "ct_dst_sport_ltm", "ct_dst_src_ltm", "attack_cat", "label",
)
# fmt: on

DIALECTS = (
    replace(
        _UNSW,
        name="unsw-nb15-raw",
        signature=(*_UNSW.signature, "srcip|Stime"),
        header_row=_UNSW_RAW_COLUMNS,
        bare_line=r'"? *[0-9a-f]*[.:][0-9a-f.:]+',
        notes=_UNSW.notes[:1],
    ),
    _UNSW,
    Dialect(
        name="ciciomt2024",
        signature=("Tot sum",),
        features={
            "byte_count_total": "Tot sum",
            "pkt_rate": "Rate",
            "pkt_len_min": "Min",
            "pkt_len_max": "Max",
            "pkt_len_mean": "AVG",
            "pkt_len_std": "Std",
            "flag_syn": "syn_count",
            "flag_fin": "fin_count",
        },
        label_in_file_name=True,
        is_data_set=True,
        notes=("rows are averages over a few packets, not flows",),
    ),
)
