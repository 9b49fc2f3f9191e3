"""No labels and no data set: Zeek's own topic, a capture file, and suppression."""

import json
import os
import random
import sys

import dpkt
import pandas as pd
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from detector.wire.flows import Envelope
from producers.generated import SCAN, generate_day
from producers.topic_flows import decode_sensor_json
from tests.support.processes import until

RULE = f'[[rule]]\nreason = "the vulnerability scanner"\nsrc = "{SCAN.source}"\n'


def zeek_lines(day, seed=0):
    flows = generate_day(day, seed, 3000).to_pandas()
    flows = flows[flows.label.isin(["benign", "Port scan"])]
    names = {"src_ip": "id.orig_h", "dst_ip": "id.resp_h", "dst_port": "id.resp_p", "pkt_count_fwd": "orig_pkts"}
    names |= {"pkt_count_bwd": "resp_pkts", "byte_count_fwd": "orig_bytes", "byte_count_bwd": "resp_bytes"}
    seconds = (flows.timestamp - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    conn = (
        flows[list(names)].rename(columns=names).assign(ts=seconds, duration=flows.flow_duration / 1e6, conn_state="SF")
    )
    return [json.dumps(record) for record in conn.to_dict("records")]


def test_a_topic_of_zeek_json_gives_a_baseline_and_alerts_and_rules_reload(apache, tmp_path):
    topic, producer = f"zeek-{apache.names.prefix}", Producer({"bootstrap.servers": apache.cluster.bootstrap_servers})
    apache.cluster.admin.create_topics([NewTopic(topic, 1)])[topic].result()
    sent = []

    def produce(lines, worker=None):
        for line in lines:
            producer.produce(topic, line)
        producer.flush()
        sent.extend(lines)
        if worker:
            counted = "flows_consumed_total", "ignored_messages_total", "rejected_messages_total"
            until(lambda: sum(map(worker.metric, counted)) == len(sent))
        return [each for each in apache.read("alerts") if each["src_ip"] == SCAN.source]

    produce([*zeek_lines(0), '{"ts": 1704099600.5, "id.orig_h": "10.0.0.1", "note": "SSL::Invalid"}', "not JSON"])
    apache.run("train", "--baseline", "--flows-topic", topic, "--last", "1h", "--epochs", 3, "--models", tmp_path / "m")
    (rules := tmp_path / "rules.toml").write_text("")
    worker = apache.worker(tmp_path / "m", "--flows-topic", topic, "--suppress", rules)
    scans = produce(zeek_lines(3), worker)
    assert scans and scans[0]["driftgate"]["sensor"] == f"{topic}-0"
    assert (worker.metric("ignored_messages_total"), len(apache.read("rejects"))) == (1, 1)

    rules.write_text(RULE)
    worker.says("loaded 1 suppression rules")
    rules.write_text(RULE + "port = oops")
    worker.says("the old suppression rules stay: .*line 4")
    later = zeek_lines(3, seed=1)
    assert [each for each in produce(later, worker)[len(scans) :] if not each["driftgate"]["final"]] == []
    assert worker.metric("flows_suppressed_total") == sum(SCAN.source in line for line in later) > 0


def test_sensor_json_gives_the_same_flows_in_any_batches_and_wrapped_or_not():
    lines = zeek_lines(0)[:20]
    lines[3] = json.dumps({"conn": json.loads(lines[3])})
    lines[5] = json.dumps(json.loads(lines[5]) | {"orig_pkts": "many"})
    lines[7] = json.dumps({name: value for name, value in json.loads(lines[7]).items() if name != "duration"})
    lines[9] = json.dumps(json.loads(lines[9]) | {"ts": "Jan  5, 2024 10:00:00.123456789 UTC"})
    envelopes = [Envelope(line.encode(), offset=offset) for offset, line in enumerate(lines)]
    [whole], [(rejected, _)], _ = decode_sensor_json("zeek", envelopes)
    singles = [flows for each in envelopes for flows in decode_sensor_json("zeek", [each]).records]
    assert rejected.offset == 5 and whole.headers["row"].tolist() == [*range(5), *range(6, 20)]
    assert whole.headers["time_us"][8] == 1_704_448_800_123_456
    assert b"".join(each.values.tobytes() for each in singles) == whole.values.tobytes()


def write_capture(path, writer, seed, scan_ports=0):
    draw, packets = random.Random(seed), []

    def packet(time_s, source, destination, flags, size=0):
        segment = dpkt.tcp.TCP(sport=source[1], dport=destination[1], flags=flags, data=bytes(size))
        datagram = dpkt.ip.IP(src=bytes(source[0]), dst=bytes(destination[0]), p=6, data=segment)
        packets.append((1_700_000_000 + time_s, bytes(dpkt.ethernet.Ethernet(data=datagram))))

    for number in range(600):
        client, server, now = ((10, 0, 0, draw.randint(10, 13)), 20_000 + number), ((198, 51, 100, 7), 443), number
        talk = [(0x18, draw.randint(40, 1400)) for _ in range(2 * draw.randint(1, 5))]
        for turn, (flags, size) in enumerate([(0x02, 0), (0x12, 0), *talk, (0x11, 0), (0x11, 0)]):
            packet(
                now := now + draw.expovariate(20), *((server, client) if turn % 2 else (client, server)), flags, size
            )
    for port in range(1, scan_ports + 1):
        ends = ((203, 0, 113, 66), 55_555), ((10, 0, 1, 8), port)
        packet(300 + port / 100, *ends, 0x02)
        packet(300 + port / 100 + 0.001, *ends[::-1], 0x14)
    with path.open("wb") as file:
        capture = writer(file)
        for time_s, frame in sorted(packets):
            capture.writepkt(frame, time_s)
    return path


def test_a_scan_in_a_capture_names_the_scanner_unless_a_rule_covers_it(tmp_path, cli):
    quiet = write_capture(tmp_path / "quiet.pcap", dpkt.pcap.Writer, seed=0)
    scanned = write_capture(tmp_path / "scanned.pcapng", dpkt.pcapng.Writer, seed=1, scan_ports=200)
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, last_cpu := {max(cpus)})  # NFStream would choose the first ones
    [found] = cli("inspect", scanned, "--json").records()
    after = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    assert after == last_cpu
    assert (found["flows"], found["start"][:19], found["median"]["flag_syn"]) == (800, "2023-11-14T22:13:20", 2)
    (tmp_path / "cut").write_bytes(scanned.read_bytes()[:30_001])
    assert ["truncated" in cli("inspect", each).err for each in (quiet, scanned, tmp_path / "cut")] == [
        False,
        False,
        True,
    ]
    assert cli("train", quiet, "--baseline", "--epochs", 3, "--models", tmp_path / "m").status == 0
    alerts = cli("score", scanned, "--models", tmp_path / "m").records()
    assert (SCAN.source, "10.0.1.8") in {(each["src_ip"], each["dest_ip"]) for each in alerts}
    (tmp_path / "rules.toml").write_text(RULE)
    done = cli("score", scanned, "--models", tmp_path / "m", "--suppress", tmp_path / "rules.toml")
    assert done.records() == [] and "suppressed 200 flows: the vulnerability scanner" in done.err

    [figures] = cli("evaluate", scanned, "--models", tmp_path / "m", "--json").records()
    assert figures["alert_rate"]["per_day"] == pytest.approx(len(alerts) * 86_400 / 599, rel=0.01)


def test_a_capture_without_the_extra_names_it_and_a_broken_one_is_refused(tmp_path, cli, monkeypatch):
    (path := tmp_path / "broken.pcap").write_bytes(b"\xd4\xc3\xb2\xa1\x02\x00")
    assert "truncated or corrupt" in cli("inspect", path).refusal()
    monkeypatch.setitem(sys.modules, "nfstream", None)
    assert "[pcap]" in cli("inspect", path).refusal()
