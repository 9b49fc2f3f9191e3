"""What live sensors write, and driftgate's own names."""

from detector.flows.batch import UDP
from detector.flows.vocabulary import MEASUREMENTS
from producers.dialects.dialect import Dialect

_EVE_HEADERS = {
    "src_ip": "src_ip",
    "dst_ip": "dest_ip",
    "src_port": "src_port",
    "dst_port": "dest_port",
    "protocol": "proto",
    "icmp_type": "icmp_type",
    "icmp_code": "icmp_code",
    "service": "app_proto",
    "uid": "community_id|flow_id",
}
_PACKETBEAT_PROTOCOLS = "amqp|cassandra|dhcpv4|dns|http|icmp|memcache|mongodb|mysql|nfs|pgsql|redis|sip|thrift|tls"
# fmt: off
_BINETFLOW_COLUMNS = (
    "StartTime", "Dur", "Proto", "SrcAddr", "Sport", "Dir", "DstAddr", "Dport", "State", "sTos", "dTos", "TotPkts",
    "TotBytes", "SrcBytes", "Label",
)
# fmt: on

DIALECTS = (
    Dialect(
        name="zeek",
        signature=("id.orig_h", "conn_state|orig_pkts"),
        features={
            "flow_duration": "duration",
            "pkt_count_fwd": "orig_pkts",
            "pkt_count_bwd": "resp_pkts",
            # Payload, as CICFlowMeter counts it. The *_ip_bytes columns include headers.
            "byte_count_fwd": "orig_bytes",
            "byte_count_bwd": "resp_bytes",
        },
        units={"flow_duration": 1e6},
        headers={
            "time_us": "ts",
            "src_ip": "id.orig_h",
            "dst_ip": "id.resp_h",
            "src_port": "id.orig_p",
            "dst_port": "id.resp_p",
            "protocol": "proto",
            "state": "conn_state",
            "src_side": "local_orig",
            "dst_side": "local_resp",
            "service": "service",
            "uid": "uid|community_id",
            "ip_bytes_fwd": "orig_ip_bytes",
            "ip_bytes_bwd": "resp_ip_bytes",
        },
        family="detailed-label",
        only_rows={"_path|@stream": "|conn|conn_red"},
        is_sensor=True,
        omitted_zeros=("flow_duration", "byte_count_fwd", "byte_count_bwd"),
        icmp_ports="type and code",
        may_start_in_1970=True,
    ),
    Dialect(
        name="suricata",
        signature=("event_type", "timestamp"),
        features={
            "pkt_count_fwd": "flow.pkts_toserver",
            "pkt_count_bwd": "flow.pkts_toclient",
            "byte_count_fwd": "flow.bytes_toserver",
            "byte_count_bwd": "flow.bytes_toclient",
        },
        headers={
            **_EVE_HEADERS,
            "time_us": "flow.start",
            "end": "flow.end",  # flow.age has whole seconds only
            "client_flags": "tcp.tcp_flags_ts",
            "server_flags": "tcp.tcp_flags_tc",
        },
        only_rows={"event_type": "flow"},
        is_sensor=True,
        has_hex_flags=True,
        may_start_in_1970=True,
        notes=("byte counts are whole frames, headers included",),
    ),
    Dialect(
        name="suricata-netflow",
        signature=("event_type", "netflow.pkts"),
        features={"pkt_count_fwd": "netflow.pkts", "byte_count_fwd": "netflow.bytes"},
        headers={**_EVE_HEADERS, "time_us": "netflow.start", "end": "netflow.end", "client_flags": "tcp.tcp_flags"},
        only_rows={"event_type": "netflow"},
        is_sensor=True,
        is_one_way=True,
        has_hex_flags=True,
        may_start_in_1970=True,
        notes=("byte counts are whole frames, headers included",),
    ),
    Dialect(
        name="argus",
        signature=("TotPkts|SrcPkts", "SrcAddr"),
        features={
            "flow_duration": "Dur",
            "pkt_count_total": "TotPkts",
            "pkt_count_fwd": "SrcPkts",
            "pkt_count_bwd": "DstPkts",
            "byte_count_total": "TotBytes",
            "byte_count_fwd": "SrcBytes",
            "byte_count_bwd": "DstBytes",
        },
        units={"flow_duration": 1e6},
        headers={
            "time_us": "StartTime",
            "src_ip": "SrcAddr",
            "dst_ip": "DstAddr",
            "src_port": "Sport",
            "dst_port": "Dport",
            "protocol": "Proto",
            "state": "State",
            "direction": "Dir",
        },
        # In CTU-13, only what a known host sent is verified. Flows to one, and all of the Background, are not.
        label_words={r"flow=From-Botnet.*": "Botnet", r"flow=(From-)?Normal.*": "benign", r"flow=.*": "unknown"},
        is_sensor=True,
        gives_totals=True,
        icmp_ports="in source",
        protocols=dict.fromkeys(("rtp", "rtcp", "udt"), UDP),
        may_start_in_1970=True,
        header_row=_BINETFLOW_COLUMNS,
        bare_line=r"\d{4}/\d\d/\d\d \d\d:",
        notes=("byte counts are whole frames, headers included", "its times name no zone, and are taken as UTC"),
    ),
    Dialect(
        name="ecs",
        signature=("source.ip", "source.bytes|source.packets", "network.transport|network.iana_number|ecs.version"),
        features={
            "flow_duration": "event.duration",
            "pkt_count_fwd": "source.packets",
            "pkt_count_bwd": "destination.packets",
            "byte_count_fwd": "source.bytes",
            "byte_count_bwd": "destination.bytes",
        },
        units={"flow_duration": 1e-3},
        headers={
            "time_us": "event.start|@timestamp",
            "end": "event.end",
            "src_ip": "source.ip",
            "dst_ip": "destination.ip",
            "src_port": "source.port",
            "dst_port": "destination.port",
            "protocol": "network.iana_number|network.transport",
            "state": "zeek.connection.state|event.action",
            "client_flags": "netflow.tcp_control_bits",
            "direction": "network.direction",
            "service": "network.protocol",
            "uid": "network.community_id|flow.id",
            "observer": "observer.ip",
            "sampling": "netflow.sampling_interval|netflow.sampling_packet_interval|netflow.sampler_random_interval",
        },
        label="",
        only_rows={"event.kind": "|event"},
        # Packetbeat repeats a flow until it is final, and logs the requests within it besides.
        idle_rows={"flow.final": "false", "type": _PACKETBEAT_PROTOCOLS},
        is_sensor=True,
        is_one_way=True,
        may_repeat_totals=True,
        notes=("byte counts include headers",),
    ),
    Dialect(
        name="driftgate",
        signature=(),
        features={name: name for name in MEASUREMENTS},
        headers={
            "time_us": "time_us|timestamp|time",
            **{name: name for name in ("src_ip", "dst_ip", "src_port", "dst_port", "protocol")},
        },
        family="family",
    ),
)
