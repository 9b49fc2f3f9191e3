"""Names through Apache Kafka, on generated logs."""

import random

import pytest
from confluent_kafka.admin import NewTopic

from benchmarks.tunnels import tunnel
from detector.flows.batch import Mark
from detector.wire.flows import encode_arrow, encode_mark
from detector.wire.names import encode_names
from tests.support.names import RESOLVER, as_json, as_tsv, conn, dns, played, ssl, write_logs
from tests.support.processes import until
from tests.support.sources import START_S

HOURS = 8
KINDS = {"beacon", "dns-tunnel", "dga", "indicator"}
QUICK = "-Xsession.timeout.ms=3000"


def office():
    """A beacon across a content network, a tunnel, generated domains and a listed domain, amid browsing."""
    draw = random.Random(0)
    logs = {"conn": [], "dns": [], "ssl": []}
    calls = [(at_s, "10.0.0.9", "api.cdn-tenant.example") for at_s in range(30, HOURS * 3600, 60)]
    calls += [
        (draw.uniform(0, HOURS * 3600), f"10.0.0.{draw.randrange(1, 9)}", f"www.site{draw.randrange(40)}.example")
        for _ in range(900)
    ]
    calls += [(20_000, "10.0.0.2", "c2.listed.example")]
    for number, (at_s, client, name) in enumerate(sorted(calls)):
        server = f"198.{draw.randrange(18, 38)}.0.7"
        logs["dns"].append(dns(at_s - 0.1, name, server, client=client))
        logs["ssl"].append(ssl(at_s + 0.1, name, f"C{number}", client, server))
        logs["conn"].append(conn(at_s, f"C{number}", client, server, service="ssl") | {"id.orig_p": 30_000 + number})
    carried = tunnel("base32-a", 30, HOURS * 3000, START_S + 60, "10.0.0.7", RESOLVER, "carrier.example")
    logs["dns"] += [dns(each["ts"] - START_S, each["query"], client="10.0.0.7") for each in carried]
    generated = ("".join(draw.choices("qxzjkvwy", k=12)) for _ in range(80))
    logs["dns"] += [dns(9000 + at, f"{label}.com", client="10.0.0.5", rcode=3) for at, label in enumerate(generated)]
    logs["dns"].sort(key=lambda each: each["ts"])
    return logs


@pytest.fixture
def listed(tmp_path):
    (tmp_path / "feed.txt").write_text("listed[.]example\n")
    return "--indicators", tmp_path / "feed.txt"


def worker_of(site, *flags, **options):
    worker = site.start("detect", "--metrics-port", 0, QUICK, *flags, **options)
    worker.says("reading ")
    return worker


def offline(cli, *arguments):
    alerts = cli("score", *arguments).records()
    assert {each["driftgate"]["kind"] for each in alerts} == KINDS
    return alerts


def by_id(alerts):
    return sorted(alerts, key=lambda each: each["alert_id"])


def outcomes(alerts):
    """Flows that are followed, or read from a sensor's topic, have ids of their own."""
    details = [each["driftgate"] | {"severity": each["alert"]["severity"]} for each in alerts]
    keys = ("kind", "title", "update", "final", "severity", "names", "totals", "evidence", "signals")
    return sorted(str([each[key] for key in keys]) for each in details)


def test_alerts_equal_those_of_files_across_killed_workers(apache, cli, tmp_path, listed):
    logs = write_logs(tmp_path / "logs", as_tsv, **office())
    expected = offline(cli, logs, *listed)
    messages = []
    for record in played(logs):
        if isinstance(record, Mark):
            messages.append(encode_mark(record))
            continue
        for part in (record[first : first + 100] for first in range(0, len(record), 100)):
            messages += encode_names(part) if hasattr(part, "texts") else [encode_arrow(part)]
    thirds = [messages[:20], messages[20:-7], messages[-7:]]
    for third, signal in zip(thirds, (9, 15, None), strict=True):
        worker = worker_of(apache, *listed, cwd=tmp_path)
        apache.send(third, key="zeek")
        until(lambda worker=worker: worker.metric("batch_flows_count") and not worker.metric("lag_messages"))
        if signal:
            worker.stop(signal)
    until(lambda: len(apache.read("alerts")) >= len(expected))
    assert by_id(apache.read("alerts")) == by_id(expected)


@pytest.mark.parametrize("flags", [("--speed", "max", "--format", "json"), ("--speed", 10_000)])
def test_a_replay_gives_them_too(apache, cli, tmp_path, listed, flags):
    logs = write_logs(tmp_path / "logs", **office())
    assert "name records" in apache.run("replay", logs, *flags).err
    apache.run("detect", "--until-idle", 1, *listed, cwd=tmp_path)
    assert by_id(apache.read("alerts")) == by_id(offline(cli, logs, *listed))


def test_a_followed_folder_gives_them_across_kills_while_one_log_runs_minutes_behind(apache, cli, tmp_path, listed):
    logs = office()
    expected = offline(cli, write_logs(tmp_path / "whole", **logs), *listed)
    (live := tmp_path / "live").mkdir()
    worker = worker_of(apache, *listed, cwd=tmp_path)
    for until_s, signal in ((9030, 9), (20_100, 9), (1e6, 15)):
        for name, records in logs.items():
            written = [each for each in records if each["ts"] < START_S + until_s - 240 * (name == "ssl")]
            with (live / f"{name}.log").open("a+") as file:
                file.write(as_json(written)[file.tell() :])
        follower = apache.start("replay", "--follow", live)
        flows = sum(each["ts"] < START_S + until_s for each in logs["conn"])
        until(lambda flows=flows: worker.metric("flows_consumed_total") == flows)
        follower.stop(signal)
    until(lambda: len(apache.read("alerts")) >= len(expected))
    assert outcomes(apache.read("alerts")) == outcomes(expected)


def test_a_sensors_own_topic_gives_them_and_a_worker_takes_a_new_list(apache, cli, tmp_path, listed):
    logs = office()
    expected = offline(cli, write_logs(tmp_path / "whole", **logs), *listed)
    events = sorted(
        ((name, each) for name in logs for each in logs[name]), key=lambda it: it[1]["ts"] + 7 * (it[0] == "conn")
    )
    lines = as_json({name: each} for name, each in events).encode().splitlines()
    topic = f"{apache.names.prefix}-zeek"
    apache.cluster.admin.create_topics([NewTopic(topic, 1)])[topic].result()
    listed[1].write_text("other.example\n")
    worker = worker_of(apache, "--flows-topic", topic, *listed, cwd=tmp_path)
    listed[1].write_text("listed.example\nanother.example\n")
    worker.says("loaded 2 indicators")
    apache.send([*lines, encode_mark(Mark(f"{topic}-0", "end"))], topic=topic)
    until(lambda: len(apache.read("alerts")) >= len(expected))
    assert outcomes(apache.read("alerts")) == outcomes(expected) and not worker.metric("rejected_messages_total")


def test_the_releases_workers_pass_over_names(apache, release, second_release, stored_models, tmp_path):
    logs = office()
    apache.run("replay", write_logs(tmp_path / "logs", **logs), "--speed", "max")
    for name, folder in (("first", release), ("second", second_release)):
        done = apache.run("detect", "--name", name, "--models", stored_models, "--until-idle", 1, cwd=folder)
        assert f"{len(logs['conn'])} flows consumed" in done.err and " 0 messages rejected" in done.err
