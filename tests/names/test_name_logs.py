import gzip
import json
import logging
import socket
import threading

import dpkt
import numpy as np
import pandas as pd
import pytest

from detector.errors import InputError
from detector.flows.addresses import format_address
from detector.flows.batch import FlowBatch, Mark
from detector.names.batch import NO_REPLY, Event, NameBatch
from detector.names.named import Basis
from detector.names.text import LONGEST_NAME, clean_name, domain_of
from detector.wire.arrow_flows import decode_arrow
from detector.wire.flows import Envelope, decode_flows
from detector.wire.names import encode_names, names_table
from producers.following.steps import FollowedSensor, Progress
from producers.names import files
from producers.parts import Part
from producers.playlist import Playlist, Selection
from producers.reading.frames import inputs_of
from tests.support.names import (
    CLIENT,
    PEER,
    RESOLVER,
    as_json,
    as_tsv,
    conn,
    dns,
    eve,
    eve_flow,
    http,
    names_in,
    on_topic,
    played,
    shown,
    ssl,
    write_logs,
)
from tests.support.sources import START_S

LOGS = {
    "conn": [conn(1, "C1"), conn(2, "C2"), conn(3, "C3", server="2001:db8::1")],
    "dns": [dns(0, "WWW.Example.org.", "cdn.example.net", PEER, "2001:db8::1", ttl=300), dns(4, "no.example", rcode=3)],
    "ssl": [ssl(1, "tls.example.org")],
    "http": [http(2, "web.example.org:8080", "C2", user_agent='"quoted')],
}
NAMES = ["www.example.org", "tls.example.org", "web.example.org", "no.example"]


def underscored(records):
    return as_json([{key.replace(".", "_"): value for key, value in each.items()} for each in records])


def as_csv(records):
    return pd.DataFrame(records).to_csv(index=False)


@pytest.mark.parametrize("form", [as_json, as_tsv, underscored, as_csv, json.dumps])
def test_zeeks_logs_name_their_flows_in_any_form(tmp_path, form):
    records = played(write_logs(tmp_path, form, **LOGS))
    names = names_in(records)
    assert list(names.names) == NAMES and names.sensor == "zeek"
    assert list(names.texts) == [f"{PEER},2001:db8::1", "", "", ""]
    assert names.details[["event", "reply_code", "ttl_s"]].tolist() == [(1, 0, 300), (2, -1, 0), (3, 200, 0), (1, 3, 0)]
    assert list(shown(records).names) == ["tls.example.org", "web.example.org", "www.example.org"]
    assert "secret" not in str(names_table(names).to_pylist())


def test_loose_files_tables_and_one_mixed_log_are_one_sensor_too(tmp_path):
    loose = list(write_logs(tmp_path / "logs", **LOGS).iterdir())
    mixed = [{"_path": name, **record} for name, records in LOGS.items() for record in records]
    tagged = [{name: record} for name, records in LOGS.items() for record in records]
    (tmp_path / "all.json").write_text(as_json(mixed))
    tables = inputs_of({name: pd.DataFrame(records) for name, records in LOGS.items()})
    for records in (played(*loose), played(*tables), played(tmp_path / "all.json"), on_topic(mixed), on_topic(tagged)):
        assert sorted(names_in(records).names) == sorted(NAMES)
        assert len({each.sensor for each in records}) == 1 and len(shown(records)) == 3


def test_two_folders_keep_their_own_names(tmp_path):
    one = write_logs(tmp_path / "a", conn=[conn(1)], ssl=[ssl(1, "a.example")])
    other = write_logs(tmp_path / "b", conn=[conn(2)], ssl=[ssl(2, "b.example")])
    batches = [each for each in played(one, other) if isinstance(each, NameBatch)]
    assert {each.sensor: each.names[0] for each in batches} == {"zeek": "a.example", "zeek.2": "b.example"}


