"""`up`, `doctor`, and what the parts leave behind."""

import json
import re
import time
from collections import Counter
from contextlib import ExitStack

import psutil
import pytest
from confluent_kafka.admin import NewTopic

from benchmarks import service_chaos
from benchmarks.service_faults import mount_small_disk, run_faults
from benchmarks.service_rig import Service, flows_in
from detector.kafka import topics
from detector.kafka.topics import ensure_topics, partitions_of
from detector.wire.flows import encode_arrow
from driftgate.brokers.apache import free_port
from tests.support.flows import stream, traffic
from tests.support.processes import Process, fetch, until
from tests.support.receivers import Webhook

COLUMNS = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto duration orig_bytes resp_bytes conn_state"
COLUMNS += " orig_pkts resp_pkts"
FIELDS = "#separator \\x09\n#fields\t" + COLUMNS.replace(" ", "\t") + "\n"


def test_from_an_empty_folder_a_scan_reaches_a_webhook_and_the_page_and_nothing_outlives_up(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "up --init" in cli("up").refusal() and cli("up", "--init").status == 0
    assert "exists already" in cli("up", "--init").refusal() and "name a log" in cli("up").refusal()
    (log := tmp_path / "conn.log").write_text(FIELDS)
    with Webhook() as hook:
        text = (config := tmp_path / "driftgate.toml").read_text().replace("\nsources = []", '\nsources = ["conn.log"]')
        config.write_text(
            re.sub(r"\nport = \d+", "\nport = 0", text).replace("\nurls = []", f'\nurls = ["{hook.url}"]')
        )
        up = Process(tmp_path, "up")
        try:
            page = up.says(r"monitor: The live page is at (\S+)")[1]
            with log.open("a") as file:
                file.writelines(
                    f"{time.time():.3f}\tC{port}\t10.0.0.66\t40000\t10.0.0.8\t{port}\ttcp\t-\t-\t-\tREJ\t1\t1\n"
                    for port in range(1, 301)
                )
            [message] = until(lambda: hook.messages)
            link = message["message"].splitlines()[-1]
            assert "10.0.0.66 made" in message["title"] and link.startswith(f"{page}?incident=")
            [listed] = until(lambda: json.load(fetch(f"{page}api/incidents"))["incidents"])
            assert listed["incident"]["kinds"] == ["scan"] and "another `driftgate up`" in cli("up").refusal()
            until(lambda: cli("status").status == 0)
            subjects = {check["subject"] for check in json.load(fetch(f"{page}api/health"))["checks"]}
            assert {"detect", "sensor zeek", "lag of detect", "disk", "receiver 1 (JSON)"} <= subjects
            assert 'driftgate_health{area="sensor",subject="sensor zeek"} 0' in fetch(f"{page}metrics").read().decode()
            children = psutil.Process(up.popen.pid).children()
            assert len(children) >= 7 and not any("s3cr3t" in " ".join(each.cmdline()) for each in children)
        finally:
            done = up.stop()
    assert done.status == 0 and not any(each.is_running() for each in children)
    assert (stopped := cli("status")).status == 1 and "is not running" in stopped.out
    assert "s3cr3t" not in done.err and "ended with status" not in done.err and not list(tmp_path.glob("*.*-data"))


@pytest.mark.timeout(600)
def test_killing_every_part_a_rotation_and_an_outage_change_no_flow_alert_or_incident(tmp_path):
    calm = service_chaos.run(tmp_path / "calm", None)
    assert len(calm.flows) == 6000 and len(calm.notified) == 3
    assert service_chaos.run(tmp_path / "disturbed", outage_s=20) == calm


@pytest.mark.timeout(1200)
def test_a_receiver_hears_of_each_fault_and_its_recovery_and_nothing_is_lost_unsaid(tmp_path):
    faults = ["stopped-sensor", "faulty-rules", "dropped-flows", "faulty-edit-then-second-source", "bad-address"]
    with ExitStack() as stack:
        faults += ["full-disk"] * mount_small_disk(tmp_path / "disk", stack) + ["dead-webhooks", "corrupt-checkpoint"]
    heard = list(run_faults(tmp_path / "site", faults, 0, 'health.silence = "10s"\nretraining.enabled = false'))
    assert [each.fault for each in heard] == faults


@pytest.mark.timeout(600)
def test_a_second_source_leaves_the_first_its_name_and_place_in_a_folder_of_the_release(tmp_path, second_release):
    lines = service_chaos.zeek_lines()

    def flows_by_sensor(service):
        return Counter(
            batch.sensor for message in service.messages("flows") for batch in flows_in(message) for _ in batch.headers
        )

    (tmp_path / "conn.log").write_text("".join(lines[:300]))
    with ExitStack() as stack:
        old = Service(tmp_path, 'sources = "conn.log"\nretraining.enabled = false', stack, second_release)
        old.wait(lambda: "follow: following" in old.said() and flows_by_sensor(old) == {"zeek": 300})
    with (tmp_path / "conn.log").open("a") as log:
        log.writelines(lines[300:500])
    (tmp_path / "zeek.log").write_text("".join(lines[500:600]))
    with ExitStack() as stack:
        new = Service(tmp_path, 'sources = ["conn.log", "zeek.log"]\nretraining.enabled = false', stack)
        new.wait(lambda: new.said().count(": following") == 2 and flows_by_sensor(new).total() >= 600)
        assert flows_by_sensor(new) == {"zeek": 500, "zeek.log": 100}


def test_a_service_that_has_run_starts_without_its_kafka_rules_and_log_and_says_so(tmp_path, cli):
    (tmp_path / "driftgate-data/state").mkdir(parents=True)
    (tmp_path / "conn.log").write_text("no log at all\n" * 1000)
    (tmp_path / "rules.toml").write_text("[[rule")
    with Webhook() as hook:
        settings = f'sources = "conn.log"\nrules = "rules.toml"\npage.port = 0\nnotifications.urls = "{hook.url}"'
        (config := tmp_path / "d.toml").write_text(f'{settings}\nkafka.bootstrap_servers = "127.0.0.1:{free_port()}"')
        up = Process(tmp_path, "up", "--config", config)
        try:
            [notice] = until(lambda: hook.messages)
            status = cli("status", "--config", config)
        finally:
            assert up.stop().status == 0
    assert "is impaired" in notice["title"] and "no Kafka broker answers" in notice["message"]
    assert status.status == 1 and "have not been started" in status.out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('sources = ["a"]\nhomes = []', "unknown field `homes`"),
        ('sources = ["a"]\nhome = "10.0.0.0/33"', "10.0.0.0/33"),
        ('Sources = "a"\n[page]\nlisten = "0.0.0.0"', "needs --token"),
        ('sources = ["a"]\n[retraining]\nevery = "weekly"', "24h or 7d"),
        ('sources = ["."]\nindicators = "none.txt"', "none.txt: cannot be read"),
        ("sources = [a]", "line 1"),
        ('sources = "a"\ndata_budget = "20"', "such as 20GB"),
        ('sources = "a"\ndata_budget = "100MB"', "500MB or more"),
        ('sources = "a"\nhealth.lag = "long"', "lag takes a span"),
        ('sources = "a"\nexport = "ftp://127.0.0.1/s3cr3t"', "export goes to"),
        ('sources = "a"\nexport = ["b", "./b"]', "a form of its own"),
        ('sources = "a"\nrules = "d.toml"', "d.toml"),
    ],
)
def test_a_faulty_configuration_is_refused_before_anything_starts(tmp_path, cli, text, cause):
    (tmp_path / "d.toml").write_text(text)
    assert cause in cli("up", "--config", tmp_path / "d.toml").refusal()


