"""Suricata's `dns`, `tls`, `quic`, `http` and `alert` events, under the keys that Zeek would give them."""

from typing import Any

from detector.names.batch import Event

Fields = dict[str, Any]
_DNS_PORTS = (53, 5353, 5355)


def as_zeek(event: Fields) -> tuple[Event, Fields] | None:
    """None for an event of another type. One of a wrong shape has only its ends and its time."""
    kind = event.get("event_type")
    if kind not in ("dns", "tls", "quic", "http", "alert") or "driftgate" in event:  # our own alerts are no evidence
        return None
    inner = _object(event.get(kind))
    is_reply = False
    if kind == "dns":
        what, fields = _dns(inner)
        # Up to version 6, an answer names the server as its source.
        is_reply = event.get("src_port") in _DNS_PORTS and event.get("dest_port") not in _DNS_PORTS
    elif kind == "http":
        what, fields = Event.HTTP, _http(inner)
    elif kind == "alert":
        what, fields = Event.ALERT, _alert(inner, event)
        is_reply = event.get("direction") == "to_client"
    else:
        what, fields = Event.TLS, {"server_name": inner.get("sni"), "proto": "udp" if kind == "quic" else "tcp"}
    client, server = ("dest", "src") if is_reply else ("src", "dest")
    return what, {
        "ts": event.get("timestamp"),
        "uid": event.get("community_id") or event.get("flow_id"),
        "id.orig_h": event.get(f"{client}_ip"),
        "id.orig_p": event.get(f"{client}_port"),
        "id.resp_h": event.get(f"{server}_ip"),
        "id.resp_p": event.get(f"{server}_port"),
        "proto": event.get("proto"),
        **fields,
    }


def _dns(dns: Fields) -> tuple[Event, Fields]:
    """Format 1 has an event for each record of an answer, 2 a list or groups of them, and 3 a list of questions too."""
    question = _question(dns)
    fields = {"query": question.get("rrname"), "qtype": question.get("rrtype")}
    if dns.get("type") not in ("answer", "response"):
        return Event.DNS, fields
    records = [_object(each) for each in _list(dns.get("answers"))] or [dns]
    grouped = _object(dns.get("grouped"))
    answers = [each["rdata"] for each in records if each.get("rrtype") in ("A", "AAAA") and "rdata" in each]
    return Event.ANSWER, {
        "query": fields["query"] or records[0].get("rrname"),
        "qtype": fields["qtype"],
        "rcode": dns.get("rcode", "NOERROR"),
        "answers": ",".join(map(str, answers or _list(grouped.get("A")) + _list(grouped.get("AAAA")))),
        "TTLs": ",".join(str(each["ttl"]) for each in records if "ttl" in each),
    }


def _question(dns: Fields) -> Fields:
    questions = _list(dns.get("queries")) or _list(dns.get("query"))
    return _object(questions[0]) if questions else dns


def _http(http: Fields) -> Fields:
    return {
        "host": http.get("hostname"),
        "method": http.get("http_method"),
        "uri": http.get("url"),
        "status_code": http.get("status"),
        "response_body_len": http.get("length"),
    }


def _alert(alert: Fields, event: Fields) -> Fields:
    named = (
        _object(event.get(key)).get(inner) for key, inner in (("tls", "sni"), ("quic", "sni"), ("http", "hostname"))
    )
    return {
        "server_name": next(filter(None, named), None) or _question(_object(event.get("dns"))).get("rrname"),
        **{key: alert.get(key) for key in ("signature", "signature_id", "severity")},
    }


def _object(value: object) -> Fields:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list:
    return value if isinstance(value, list) else []