def test_other_logs_get_one_quiet_line_and_a_broken_or_repeated_one_a_warning(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    sip = {**http(0, "x"), "call_id": "1"}
    write_logs(tmp_path, as_tsv, **LOGS, x509=[{"ts": 1, "fingerprint": "a"}], sip=[sip])
    (tmp_path / "stderr.log").write_text("listening on eth0\n")
    assert list(names_in(played(tmp_path)).names) == NAMES
    assert list(names_in(played(*tmp_path.iterdir())).names) == NAMES
    [told, again] = caplog.records
    assert told.message == again.message
    assert told.levelno == logging.INFO and told.message.endswith("other logs: sip, stderr, x509")
    (tmp_path / "dns.log.gz").write_bytes(gzip.compress((tmp_path / "dns.log").read_bytes()))
    (tmp_path / "quic.log").write_text("#separator \\x09\n#fields\tts\tother\n1\t2\n")
    with (tmp_path / "ssl.log").open("a") as file:
        file.write("cut\tshort\n" + as_tsv([ssl(5, "late.example") | {"ts": "never"}]))
    assert list(names_in(played(tmp_path)).names) == NAMES
    assert all(each in caplog.text for each in ("it repeats", "quic.log", "row cut short", "no usable time"))


def test_a_dns_log_alone_is_input_only_where_names_are_read(tmp_path):
    path = write_logs(tmp_path, dns=LOGS["dns"]) / "dns.log"
    assert len(shown(played(path)).records) == 2
    with pytest.raises(InputError, match="holds names and no flows; `hunt`"):
        Playlist([path])
    path.write_text(as_tsv(LOGS["dns"]).partition(str(START_S))[0])
    with pytest.raises(InputError, match="no name records"):
        played(path)


def test_inspect_counts_name_records(tmp_path, cli):
    write_logs(tmp_path, **LOGS)
    [found] = cli("inspect", tmp_path / "dns.log", "--json").records()
    assert (found["name_records"], found["start"]) == ({"dns": 2}, "2023-11-14T22:13:20.000000+00:00")
    assert "1 tls" in cli("inspect", tmp_path).out and len(cli("inspect", tmp_path, "--json").records()) == 1


def test_names_are_sorted_on_disk_and_follow_the_choice_of_days_parts_and_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_RUN_RECORDS", 16)
    monkeypatch.setattr(files, "_BATCH_RECORDS", 7)
    hours = np.random.default_rng(0).permutation(100).tolist()
    lookups = [dns(hour * 3600, f"h{hour}.example", f"192.0.2.{hour}", client=f"10.0.0.{hour % 5}") for hour in hours]
    flows = [conn(hour * 3600 + 1, client=f"10.0.0.{hour % 5}", server=f"192.0.2.{hour}") for hour in hours]
    write_logs(tmp_path, conn=flows, dns=lookups)
    everything = shown(played(tmp_path))
    assert list(everything.names) == list(everything.records.batch.names) == [f"h{at}.example" for at in range(100)]
    assert everything.records.places.tolist() == list(range(100))
    assert len(names_in(played(tmp_path, days=frozenset([2])))) == 24
    assert len(names_in(played(tmp_path, part=Part("0-50%")))) == 49
    assert len(names_in(played(tmp_path / "dns.log", part=Part("0-50%")))) == 50
    shards = played(tmp_path, shards=3)
    named = [shown([each for each in shards if each.sensor == f"zeek-{shard}"]).names for shard in range(3)]
    assert sorted(np.concatenate(named)) == sorted(everything.names)


ASKED = {"rrname": "a.example", "rrtype": "A"}
FOUND = ASKED | {"ttl": 30, "rdata": PEER}
ALIAS = {"rrname": "a.example", "rrtype": "CNAME", "ttl": 9, "rdata": "b.example"}


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ({"type": "query", **ASKED}, {"type": "answer", "rcode": "NOERROR", **FOUND}),
        ({"type": "query", **ASKED}, {"version": 2, "type": "answer", **ASKED, "answers": [ALIAS, FOUND]}),
        ({"type": "query", **ASKED}, {"version": 2, "type": "answer", **ASKED, "grouped": {"A": [PEER]}}),
        ({"type": "request", "queries": [ASKED]}, {"type": "response", "queries": [ASKED], "answers": [FOUND]}),
    ],
)
@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize("logs_questions", [False, True])
def test_each_form_of_suricatas_dns_is_one_lookup_that_names_a_flow(question, answer, is_turned, logs_questions):
    ends = [(CLIENT, 5000), (RESOLVER, 53)]
    events = [eve(0, "dns", question, *ends), eve(0.1, "dns", answer, *ends[:: -1 if is_turned else 1]), eve_flow(1)]
    found = shown(on_topic(events[not logs_questions :]))
    lookups = found.records.batch[found.records.batch.are(Event.DNS)]
    assert list(found.names) == list(lookups.names) == ["a.example"]
    assert format_address(lookups.headers["src_ip"][0]) == CLIENT and lookups.details["query_type"][0] == 1


