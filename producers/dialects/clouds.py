"""The flow logs of AWS, Google Cloud and Azure."""

from producers.dialects.dialect import Dialect

# fmt: off
_AWS_FIELDS = (
    "version", "account-id", "interface-id", "srcaddr", "dstaddr", "srcport", "dstport", "protocol", "packets", "bytes",
    "start", "end", "action", "log-status",
    "vpc-id", "subnet-id", "instance-id", "tcp-flags", "type", "pkt-srcaddr", "pkt-dstaddr",
    "region", "az-id", "sublocation-type", "sublocation-id",
    "pkt-src-aws-service", "pkt-dst-aws-service", "flow-direction", "traffic-path",
)
# fmt: on
"""Of versions 2, 3, 4 and 5, each of which adds a line of them."""
# A custom format may have the same fields in another order, so they must look as they should.
_AWS_ROW = (
    r"[2-5] \S+ eni-\S+( (\w*[.:]\S+|-)){2}( (\d{1,5}|-)){2} (\d{1,3}|-)( \S+){4} (ACCEPT|REJECT|-) \S+"
    r"( (vpc-\S+|-) \S+ \S+ (\d+|-) (IPv[46]|EFA|-) |\s*$)"
)


def _in_payload(columns: dict[str, str]) -> dict[str, str]:
    """Google's Logs Explorer and BigQuery keep the whole entry's names."""
    return {target: f"{name}|jsonPayload.{name}" for target, name in columns.items()}


DIALECTS = (
    Dialect(
        name="aws-vpc",
        signature=("srcaddr|pkt-srcaddr", "start|end|interface-id", "packets|bytes"),
        features={"pkt_count_fwd": "packets", "byte_count_fwd": "bytes"},
        headers={
            "time_us": "start|end",
            "end": "end",
            "src_ip": "pkt-srcaddr|srcaddr",  # behind a NAT gateway, srcaddr is the gateway's
            "dst_ip": "pkt-dstaddr|dstaddr",
            "src_port": "srcport",
            "dst_port": "dstport",
            "protocol": "protocol",
            "state": "action",
            "client_flags": "tcp-flags",
            "direction": "flow-direction",
            "observer": "interface-id|tgw-attachment-id",
            "transit": "tgw-attachment-id",
            "hop_src_ip": "srcaddr",
            "hop_dst_ip": "dstaddr",
        },
        only_rows={"log-status": "|-|ok"},  # SKIPDATA stands for records that AWS lost
        idle_rows={"log-status": "nodata"},
        is_sensor=True,
        is_one_way=True,
        has_rough_times=True,
        counts_headers=True,
        omits_ack=True,
        header_row=_AWS_FIELDS,
        shorter_rows=(14, 21, 25),
        bare_line=_AWS_ROW,
        notes=("byte counts include headers", "times are those of the capture interval, so durations are rough"),
    ),
    Dialect(
        name="gcp-vpc",
        signature=(
            "connection.src_ip|jsonPayload.connection.src_ip",
            "connection.dest_ip|jsonPayload.connection.dest_ip",
        ),
        features=_in_payload({"pkt_count_fwd": "packets_sent", "byte_count_fwd": "bytes_sent"}),
        headers=_in_payload(
            {
                "time_us": "start_time",
                "end": "end_time",
                "src_ip": "connection.src_ip",
                "dst_ip": "connection.dest_ip",
                "src_port": "connection.src_port",
                "dst_port": "connection.dest_port",
                "protocol": "connection.protocol",
                "direction": "reporter",
                "observer": "reporter",
            }
        ),
        is_sensor=True,
        is_one_way=True,
        notes=("Google samples packets and scales the counts itself, so short flows and their replies may be missing",),
    ),
    Dialect(
        name="azure",  # producers/reading/azure.py gives its tuples these names
        signature=("azure_state",),
        features={name: name for name in ("pkt_count_fwd", "pkt_count_bwd", "byte_count_fwd", "byte_count_bwd")},
        headers={
            "state": "azure_state",
            "reporting": "azure_state",
            "observer": "direction",  # both machines log a connection between them
            **{name: name for name in ("time_us", "src_ip", "dst_ip", "src_port", "dst_port", "protocol", "direction")},
        },
        idle_rows={"azure_state": "begun"},  # it is counted when it continues or ends
        is_sensor=True,
        protocols={"t": 6, "u": 17},
        notes=("byte counts include headers", "it gives no durations, and dates a flow by its last report"),
    ),
)
