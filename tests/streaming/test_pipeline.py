"""Replay, detect, alerts and monitor as real processes, on both brokers."""

import json
import random
import shutil
import signal
import subprocess

import pandas as pd
import pytest

import driftgate
from detector.inference.scorer import Scorer
from detector.kafka.reader import Reader
from detector.models.folder import ModelFolder
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.wire.flows import encode_json, encode_mark
from detector.wire.labels import decode_labels
from driftgate.offline import ranked
from driftgate.triage.finding_runs import register_on_topic
from driftgate.triage.incident_flows import Topics
from producers.generated import BEACON, write_week
from tests.support.flows import END, messages, pieces, plain, read
from tests.support.hostile import HOSTILE
from tests.support.processes import until


@pytest.mark.parametrize("form", ["arrow", "json"])
def test_kafka_gives_the_alerts_of_score_and_the_figures_of_evaluate(site, form, week, trained, tmp_path):
    flags, scoring = ["--days", "thu,fri"], {"days": "thu,fri", "key": "src"}
    worker = site.start("detect", "--models", trained, "--twin", "--key", "src", "--until-idle", 2)
    site.run("replay", week, *flags, "--speed", "max", "--format", form)
    assert "6000 flows consumed, 6000 scored" in worker.wait().err
    monitor = site.start("monitor", "--json", "--until-idle", 1, "--port", 0, "--save", tmp_path / "figures.parquet")
    assert (
        site.run("alerts", "--from-start", "--until-idle", 1).records()
        == list(driftgate.score(week, trained, **scoring))
        != []
    )
    [figures] = monitor.wait().records()
    assert figures == driftgate.evaluate(week, trained, **scoring)
    assert site.read("metrics")[-1]["cumulative"]["frozen"]["windows"] == figures["frozen"]["windows"]
    timeline = pd.read_parquet(tmp_path / "figures.parquet").query("track == 'adapted'")
    assert timeline["cumulative_f1"].iloc[-1] == figures["adapted"]["windows"]["f1"]


def test_odd_messages_and_hostile_ones_between_them_change_no_alert(site, week, trained):
    flows = read(week, "thu").flows
    first, second, third = pieces(flows, [701, 1333])
    values = [*messages(first, 37), *HOSTILE.values(), *encode_json(second), *messages(third, 1), encode_mark(END)]
    worker = site.worker(trained, "--batch-flows", 100)
    site.send(values)
    until(lambda: worker.metric("flows_scored_total") == 3000 and worker.metric("lag_messages") <= 1)
    assert (worker.metric("rejected_messages_total"), worker.stop(signal.SIGINT).status) == (len(HOSTILE), 0)
    expected = Detector(Scorer(ModelFolder(trained).load()), Settings()).process([flows, END]).alerts
    assert site.read("alerts") == plain(expected) != []
    assert [reason.strip() in each["reason"] for reason, each in zip(HOSTILE, site.read("rejects"), strict=True)] == [
        True
    ] * len(HOSTILE)


def test_a_good_checkpoint_is_swapped_in_once_and_a_truncated_one_refused(site, week, trained, models):
    parts, worker = pieces(read(week, "thu,fri").flows, [2001, 4002]), site.worker(models)
    site.send(messages(parts[0]))
    until(lambda: worker.metric("flows_consumed_total") == 2001)
    assert (worker.metric("flows_scored_total"), worker.metric("flows_waiting")) == (2000, 1)
    ModelFolder(models).publish(ModelFolder(trained).load(2))
    site.send(messages(parts[1], 50))
    worker.says("loaded model version 2")
    shutil.copytree(models / "v000002", models / "draft")
    (weights := models / "draft/weights.safetensors").write_bytes(weights.read_bytes()[:1000])
    (models / "draft").rename(models / "v000003")
    worker.says("refused model version 3, and 2 keeps serving: .*truncated")
    site.send([*messages(parts[2]), encode_mark(END)])
    until(lambda: worker.metric("flows_scored_total") == 6000)
    assert (worker.metric("model_version"), worker.stop().status) == (2, 0)
    versions = [each["driftgate"]["model_version"] for each in site.read("alerts")]
    assert versions == sorted(versions) and set(versions) == {1, 2}
    windows = [batch.first_window + at for batch in site.read("scores") for at in range(len(batch))]
    assert windows == list(range(2 * 743)) and site.flows_scored() == 6000


