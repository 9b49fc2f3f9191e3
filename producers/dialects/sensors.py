"""What live sensors write, and driftgate's own names."""

from detector.flows.vocabulary import MEASUREMENTS
from producers.dialects.dialect import Dialect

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
        },
        family="detailed-label",
        omits_zeros=True,
    ),
    Dialect(
        name="suricata",
        signature=("event_type", "timestamp"),
        features={
            "flow_duration": "flow.end",  # a time, from which flow.start is taken; flow.age has whole seconds only
            "pkt_count_fwd": "flow.pkts_toserver",
            "pkt_count_bwd": "flow.pkts_toclient",
            "byte_count_fwd": "flow.bytes_toserver",
            "byte_count_bwd": "flow.bytes_toclient",
        },
        headers={
            "time_us": "flow.start",
            "src_ip": "src_ip",
            "dst_ip": "dest_ip",
            "src_port": "src_port",
            "dst_port": "dest_port",
            "protocol": "proto",
        },
        only_rows=("event_type", "flow"),
        omits_zeros=True,
        notes=("byte counts are whole frames, headers included",),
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