def test_suricatas_other_events_and_those_of_a_wrong_shape(tmp_path, caplog):
    signature = {"signature": "ET MALWARE \x1b[2J" + "x" * 500, "signature_id": 2_000_001, "severity": 1}
    events = [
        eve(0, "tls", {"sni": "tls.example"}),
        eve(1, "quic", {"sni": "quic.example"}, flow_id=2),
        eve(2, "http", {"hostname": "web.example", "url": "/?q=1", "status": 404, "length": 9}, flow_id=3),
        eve(3, "alert", signature, (PEER, 443), (CLIENT, 40000), direction="to_client", tls={"sni": "tls.example"}),
        eve(4, "alert", signature, driftgate={}),
        eve(5, "tls", [], flow_id=4),
        eve(6, "dns", {"type": "answer", "answers": 3, "queries": ["x"]}),
        eve(7, "stats", {}),
        eve_flow(8),
    ]
    (tmp_path / "eve.json").write_text(as_json(events))
    for records in (played(tmp_path / "eve.json"), on_topic(events)):
        names = names_in(records)
        assert list(names.names) == ["tls.example", "quic.example", "web.example", "tls.example", ""]
        assert names.details[["reply_code", "bytes_in"]][2].tolist() == (404, 9)
        assert names.details[["signature_id", "severity"]][3].tolist() == (2_000_001, 1)
        assert names.texts[3].isprintable() and len(names.texts[3]) == 200
        assert {format_address(each) for each in names.headers["src_ip"]} == {CLIENT}
        assert list(shown(records).names) == ["tls.example"]
    assert not caplog.records


@pytest.mark.parametrize(
    ("request_", "name", "is_proxied"),
    [
        (http(0, "far.example", method="CONNECT", uri="far.example:443"), "far.example", 1),
        (http(0, "decoy.example", uri="http://user:pw@far.example:81/x?y"), "far.example", 1),
        (http(0, None, method="CONNECT", uri="[2001:DB8::9]:443"), "2001:db8::9", 1),
        (http(0, f"{PEER}:8080"), "", 0),
        (http(0, None), "", 0),
    ],
)
def test_a_request_names_the_far_end(request_, name, is_proxied):
    [names] = on_topic([request_])
    assert (names.names[0], names.details["is_proxied"][0]) == (name, is_proxied)


HOSTILE = ["<script>alert(1)</script>", "=cmd|' /c calc'!A1", "-2+3", "\x1b[2J[/b]", '"]\n[[rule]]', "\u202e@all"]


@pytest.mark.parametrize("written", [*HOSTILE, "x" * 100_000, "-" * 300, "\\xff\\x00"])
def test_a_hostile_name_becomes_short_plain_text_and_keeps_its_domain(written):
    names = names_in(on_topic([dns(0, f"{written}.evil.example"), ssl(1, f"{written}.evil.example")])).names
    for name in names:
        assert len(name) <= LONGEST_NAME and name[0] not in "-=+@" and clean_name(name) == name
        assert set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789._-%:") and domain_of(name) == "evil.example"


def test_bytes_that_are_no_text_cost_no_record(tmp_path):
    text = as_tsv([dns(0, "BAD.example", "BAD", PEER)]).encode().replace(b"BAD", b"\xff\xfe")
    (tmp_path / "dns.log").write_bytes(text)
    names = names_in(played(tmp_path))
    assert (names.names[0], names.texts[0]) == ("%ff%fe.example", PEER)


@pytest.mark.parametrize("as_text", [False, True])
def test_name_records_cross_the_topic_whole_in_messages_that_kafka_takes(as_text):
    lookups = [dns(at, f"{at:0200}.example", PEER, qtype=16) for at in range(3000)]
    names = names_in(on_topic([*lookups, ssl(1, None), http(2, "a.example")]))
    messages = encode_names(names, as_text)
    decoded = decode_flows(map(Envelope, messages))
    assert len(messages) > 1 and max(map(len, messages)) < 1_000_000 and not decoded.rejects
    assert names_table(names_in(decoded.records)) == names_table(names) and decoded.records[0].sensor == "lab"


