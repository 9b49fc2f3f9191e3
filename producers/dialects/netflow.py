"""NetFlow, IPFIX and sFlow as collectors write them, and the research sets that were released as NetFlow."""

from producers.dialects.dialect import Dialect

_HEADERS_NOTE = "byte counts include IP headers"

# fmt: off
_NFDUMP_COLUMNS = (
    "ts", "te", "td", "sa", "da", "sp", "dp", "pr", "flg", "fwd", "stos", "ipkt", "ibyt", "opkt", "obyt", "in", "out",
    "sas", "das", "smk", "dmk", "dtos", "dir", "nh", "nhb", "svln", "dvln", "ismc", "odmc", "idmc", "osmc",
    *(f"mpls{number}" for number in range(1, 11)), "cl", "sl", "al", "ra", "eng", "exid", "tr",
)
# fmt: on

DIALECTS = (
    Dialect(
        name="goflow2",
        signature=("time_received_ns|time_received|time_flow_start_ns", "src_addr|sampler_address"),
        features={"pkt_count_fwd": "packets", "byte_count_fwd": "bytes"},
        headers={
            # Akvorado, which is built on goflow2, keeps no other time than that of receipt.
            "time_us": "time_flow_start_ns|time_flow_start_ms|time_flow_start|time_received_ns|time_received",
            "end": "time_flow_end_ns|time_flow_end_ms|time_flow_end",
            "received": "time_received_ns|time_received",
            "src_ip": "src_addr",
            "dst_ip": "dst_addr",
            "src_port": "src_port",
            "dst_port": "dst_port",
            "protocol": "proto",
            "client_flags": "tcp_flags",
            "icmp_type": "icmp_type",
            "icmp_code": "icmp_code",
            "sampling": "sampling_rate",
            "observer": "sampler_address|exporter_address",
        },
        is_sensor=True,
        is_one_way=True,
        counts_headers=True,
        icmp_ports="in destination",
        notes=(_HEADERS_NOTE,),
    ),
    Dialect(
        name="nfdump",
        signature=("ipkt|in_packets|firstSeen", "sa|src4_addr|src6_addr|srcAddr"),
        features={
            "flow_duration": "td|duration",
            "pkt_count_fwd": "ipkt|in_packets|packets",
            "pkt_count_bwd": "opkt|out_packets",
            "byte_count_fwd": "ibyt|in_bytes|bytes",
            "byte_count_bwd": "obyt|out_bytes",
        },
        units={"flow_duration": 1e6},
        headers={
            "time_us": "ts|first|t_first|firstSeen",
            "end": "te|last|t_last|lastSeen",
            "received": "tr|received",
            "src_ip": "sa|src4_addr|src6_addr|srcAddr",
            "dst_ip": "da|dst4_addr|dst6_addr|dstAddr",
            "src_port": "sp|src_port",
            "dst_port": "dp|dst_port",
            "protocol": "pr|proto",
            "client_flags": "flg|tcp_flags|flags",
            "icmp_type": "icmp_type",
            "icmp_code": "icmp_code",
            "observer": "ra|ip4_router|ip6_router",
        },
        label="",  # its `label` names the filter that matched
        is_sensor=True,
        is_one_way=True,
        counts_headers=True,
        icmp_ports="in destination",
        header_row=_NFDUMP_COLUMNS,
        bare_line=r"\d{4}-\d\d-\d\d \d\d:",
        summary="Summary",
        notes=(
            _HEADERS_NOTE,
            "nfcapd has already multiplied sampled counts by their rate",
            "nfdump prints local time, which is taken as UTC; run it with TZ=UTC",
        ),
    ),
    Dialect(
        name="nf-datasets",
        signature=("IN_PKTS", "OUT_PKTS"),
        features={
            "flow_duration": "FLOW_DURATION_MILLISECONDS",
            "pkt_count_fwd": "IN_PKTS",
            "pkt_count_bwd": "OUT_PKTS",
            "byte_count_fwd": "IN_BYTES",
            "byte_count_bwd": "OUT_BYTES",
            "pkt_len_min": "SHORTEST_FLOW_PKT",
            "pkt_len_max": "LONGEST_FLOW_PKT",
            **{
                f"{way}_iat_{statistic}": f"{direction}_IAT_{word}"
                for way, direction in (("fwd", "SRC_TO_DST"), ("bwd", "DST_TO_SRC"))
                for statistic, word in (("min", "MIN"), ("max", "MAX"), ("mean", "AVG"), ("std", "STDDEV"))
            },
        },
        units={
            "flow_duration": 1e3,
            **{f"{way}_iat_{each}": 1e3 for way in ("fwd", "bwd") for each in ("min", "max", "mean", "std")},
        },
        headers={
            "time_us": "FLOW_START_MILLISECONDS",
            "src_ip": "IPV4_SRC_ADDR",
            "dst_ip": "IPV4_DST_ADDR",
            "src_port": "L4_SRC_PORT",
            "dst_port": "L4_DST_PORT",
            "protocol": "PROTOCOL",
            "client_flags": "CLIENT_TCP_FLAGS",
            "server_flags": "SERVER_TCP_FLAGS",
        },
        family="Attack",
        is_data_set=True,
        notes=(_HEADERS_NOTE,),
    ),
)
