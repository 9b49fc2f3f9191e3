"""An exported alert or incident as a Detection Finding of the Open Cybersecurity Schema Framework."""

import ipaddress
from typing import Any

from detector.flows.batch import PROTOCOLS
from detector.incidents.runs import microseconds
from detector.kinds import UNUSUAL
from driftgate import __version__
from driftgate.delivery.joining import Record

VERSION = "1.6.0"
_CLASS = 2004
_ACTIVITIES = {"Create": 1, "Update": 2, "Close": 3}
_SEVERITIES = {1: (4, "High"), 2: (3, "Medium"), 3: (2, "Low")}
_BEHAVIORAL = 2  # types of analytic
_LEARNING = 4
_UNKNOWN_DIRECTION = 0


def detection_finding(record: Record, is_known: bool) -> Record:
    """`is_known` says of an incident that it has been sent before."""
    return _without_blanks(_of_alert(record) if "alert" in record else _of_incident(record, is_known))


def _of_alert(alert: Record) -> Record:
    details = alert["driftgate"]
    signature = alert["alert"]
    tags = signature.get("metadata", {})
    techniques = zip(tags.get("mitre_technique_id", ()), tags.get("mitre_technique_name", ()), strict=False)
    protocol = (alert["proto"] or "").lower()
    finding = {
        "uid": details["run_id"],
        "title": details.get("title") or signature["signature"],
        "types": [kind := details.get("kind", UNUSUAL)],
        "first_seen_time": _ms(details["flows"]["start"]),
        "last_seen_time": _ms(details["flows"]["end"]),
        "data_sources": [details["sensor"]],
        "analytic": {
            "uid": str(signature["signature_id"]),
            "name": signature["signature"],
            "type_id": _LEARNING if kind == UNUSUAL else _BEHAVIORAL,
        },
        "attacks": [{"technique": {"uid": uid, "name": name.replace("_", " ")}} for uid, name in techniques],
    }
    evidence = {
        "src_endpoint": _endpoint(alert["src_ip"], alert["src_port"]),
        "dst_endpoint": _endpoint(alert["dest_ip"], alert["dest_port"]),
        "connection_info": {
            "direction_id": _UNKNOWN_DIRECTION,
            "protocol_name": protocol if protocol in PROTOCOLS else None,
            "protocol_num": int(protocol) if protocol.isdecimal() else PROTOCOLS.get(protocol),
            "uid": alert["uid"],
            "community_uid": alert["community_id"],
        },
        "data": details.get("evidence"),
    }
    activity = "Close" if details["final"] and details["update"] else "Update" if details["update"] else "Create"
    unmapped = {"flows": details["flows"]["count"], "names": details.get("names")}
    return _event(alert, activity, signature["severity"], finding, [evidence], unmapped)


def _of_incident(incident: Record, is_known: bool) -> Record:
    finding = {
        "uid": incident["incident_id"],
        "title": incident["title"] or incident["reason"],
        "types": incident["kinds"],
        "first_seen_time": _ms(incident["first_seen"]),
        "last_seen_time": _ms(incident["last_seen"]),
        "data_sources": incident["sensors"],
        "related_events": [{"uid": run_id} for run_id in incident["run_ids"]],
    }
    evidence = {"src_endpoint": _endpoint(incident["attacker"]), "dst_endpoint": _endpoint(incident["victim"])}
    activity = "Close" if incident["status"] != "open" else "Update" if is_known else "Create"
    kept = ("status", "merged_into", "flows", "hosts", "names", "uids", "community_ids")
    return _event(
        incident, activity, incident["severity"], finding, [evidence], {key: incident.get(key) for key in kept}
    )


def _event(
    record: Record, activity: str, severity: int, finding: Record, evidences: list[Record], unmapped: Record
) -> Record:
    severity_id, severity_name = _SEVERITIES.get(severity, _SEVERITIES[1])
    return {
        "category_uid": _CLASS // 1000,
        "category_name": "Findings",
        "class_uid": _CLASS,
        "class_name": "Detection Finding",
        "activity_id": _ACTIVITIES[activity],
        "activity_name": activity,
        "type_uid": 100 * _CLASS + _ACTIVITIES[activity],
        "type_name": f"Detection Finding: {activity}",
        "time": _ms(record["timestamp"]),
        "severity_id": severity_id,
        "severity": severity_name,
        "message": finding["title"],
        "metadata": {
            "version": VERSION,
            "product": {"name": "driftgate", "vendor_name": "driftgate", "version": __version__},
            "uid": record["event_id"],
            "correlation_uid": record["incident_id"],
            "log_name": record["event_type"],
        },
        "finding_info": finding,
        "evidences": evidences,
        "unmapped": unmapped,
    }


def _endpoint(host: str | None, port: int | None = None) -> Record | None:
    if not host:
        return None
    try:
        return {"ip": str(ipaddress.ip_address(host)), "port": port}
    except ValueError:  # a sensor's own name for a host
        return {"name": host, "port": port}


def _ms(iso_time: str) -> int:
    return microseconds(iso_time) // 1000


def _without_blanks(value: Any) -> Any:
    """OCSF has no null, and no object without content."""
    if isinstance(value, dict):
        inner = {key: _without_blanks(each) for key, each in value.items()}
        return {key: each for key, each in inner.items() if each not in (None, [], {})}
    if isinstance(value, list):
        return [each for each in map(_without_blanks, value) if each not in (None, [], {})]
    return value