def test_a_reader_that_knows_only_flows_finds_none_in_a_message_of_names():
    [message] = encode_names(names_in(on_topic(LOGS["dns"])))
    flows = decode_arrow(Envelope(message))
    assert (len(flows), flows.sensor) == (0, "lab")
    rejects = decode_flows([Envelope(message.replace(b"DGNM\x01", b"DGNM\x02")), Envelope(message[:-99])]).rejects
    assert "upgrade driftgate" in rejects[0][1] and "corrupt" in rejects[1][1]


@pytest.mark.parametrize(
    "wrong", [{"event": "smtp"}, {"time_us": -5}, {"text": "=1+1"}, {"ttl_s": -1}, {"row": 2**70}, {"name": [1]}]
)
def test_a_producers_own_name_record_is_cleaned_or_rejected(wrong):
    record = {"event": "dns", "time_us": 1, "name": "<A>.example", "text": PEER}
    values = [json.dumps({"sensor": "lab", "name_records": [each]}).encode() for each in (record, record | wrong)]
    [names], [(rejected, _)], _ = decode_flows([Envelope(value, offset=at) for at, value in enumerate(values)])
    assert (names.names[0], names.details["reply_code"][0], rejected.offset) == ("%3ca%3e.example", NO_REPLY, 1)


def test_a_capture_gives_the_names_that_nfstream_finds(tmp_path):
    def packet(segment, protocol, source, destination):
        ends = {"src": socket.inet_aton(source), "dst": socket.inet_aton(destination)}
        return bytes(dpkt.ethernet.Ethernet(data=dpkt.ip.IP(p=protocol, data=segment, **ends)))

    question = bytes(dpkt.dns.DNS(qd=[dpkt.dns.DNS.Q(name="asked.example.org")]))
    request = b"GET / HTTP/1.1\r\nHost: web.example.org\r\n\r\n"
    with (tmp_path / "a.pcap").open("wb") as file:
        writer = dpkt.pcap.Writer(file)
        lookup = dpkt.udp.UDP(sport=5000, dport=53, ulen=8 + len(question), data=question)
        writer.writepkt(packet(lookup, 17, CLIENT, RESOLVER), START_S)
        writer.writepkt(
            packet(dpkt.tcp.TCP(sport=5001, dport=80, flags=24, data=request), 6, CLIENT, PEER), START_S + 1
        )
    found = shown(played(tmp_path / "a.pcap"))
    assert list(found.records.batch.names) == ["asked.example.org", "web.example.org"]
    assert list(found.names) == ["", "web.example.org"] and found.bases.tolist() == [Basis.UNKNOWN, Basis.HTTP]


def follow_until(path, progress, is_enough):
    stopping = threading.Event()
    records = []
    sensor = FollowedSensor(str(path), Selection(), stopping, lambda log: progress.get(log, Progress()))
    for log, (items, progress[log]) in sensor.steps(ends=False):  # noqa: B007  (it is the key)
        records += [getattr(item, "flows", item) for item in items if not isinstance(item, Mark)]
        if is_enough(records):
            stopping.set()
    return records


@pytest.mark.parametrize("form", [as_tsv, as_json])
@pytest.mark.parametrize("within", ["", "*.log"])
def test_a_folder_or_a_glob_is_followed_as_one_sensor_and_resumed_where_each_log_stopped(tmp_path, form, within):
    write_logs(tmp_path, form, **LOGS, weird=[{"ts": 1, "name": "odd"}] * 60)
    (tmp_path / "dns.2023-11-14-21-00-00.log").write_text(form([dns(-99, "rotated.example")]))
    progress = {}
    first = follow_until(tmp_path / within, progress, lambda records: sum(map(len, records)) == 7)
    assert {each.sensor for each in first} == {"zeek"} and isinstance(first[-1], FlowBatch)
    assert list(shown(first).names) == ["tls.example.org", "web.example.org", "www.example.org"]

    with (tmp_path / "dns.log").open("a") as file:
        file.write(form([dns(9, "later.example")]).splitlines()[-1] + "\n")

    def is_enough(records):
        (tmp_path / "quic.log").exists() or write_logs(tmp_path, form, quic=[ssl(10, "new.example")])
        return len(records) == 2

    later = names_in(follow_until(tmp_path / within, progress, is_enough))
    assert list(later.names) == ["later.example", "new.example"]
    assert len(set(names_in([*first, later]).headers[["source", "row"]].tolist())) == 6