def test_a_hot_load_goes_from_h_net_to_set_net_and_back_under_every_key(apache, week, scorer, h_net, tmp_path, cli):
    folder = ModelFolder(tmp_path / "models")
    folder.publish(h_net.checkpoint)
    worker = apache.worker(folder.path, "--also-by", "src", "--feedback")
    first, second, third = pieces(read(week, "thu,fri").flows, [1200, 3000])
    for part, consumed, following in ((first, 1200, scorer), (second, 3000, h_net)):
        apache.send(messages(part))
        until(lambda consumed=consumed: worker.metric("flows_consumed_total") == consumed)
        worker.says(f"loaded model version {folder.publish(following.checkpoint)}")
    apache.send([*messages(third), encode_mark(END)])
    until(lambda: worker.metric("flows_scored_total") == 6000)
    assert worker.stop().status == 0
    alerts = [each["driftgate"] for each in apache.read("alerts")]
    found = {(each["model_version"], each["key_type"], each["suspects"] is not None) for each in alerts}
    assert found == {(version, key, version == 2) for version in (1, 2, 3) for key in ("sensor", "src")}

    incidents = ranked(register_on_topic(Topics(apache.cluster, apache.names)))
    beacon = next(each for each in incidents if each.attacker == BEACON.source)  # too sparse for the main key
    assert cli("feedback", beacon.incident_id, "benign", *apache.flags).status == 0
    with Reader(apache.cluster, apache.names, [apache.names.shared("labels")], from_start=True) as reader:
        labels = [decode_labels(each.value(), each.key()) for each in reader.backlog_messages()]
    assert sum(len(each.rows) for each in labels) == beacon.flows


def test_a_replay_waits_for_the_worker_rather_than_let_the_embedded_broker_drop_flows(embedded, trained, tmp_path):
    write_week(tmp_path / "large", flows_per_day=30_000)
    replay = embedded.start("replay", tmp_path / "large", "--speed", "max")
    replay.says("waiting for `driftgate detect`")
    worker = embedded.worker(trained)
    assert replay.wait().status == 0
    until(lambda: worker.metric("flows_scored_total") == 150_000)


def test_flows_that_the_embedded_broker_dropped_are_an_error(embedded, trained):
    draw = random.Random(0)
    embedded.send([draw.randbytes(500_000) for _ in range(14)])
    assert "dropped" in embedded.start("detect", "--models", trained).wait().refusal()
    assert "dropped" in embedded.run("detect", "--models", trained, "--accept-loss", "--until-idle", 1).err


def test_named_workers_are_compared_on_the_same_flows_and_alerts_are_filtered(apache, week, trained):
    apache.run("replay", week, "--days", "thu", "--speed", "max")
    workers = [
        apache.start("detect", "--models", trained, "--until-idle", 1, *own)
        for own in ([], ["--name", "b", "--adapt", "batch"])
    ]
    assert [worker.wait().status for worker in workers] == [0, 0]
    [figures] = apache.run("monitor", "--name", "", "--name", "b", "--json", "--until-idle", 1, "--port", 0).records()
    assert (
        figures["compared"]["b"]
        == driftgate.evaluate(week, trained, days="thu", adapt="batch")["adapted"]
        != figures["adapted"]
    )

    every = list(
        driftgate.alerts(apache.cluster.bootstrap_servers, prefix=apache.names.prefix, from_start=True, until_idle=0.5)
    )
    filters = "--host", "203.0.113.66", "--severity", 2, "--since", "2024-01-04T13:00", "--sensor", "driftgate"
    chosen = apache.run("alerts", *filters, "--until-idle", 0.5).records()
    assert 0 < len(chosen) < len(every) and all(
        each["src_ip"] == "203.0.113.66" and each["alert"]["severity"] < 3 for each in chosen
    )


@pytest.mark.skipif(not shutil.which("kcat"), reason="kcat is not installed")
def test_kcat_reads_the_alerts(apache, week, trained):
    apache.run("replay", week, "--days", "thu", "--speed", "max")
    apache.run("detect", "--models", trained, "--until-idle", 0.5)
    command = ["kcat", "-Cqe", "-b", apache.cluster.bootstrap_servers, "-t", apache.names.own("alerts")]
    lines = subprocess.run(command, capture_output=True, check=True, timeout=60).stdout.splitlines()
    assert list(map(json.loads, lines)) == list(driftgate.score(week, trained, days="thu")) != []
