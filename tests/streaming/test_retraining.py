"""The loop from the stream back to the model folder, on Apache Kafka."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

import driftgate
from detector.flows.labels import LabelledFlows, Labels
from detector.flows.outcomes import Outcome
from detector.inference.scorer import Scorer
from detector.kafka.topics import ensure_topics
from detector.models.fate import Fate, fate_of
from detector.models.folder import ModelFolder
from detector.models.manifest import Tail
from detector.wire.flows import encode_mark
from detector.wire.labels import encode_labels
from driftgate.offline import ranked
from driftgate.triage.finding_runs import register_on_topic
from driftgate.triage.incident_flows import Topics
from producers.generated import HTTP_FLOOD
from tests.support.attacks import connections
from tests.support.flows import END, messages, read, stream, traffic
from tests.support.processes import until
from training.experiments.retraining_loop import FEED
from training.retraining.trial import Trial


def bare_recall(models, version, labelled, since=0):
    flagged = Trial.of(Scorer(ModelFolder(models).load(version)), [labelled]).flagged["classifier"][since:]
    labels = labelled.labels[since:]
    return {
        family: labels[flagged].family_counts().get(family, 0) / flows
        for family, flows in labels.family_counts().items()
    }


@pytest.mark.timeout(600)
def test_a_tenth_of_the_labels_2000_flows_late_teach_a_missed_family_across_a_kill(apache, samples, tmp_path):
    days, models = samples / "cicids2017", tmp_path / "models"
    driftgate.train(days, models, days="mon-wed", model="h-net")  # set-net finds the scan untaught
    later = read(days, "thu,fri")
    is_scan = later.labels.codes == later.labels.families.index("PortScan") + 1
    moment = int(np.flatnonzero(is_scan)[int(0.85 * is_scan.sum())])
    ensure_topics(apache.cluster, apache.names, ["flows", "labels"])
    worker = apache.worker(models)
    apache.send(messages(later.flows[:moment]))
    apache.send(
        [encode_labels(FEED.chosen(later[: moment - FEED.delay_flows]).label_batch())],
        topic=apache.names.shared("labels"),
    )
    until(lambda: worker.metric("flows_consumed_total") == moment)

    killed = apache.start("retrain", "--models", models)
    killed.says("new labels have come")
    assert "another `driftgate retrain`" in apache.start("retrain", "--models", models, "--once").wait().refusal()
    killed.stop(9)
    service = apache.start("retrain", "--models", models)
    service.says("cut off(?s:.*)version 2 is promoted")
    worker.says("loaded model version 2")
    assert service.stop().status == 0

    before, after = (bare_recall(models, version, later, moment) for version in (1, 2))
    assert before["PortScan"] < 0.2 and after["PortScan"] > 0.8
    wednesday = read(days, "wed")
    found = [
        sum(
            share * wednesday.labels.family_counts()[name]
            for name, share in bare_recall(models, each, wednesday).items()
        )
        for each in (1, 2)
    ]
    assert found[1] >= found[0] - 0.02 * sum(wednesday.labels.family_counts().values())


def test_a_version_whose_alerts_explode_is_rolled_back_and_pruning_spares_a_snapshots_model(apache, models, cli):
    folder = ModelFolder(models)
    sound = folder.load(1)
    worker = apache.worker(models, "--name", "stopped")
    apache.send(messages(stream(traffic(200))))
    until(lambda: worker.metric("flows_consumed_total") == 200)
    worker.stop()
    for _ in range(3):
        folder.publish(sound)
    touchy = msgspec.structs.replace(sound.manifest.thresholds, novelty_tail=Tail((1e-4, 0.5), (-3.0, -4.0)))
    version = folder.publish(
        replace(sound, manifest=msgspec.structs.replace(sound.manifest, thresholds=touchy)), hold=True
    )
    folder.promote(version, Fate(outcome="promoted", against=4, figures={"alarm_share": 0.004}))

    worker = apache.worker(models, "--adapt", "off")
    service = apache.start("retrain", "--models", models)
    apache.send(messages(stream(traffic(4000))[200:]))
    service.says("rolled version 5 back")
    worker.says("loaded model version 4")
    assert fate_of(folder.path_of(5)).outcome == "rolled back"
    assert cli("models", "prune", "--models", models, "--keep", 1, *apache.flags).status == 0
    assert {1, 3, 4, 5} <= set(folder.versions())
    assert cli("models", "prune", "--models", models, "--keep", 1, "--offline").status == 0 and folder.versions() == [
        3,
        4,
        5,
    ]


def test_one_benign_verdict_on_a_large_scan_starts_no_training_and_makes_no_first_baseline(apache, tmp_path, cli):
    scanned = connections(np.arange(4121), "10.0.0.99", "10.0.1.8", 1 + np.arange(4121), Outcome.REFUSED)
    flows = stream(traffic(2000), scanned, traffic(2000, seed=1), step_us=4_500_000)
    flows.headers["time_us"][2000:] -= 4_499_000 * np.arange(len(flows) - 2000).clip(max=4121)  # five hours in all
    apache.send([*messages(flows), encode_mark(END)])
    apache.run("detect", "--behaviour", "--until-idle", 0.5)
    [scan] = [each for each in ranked(register_on_topic(Topics(apache.cluster, apache.names))) if each.flows > 4000]
    assert cli("feedback", scan.incident_id, "benign", *apache.flags).status == 0

    models = tmp_path / "models"
    said = apache.run("retrain", "--once", "--models", models).err
    assert "marked benign are left out" in said and "version 1 is held: it learned from 5.0 hours" in said
    assert ModelFolder(models).load(1).manifest.training["presumed_normal"]["copies"] < 400
    assert not ModelFolder(models).candidates()

    service = apache.start("retrain", "--models", tmp_path / "other")
    labels = LabelledFlows(flows[:900], Labels(np.zeros(900, np.int32), ())).label_batch()
    service.says("watching")
    apache.send([encode_labels(labels)], topic=apache.names.shared("labels"))
    service.says("since 1,000 new labels have come")  # the verdict counted as a hundred
    service.stop(9)


def test_a_baseline_from_the_topic_leaves_out_what_was_in_an_incident(apache, trained, tmp_path, cli):
    flows = stream(traffic(3000), traffic(2000, HTTP_FLOOD), traffic(1000, seed=1))
    apache.send([*messages(flows), encode_mark(END)])
    apache.run("detect", "--models", trained, "--until-idle", 0.5)
    done = cli(
        "train",
        "--baseline",
        "--epochs",
        2,
        "--key",
        "sensor",
        "--flows-topic",
        apache.names.shared("flows"),
        "--models",
        tmp_path / "m",
        *apache.flags,
    )
    assert "flows are in incidents" in done.err
    trial = Trial.of(Scorer(ModelFolder(tmp_path / "m").load()), [LabelledFlows(flows, Labels.unknown(len(flows)))])
    assert trial.flagged["adapted"][3050:5000].mean() > 0.95
