"""Lag, the sources' places, and a worker that carries on."""

import random
import shutil
import signal
import threading
import time

import pytest
from confluent_kafka import TopicPartition

from detector.errors import BrokerError
from detector.kafka.cluster import Cluster, Names
from detector.kafka.topics import ensure_topics, setting_of
from detector.kafka.writer import Writer
from driftgate.brokers.apache import ApacheKafka, apache_broker
from driftgate.health.lag import Lag
from driftgate.service.config import Config, Source
from driftgate.service.disk import Budget, usage_of
from driftgate.service.places import settle
from producers.following.delivery import Delivery, follower_name
from producers.following.one_log import Progress
from producers.following.place import Place
from producers.publishing import Publisher
from tests.support import attacks
from tests.support.flows import messages, stream, traffic
from tests.support.processes import until


def test_lag_is_the_wait_of_a_real_record_and_not_of_a_marker_or_an_aborted_one(apache):
    ensure_topics(apache.cluster, apache.names, ["flows"])
    lag = Lag(apache.cluster, apache.names, topic := apache.names.shared("flows"))
    producer = apache.cluster.producer(transactional_id=topic)
    producer.init_transactions()
    for end in (producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        producer.produce(topic, b"x", partition=3, timestamp=1000)
        producer.flush()
        end()
    assert until(lambda: lag.seconds_behind({})) < 90
    assert lag.seconds_behind({}) < lag.seconds_behind({3: 0})
    assert lag.seconds_behind({3: 1}) == 0
    apache.send([b"y"], partition=3)
    assert lag.seconds_behind({3: 1}) == 0 < lag.seconds_behind({3: 1})
    lag.close()


@pytest.fixture
def settled(apache, tmp_path):
    ensure_topics(apache.cluster, apache.names, ["flows"])

    def settle_sources(*sources):
        listed = [Source(*each) if isinstance(each, tuple) else Source(each) for each in sources]
        found = settle(Config(sources=listed, data=".", folder=str(tmp_path)), apache.cluster, apache.names)
        return [(each.sensor, each.place_key) for each in found.config.sources]

    return settle_sources


def test_a_source_keeps_its_place_through_new_sources_new_names_and_a_new_host_name(settled, monkeypatch):
    [first] = settled("conn.log")
    monkeypatch.setattr("socket.gethostname", lambda: "another-container")
    assert first[0] is None and settled("conn.log", "b/eve.json") == [first, ("eve", "eve")]
    assert settled("b/eve.json", "c/eve.json") == [("eve", "eve"), ("c/eve.json", "c/eve.json")]
    assert settled("b/eve.json") == [("eve", "eve")]
    assert settled(("conn.log", "office")) == settled("conn.log") == [("office", first[1])]
    assert [name for name, _ in settled("x/a.log", "y/a.log")] == ["x/a.log", "y/a.log"]


def test_a_sensors_folder_takes_over_the_place_of_its_log(settled, tmp_path):
    (tmp_path / "zeek").mkdir()
    (tmp_path / "zeek/conn.log").touch()
    assert settled("zeek/conn.log", "eve.json") == settled("zeek", "eve.json") == [("conn", "conn"), ("eve", "eve")]


def test_of_two_places_that_a_release_kept_in_one_log_the_later_is_taken(apache, settled, tmp_path):
    for sensor, offset in ((None, 100), ("conn", 900)):
        publisher = Publisher(apache.cluster, apache.names, stopping := threading.Event())
        name = follower_name(apache.names, str(tmp_path / "conn.log"), sensor)
        progress = Progress(step=1, place=Place(offset=offset), sensor=sensor or "zeek")
        Delivery(apache.cluster, apache.names, name, publisher, stopping).deliver(([], progress))
    assert settled("conn.log") == [("conn", "conn")]


def test_a_worker_restarts_with_its_last_good_rules_and_what_it_learned_before_a_loss(apache, tmp_path):
    def scan_by(host):
        return messages(attacks.laid_over(stream(traffic(10)), attacks.port_scan(host), after_s=0))

    flags = (
        "detect",
        "--behaviour",
        "--models",
        tmp_path / "none",
        "--suppress",
        tmp_path / "r.toml",
        "--until-idle",
        0.5,
    )
    (tmp_path / "r.toml").write_text("[[rule")
    assert "r.toml" in apache.start(*flags).wait().refusal()
    (tmp_path / "r.toml").write_text('[[rule]]\nreason = "ours"\nsrc = "10.0.9.5"')
    apache.send(sent := scan_by("10.0.9.5"), partition=0)
    apache.run(*flags)
    (tmp_path / "r.toml").write_text("[[rule")
    apache.send([*scan_by("10.0.9.6"), *sent, *scan_by("10.0.9.7")], partition=0)
    apache.send(sent, partition=1)
    [dropped] = apache.cluster.admin.delete_records(
        [TopicPartition(apache.names.shared("flows"), 0, 2 * len(sent))]
    ).values()
    dropped.result()
    done = apache.run(*flags, "--accept-loss")
    assert "what is left begins with lab" in done.err and "starts without" not in done.err
    assert {alert["src_ip"] for alert in apache.read("alerts")} == {"10.0.9.7"}


def test_a_running_worker_that_retention_overtakes_says_so_and_goes_on(apache, tmp_path):
    values = messages(stream(traffic(10)))
    worker = apache.start("detect", "--behaviour", "--models", tmp_path, "--accept-loss", "--metrics-port", 0)
    apache.send(values)
    until(lambda: worker.metric("flows_consumed_total") == 10)
    worker.popen.send_signal(signal.SIGSTOP)
    for _ in range(3):  # a fetch that is under way may still get the first
        apache.send(values)
        time.sleep(0.2)
    apache.expire("flows")
    worker.popen.send_signal(signal.SIGCONT)
    worker.says("dropped offsets")
    before = worker.metric("flows_consumed_total")
    apache.send(values)
    until(lambda: worker.metric("flows_consumed_total") == before + 10)
    assert worker.metric("last_flow_timestamp_seconds") and not worker.metric("troubled")


def test_kafka_on_a_full_disk_blames_the_disk(tmp_path, monkeypatch, apache_kafka):
    full = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(BrokerError, match=r"cannot start: the disk of .* is full"):
        ApacheKafka(tmp_path).start()


def test_the_budget_holds_the_logs_for_unread_flows_and_frees_the_disk_of_read_ones(tmp_path, apache_kafka):
    limit = 40_000_000
    with apache_broker(tmp_path / "kafka") as kafka:
        ensure_topics(cluster := Cluster(kafka.address), Names(), ["flows"], partitions=1)
        budget = Budget(tmp_path, Names())
        writer = Writer(cluster.producer())
        writer.send("driftgate.flows", "lab", b"so that the partition's folder exists")
        writer.flush()
        assert budget.keep(limit, cluster, {})[0].status == "ok"
        until(lambda: int(setting_of(cluster, "driftgate.flows", "segment.bytes")) < limit)
        for seed in range(100):
            writer.send("driftgate.flows", "lab", random.Random(seed).randbytes(500_000))
            writer.flush()
        check, holds_logs = budget.keep(limit, cluster, {0: 0})
        assert holds_logs and "until the worker has caught up" in check.text
        check, holds_logs = budget.keep(limit, cluster, {0: 100})
        assert not holds_logs and check.status == "ok" and "keeps flows in Kafka for" in check.text
        until(lambda: limit / 2 < usage_of(tmp_path).total() < limit)
