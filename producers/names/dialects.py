"""The columns of Zeek's name logs. Suricata's events and NFStream's flows are read through the same table."""

from collections.abc import Collection
from dataclasses import dataclass

from detector.names.batch import Event
from producers.dialects.dialect import Dialect, first_present
from producers.dialects.user_columns import UserColumns

COLUMNS = {
    "time_us": "ts|@timestamp|bidirectional_first_seen_ms",
    "src_ip": "id.orig_h|src_ip",
    "dst_ip": "id.resp_h|dst_ip",
    "src_port": "id.orig_p|src_port",
    "dst_port": "id.resp_p|dst_port",
    "protocol": "proto|protocol",
    "uid": "uid|community_id",
    "query": "query",
    "server_name": "server_name|requested_server_name",
    "host": "host|host_header",
    "answers": "answers",
    "ttls": "TTLs",
    "query_type": "qtype|qtype_name",
    "reply_code": "rcode|status_code|rcode_name",
    "method": "method",
    "uri": "uri",  # only to tell a request to a proxy
    "bytes_out": "request_body_len",
    "bytes_in": "response_body_len",
    "signature": "signature",
    "signature_id": "signature_id",
    "severity": "severity",
    "application": "application_name",
}
_SIGNATURES = {
    Event.DNS: "query|trans_id",
    Event.TLS: "server_name|established|ssl_history|client_initial_dcid",
    Event.HTTP: "method|uri|host_header|trans_depth",
}
_OF_OTHER_LOGS = "conn_state|orig_pkts|call_id|request_from|helo|mailfrom|rcptto"  # conn, sip and smtp
DIALECT = Dialect(name="zeek", signature=(), features={}, headers=COLUMNS, is_sensor=True, may_start_in_1970=True)


def event_of(columns: Collection[str]) -> Event | None:
    """What a Zeek log with these normalised columns is about."""
    if first_present(_OF_OTHER_LOGS, columns) or not first_present("id.orig_h", columns):
        return None
    return next((event for event, names in _SIGNATURES.items() if first_present(names, columns)), None)


@dataclass(frozen=True, eq=False)
class _NameLogs(UserColumns):
    def recognise(self, columns: Collection[str], are_events: bool = False) -> Dialect | None:
        return DIALECT if event_of(columns) else None


NAME_LOGS = _NameLogs()
"""Given for a user's columns, it makes the readers of tables take name logs, and nothing else."""
