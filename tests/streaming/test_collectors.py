"""From packets, through a real exporter and real collectors."""

import re
import shlex
import socket
import struct
import subprocess
import time

import dpkt
import pytest
from confluent_kafka.admin import NewTopic

from benchmarks.release import ROOT
from detector.flows.addresses import format_address
from detector.flows.batch import FlowBatch
from detector.flows.outcomes import Outcome
from detector.wire.flows import Envelope
from producers.topic_flows import conversations_since, decode_sensor_json
from tests.support.collectors import export, free_udp_port, goflow2, listening, program
from tests.support.flows import messages, read, stream, traffic
from tests.support.processes import until

SERVER = (198, 51, 100, 7)


def frame(source, destination, flags, size=0):
    segment = dpkt.tcp.TCP(sport=source[1], dport=destination[1], flags=flags, data=bytes(size))
    return bytes(
        dpkt.ethernet.Ethernet(data=dpkt.ip.IP(src=bytes(source[0]), dst=bytes(destination[0]), p=6, data=segment))
    )


@pytest.fixture
def capture(tmp_path):
    """Its path, and its conversations as `counted` gives them. Half of the servers have the higher port."""
    expected = set()
    with (tmp_path / "lab.pcap").open("wb") as file:
        writer = dpkt.pcap.Writer(file)
        for number in range(80):
            ends = ((10, 0, 0, 1 + number % 4), 40_000 + number), (SERVER, 443 if number % 2 else 50_000)
            turns = [(0x02, 0), (0x12, 0), *[(0x18, 100), (0x18, 900)] * (1 + number % 3), (0x11, 0), (0x11, 0)]
            for turn, (flags, size) in enumerate(turns):
                writer.writepkt(
                    frame(*ends[:: -1 if turn % 2 else 1], flags, size), time.time() - 600 + number + turn / 50
                )
            sizes = [sum(40 + size for _, size in turns[way::2]) for way in (0, 1)]
            expected.add((f"10.0.0.{1 + number % 4}", 40_000 + number, len(turns) // 2, len(turns) // 2, *sizes))
    return tmp_path / "lab.pcap", expected


def counted(flows):
    counts = (
        flows.column(f"{count}_{way}").tolist() for count in ("pkt_count", "byte_count") for way in ("fwd", "bwd")
    )
    clients = map(format_address, flows.headers["src_ip"].tolist())
    return set(zip(clients, flows.headers["src_port"].tolist(), *counts, strict=True))


def test_a_worker_sees_a_captures_conversations_through_softflowd_goflow2_and_kafka(apache, models, capture):
    path, expected = capture
    topic, port = f"netflow-{apache.names.prefix}", free_udp_port()
    apache.cluster.admin.create_topics([NewTopic(topic, 1)])[topic].result()
    kafka = "-transport.kafka.brokers", apache.cluster.bootstrap_servers, "-transport.kafka.topic", topic
    worker = apache.worker(models, "--flows-topic", topic, "--key", "src")
    with goflow2(port, "-transport", "kafka", *kafka, "-transport.kafka.flushfreq", "100ms"):
        export(path, port, 10)
        until(lambda: worker.metric("flows_consumed_total") == 160)
    assert worker.metric("flows_waiting") > 0
    worker.stop(9)  # records still wait for their replies
    apache.send([f'{{"format_version":1,"mark":"end","sensor":"{topic}-0"}}'], topic=topic)
    apache.worker(models, "--flows-topic", topic, "--key", "src")
    until(lambda: apache.flows_scored() == 80)
    assert {key.decode() for batch in apache.read("scores") for key in batch.keys.tolist()} == {
        each[0] for each in expected
    }
    names = type(apache.names)(apache.names.prefix, flows_topic=topic)
    flows = FlowBatch.join([flows for _, flows in conversations_since(apache.cluster, names, 0)])
    assert counted(flows) == expected and (flows.headers["outcome"] == Outcome.COMPLETED).all()


def recipe(apache, port, topic):
    """The two commands of docs/inputs.md, with this test's addresses and topic, and the mapping that it offers."""
    page = (ROOT / "docs/inputs.md").read_text()
    text = re.search(r"```sh\n(goflow2 .*?)```", page, re.DOTALL)[1].replace("\\\n", "")
    own = {
        "//:2055": f"//127.0.0.1:{port}",
        "//:6343": f"//127.0.0.1:{free_udp_port()}",
        "localhost:9092": apache.cluster.bootstrap_servers,
        "topic netflow": f"topic {topic}",
    }
    for written, used in own.items():
        assert written in text
        text = text.replace(written, used)
    collector, detect = map(shlex.split, text.splitlines())
    assert detect[:2] == ["driftgate", "detect"] and collector[collector.index("-addr") + 1] == ""
    return [program("goflow2"), *collector[1:]], detect[2:], re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]


@pytest.mark.parametrize("change", ["none", "by exporter", "no hashing"])
def test_the_goflow2_recipe_pairs_on_eight_partitions_and_leaving_its_flag_out_is_told(apache, models, capture, change):
    path, expected = capture
    topic, port = f"netflow-{apache.names.prefix}", free_udp_port()
    apache.cluster.admin.create_topics([NewTopic(topic, 8)])[topic].result()
    collector, flags, mapping = recipe(apache, port, topic)
    if change == "by exporter":
        (path.parent / "exporters.yaml").write_text(mapping)
        collector += ["-mapping", path.parent / "exporters.yaml"]
    elif change == "no hashing":
        collector.remove("-transport.kafka.hashing")
    worker = apache.start("detect", *flags, "--models", models, "--metrics-port", 0)
    with listening(collector, port):
        export(path, port, 10)
        until(lambda: worker.metric("flows_consumed_total") == 160)
    assert ("come on different partitions" in worker.stop().err) == (change == "no hashing")
    names = type(apache.names)(apache.names.prefix, flows_topic=topic)
    flows = FlowBatch.join([flows for _, flows in conversations_since(apache.cluster, names, 0)])
    assert (counted(flows) == expected) == (change != "no hashing")


def test_a_ping_sweep_in_nfcapds_file_is_a_scan(tmp_path, cli):
    with (tmp_path / "sweep.pcap").open("wb") as file:
        writer = dpkt.pcap.Writer(file)
        for host in range(1, 121):
            ping = dpkt.icmp.ICMP(type=8, data=dpkt.icmp.ICMP.Echo(id=1, seq=host))
            packet = dpkt.ip.IP(src=bytes([10, 0, 0, 1]), dst=bytes([10, 0, 9, host]), p=1, data=ping)
            writer.writepkt(bytes(dpkt.ethernet.Ethernet(data=packet)), time.time() - 600 + host)
    port = free_udp_port()
    (folder := tmp_path / "collected").mkdir()
    with listening([program("nfcapd"), "-b", "127.0.0.1", "-p", port, "-w", folder], port):
        export(tmp_path / "sweep.pcap", port, 5)
        time.sleep(1)  # nfcapd does not say when it has read its socket empty
    assert read(folder).flows.headers[["icmp_type", "icmp_code"]].tolist() == [(8, 0)] * 120
    [incident] = cli("hunt", folder, "--json").records()
    assert "120 hosts" in incident["title"]


def test_a_worker_says_when_a_sensors_flows_come_newest_first(embedded, models):
    embedded.send(messages(stream(traffic(1000), step_us=-1000)))
    embedded.worker(models).says("lab: flows come too far out of time order")


@pytest.mark.parametrize("version", [5, 9])
def test_nfcapds_file_and_nfdumps_csv_and_json_give_the_conversations(capture, tmp_path, version):
    path, expected = capture
    port = free_udp_port()
    (folder := tmp_path / "collected").mkdir()
    with listening([program("nfcapd"), "-b", "127.0.0.1", "-p", port, "-w", folder], port):
        export(path, port, version)
        time.sleep(1)  # nfcapd does not say when it has read its socket empty
    assert counted(read(folder).flows) == expected
    for form in ("json", "csv"):
        printed = subprocess.run(["nfdump", "-R", folder, "-o", form], capture_output=True, check=True).stdout
        (tmp_path / form).write_bytes(printed)
        assert len(flows := read(tmp_path / form).flows) == 80
        assert form == "csv" or counted(flows) == expected  # in whole seconds, the handshake's order is lost


def test_sflow_samples_are_scaled_by_their_rate(tmp_path, cli):
    packet = frame(((10, 0, 0, 1), 40_000), (SERVER, 443), 0x18, 46)
    record = struct.pack(">4I", 1, len(packet), 0, len(packet)) + packet
    sample = struct.pack(">10I", 1, 1, 512, 512, 0, 1, 2, 1, 1, len(record)) + record
    datagram = struct.pack(">2I4s6I", 5, 1, bytes([10, 9, 9, 9]), 0, 1, 1000, 1, 1, len(sample)) + sample
    port, log = free_udp_port(), tmp_path / "sflow.json"
    with goflow2(port, "-transport.file", log, scheme="sflow"), socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(datagram, ("127.0.0.1", port))
        until(lambda: log.exists() and log.read_bytes().endswith(b"\n"))
    [found] = cli("inspect", log, "--json").records()
    assert (found["median"]["pkt_count_fwd"], found["median"]["byte_count_fwd"]) == (512, 51_200)
    assert "1 packet in 512" in " ".join(found["notes"])


def test_a_topic_without_flows_shows_what_came_and_driftgates_own_is_read_under_any_prefix(embedded, models, cli):
    embedded.send(['{"ts": 1.5, "query": "example.org"}'], topic="dns")
    embedded.worker(models, "--flows-topic", "dns").says("none is a flow.*example.org")
    embedded.send(messages(stream(traffic(3000))), topic="other.flows")
    assert (
        cli(
            "train", "--baseline", "--epochs", 1, "--flows-topic", "other.flows", "--models", models, *embedded.flags
        ).out
        == "2\n"
    )


def test_a_message_with_many_flows_gives_each_its_own_id():
    row = "2 1 eni-1 10.0.0.1 10.0.0.2 40000 %d 6 1 60 1700000000 1700000001 ACCEPT OK"
    values = ["\n".join(row % port for port in (80, 81, 82)), row % 83, "nonsense"]
    decoded = decode_sensor_json("t", [Envelope(each.encode(), offset=at) for at, each in enumerate(values)])
    headers = decoded.records[0].headers
    assert headers["dst_port"].tolist() == [80, 81, 82, 83] and len(set(headers[["source", "row"]].tolist())) == 4
    assert [envelope.offset for envelope, _ in decoded.rejects] == [2]
