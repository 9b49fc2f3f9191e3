"""Generated records of Zeek's and Suricata's name logs, and what the join makes of them."""

import json
from dataclasses import replace

from detector.flows.batch import Mark, iso_time
from detector.flows.labels import LabelledFlows
from detector.names.batch import NameBatch
from detector.names.named import NamedFlows
from detector.pipeline.arrivals import Arrivals
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.state.sections import StoredSections
from detector.wire.envelope import Envelope
from producers.playlist import Playlist, Selection
from producers.topic_flows import decode_sensor_json
from tests.support.sources import START_S, zeek

CLIENT = "10.0.0.1"
RESOLVER = "10.0.0.53"
PEER = "203.0.113.7"


def _ends(at_s, uid, client, server, port):
    ends = {"id.orig_h": client, "id.orig_p": 40000, "id.resp_h": server, "id.resp_p": port}
    return {"ts": round(START_S + at_s, 6), "uid": uid, **ends}


def conn(at_s, uid="C1", client=CLIENT, server=PEER, port=443, service="-", **more):
    return zeek(**_ends(at_s, uid, client, server, port), service=service, **more)


def dns(at_s, name, *answers, client=CLIENT, server=RESOLVER, ttl=60, qtype=1, rcode=0, port=53):
    asked = {"proto": "udp", "trans_id": 1, "query": name, "qtype": qtype, "rcode": rcode}
    return _ends(at_s, "D1", client, server, port) | asked | {"answers": list(answers), "TTLs": [ttl] * len(answers)}


def ssl(at_s, name, uid="C1", client=CLIENT, server=PEER):
    return _ends(at_s, uid, client, server, 443) | {"server_name": name, "established": True}


def http(at_s, host, uid="C1", client=CLIENT, server=PEER, method="GET", uri="/a?secret=1", **more):
    request = {"trans_depth": 1, "method": method, "host": host, "uri": uri, "status_code": 200}
    return _ends(at_s, uid, client, server, 80) | request | more


def eve(at_s, kind, inner, client=(CLIENT, 40000), server=(PEER, 443), **more):
    time = iso_time(round((START_S + at_s) * 1e6)).replace("+00:00", "+0000")
    ends = {"src_ip": client[0], "src_port": client[1], "dest_ip": server[0], "dest_port": server[1], "proto": "TCP"}
    return {"timestamp": time, "flow_id": 2**51 + 1, "event_type": kind, **ends, kind: inner, **more}


def eve_flow(at_s, **more):
    time = eve(at_s, "flow", {})["timestamp"]
    counts = {"pkts_toserver": 3, "pkts_toclient": 2, "bytes_toserver": 300, "bytes_toclient": 500}
    return eve(at_s, "flow", counts | {"start": time, "end": time}, **more)


def as_json(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_tsv(records):
    def cell(value):
        return (",".join(map(str, value)) or "-") if isinstance(value, list) else "-" if value is None else str(value)

    rows = ("\t".join(map(cell, record.values())) for record in records)
    return "\n".join(["#separator \\x09", "\t".join(["#fields", *records[0]]), *rows, ""])


def write_logs(folder, form=as_json, **logs):
    folder.mkdir(exist_ok=True)
    for name, records in logs.items():
        (folder / f"{name}.log").write_text(form(records))
    return folder


def played(*paths, **selection):
    items = Playlist(paths, Selection(**selection), names=True).stream()
    return [item.flows if isinstance(item, LabelledFlows) else item for item in items]


def names_in(records):
    return NameBatch.join([each for each in records if isinstance(each, NameBatch)])


def on_topic(events):
    """In just this order."""
    envelopes = [Envelope(json.dumps(event).encode(), offset=at) for at, event in enumerate(events)]
    decoded = decode_sensor_json("t", envelopes)
    assert not decoded.rejects
    return [replace(each, sensor="lab") for each in decoded.records]


def shown(records, restores=False, ends=True):
    """What the analysers are shown, as one batch."""
    arrivals = Arrivals("lab")
    parts = []
    for record in records:
        if not isinstance(record, Mark):
            parts += arrivals.read(record)
        elif record.kind == "tick":
            parts += arrivals.tick(record.time_us)
        if restores:
            stored = {section.name: section.encode(content) for section, content in arrivals.save().items()}
            (arrivals := Arrivals("lab")).load(StoredSections(stored))
    return NamedFlows.join(parts + (arrivals.finish() if ends else []) or Arrivals("lab").finish())


def tick(at_s):
    return Mark("lab", "tick", int((START_S + at_s) * 1e6))


def findings(events, kind, **settings):
    """The last alert of each run of that kind. Names go first, as from files."""
    events = sorted(events, key=lambda event: ("conn_state" in event, event.get("ts", 0)))
    records = on_topic(events)
    for record in records:
        if isinstance(record, NameBatch):
            record.details["is_early"] = "conn_state" in events[-1]
    alerts = Detector(None, Settings(behaviour=True, **settings)).process([*records, Mark("lab", "end")]).alerts
    return list({each.driftgate.run_id: each for each in alerts if each.driftgate.kind == kind}.values())