def test_doctor_names_each_remedy(apache, tmp_path, cli, models, monkeypatch):
    def found(*flags):
        done = cli("doctor", "--json", *flags)
        return done.status, {
            each["subject"]: (each["status"], each["found"]) for each in map(json.loads, done.out.splitlines())
        }

    monkeypatch.setattr("driftgate.service.checks._device", lambda name: name)
    status, checks = found(*apache.flags, "--models", models)
    assert status == 0 and {each for each, _ in checks.values()} == {"ok"} and "version 1 serves" in checks["model"][1]
    state = apache.names.own("state")
    apache.cluster.admin.create_topics([NewTopic(state, 1)])[state].result()
    until(lambda: partitions_of(apache.cluster, state))
    status, checks = found(*apache.flags, "--models", tmp_path / "none")
    assert status == 1 and "cleanup.policy=compact" in checks["topics"][1] and "driftgate train" in checks["model"][1]
    (tmp_path / "d.toml").write_text('sources = "missing.log"')
    monkeypatch.setenv("PATH", "")
    status, checks = found("--config", tmp_path / "d.toml", *apache.flags)
    assert checks["source"][0] == "note" and "apt install" in checks["local Kafka"][1]


def test_a_follower_carries_on_after_a_kill_and_reset_forgets_it_and_the_incidents_groups(site, tmp_path):
    lines = service_chaos.zeek_lines()
    for stop in (300, 700):
        with (tmp_path / "conn.log").open("a") as file:
            file.writelines(lines[stop - (300 if stop == 300 else 400) : stop])
        follower = site.start("replay", tmp_path / "conn.log", "--follow")
        follower.says("following")
        until(lambda stop=stop: len(site.run("flows", "--host", "0.0.0.0/0", "--json").records()) >= stop)
        follower.stop(9)
    assert [each["row"] for each in site.run("flows", "--host", "0.0.0.0/0", "--json").records()] == list(range(700))
    if site.cluster.traits.manages_topics:
        site.send([b"{}"], topic=site.names.own("alerts"))
        (app := site.start("incidents", cwd=tmp_path)).says("grouping")
        assert app.stop().status == 0 and not list(tmp_path.glob("*-data"))
        assert re.search(r"\.incidents\.\w{12}\b", deleted := site.run("reset", "--yes").err) and ".follow." in deleted


def test_the_monitor_and_the_incidents_app_resume_from_saved_state(apache, week, trained):
    apache.run("replay", week, "--days", "thu", "--speed", "max")
    apache.run("detect", "--models", trained, "--twin", "--until-idle", 0.5)
    monitor = "monitor", "--json", "--port", 0, "--until-idle", 0.5
    figures = apache.run(*monitor).records()
    assert apache.run("incidents", "--until-idle", 0.5).records()
    apache.expire("scores", "labels", "alerts", "incidents")
    assert apache.run(*monitor).records() == figures and figures[0]["adapted"]["windows"]["count"] == 743
    assert apache.run("incidents", "--until-idle", 0.5).records() == []
    apache.run("reset", "--yes")
    until(lambda: not partitions_of(apache.cluster, apache.names.own("scores")))
    apache.run("replay", week, "--days", "mon", "--speed", "max")
    apache.run("detect", "--models", trained, "--until-idle", 0.5)
    assert list(apache.run(*monitor).records()[0]) == ["adapted"]


def test_a_message_of_several_megabytes_is_taken_and_the_newer_group_protocol_works(apache, trained):
    value = encode_arrow(stream(traffic(20_000)))
    ensure_topics(apache.cluster, apache.names, ["flows"])
    producer = apache.cluster.producer(message_max_bytes=9 << 20, compression_type="none")
    producer.produce(apache.names.shared("flows"), value, "lab")
    assert len(value) > 2_000_000 and producer.flush(30) == 0
    done = apache.run("detect", "--models", trained, "--until-idle", 0.5, "-X", "group.protocol=consumer")
    assert "20000 flows consumed" in done.err


def test_a_setting_that_the_service_refuses_is_left_out(apache, monkeypatch, caplog):
    monkeypatch.setitem(topics._CONFIGS, "state", topics._CONFIGS["state"] | {"segment.bytes": "1"})
    ensure_topics(apache.cluster, apache.names, ["state"])
    assert topics.setting_of(apache.cluster, apache.names.own("state"), "cleanup.policy") == "compact"
