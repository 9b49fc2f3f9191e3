"""Nothing lost and nothing twice, on Apache Kafka, and a clear word when Kafka fails."""

import json
import signal
import socket
from urllib.error import HTTPError

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewTopic

from benchmarks.chaos import Chaos, Outcome, run_chaos
from detector.inference.scorer import Scorer
from detector.kafka.topics import partitions_of
from detector.models.folder import ModelFolder
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.wire.flows import encode_mark
from driftgate.offline import load_detector
from tests.support.flows import END, messages, pieces, plain, read
from tests.support.processes import Process, fetch, until
from tests.support.security import PASSWORD


@pytest.mark.timeout(420)
def test_kills_a_pause_scaling_and_a_broker_restart_change_no_alert(apache_kafka, week, trained):
    outcome = run_chaos(
        apache_kafka, trained, read(week, "thu,fri").flows, Chaos(flows=64_000, workers=2, kills=2, seed=1)
    )
    assert outcome.expected > 50 and outcome == Outcome(outcome.expected, 0, 0, 0, 64_000)


def test_after_a_kill_old_flows_keep_their_model_and_new_ones_get_the_next(apache, week, trained, models):
    parts, worker = pieces(read(week, "thu").flows, [100, 1950]), apache.worker(models)
    for part in parts[:2]:  # the snapshot is taken at the first commit, so the second part must be scored again
        apache.send(messages(part))
        until(lambda part=part: worker.metric("flows_consumed_total") > part.headers["row"][-1])
    worker.stop(9)
    ModelFolder(models).publish(ModelFolder(trained).load(2))
    worker = apache.worker(models)
    until(lambda: apache.read("alerts")[-1]["driftgate"]["final"])  # the swap ends the run that was open
    apache.send([*messages(parts[2]), encode_mark(END)])
    until(lambda: apache.flows_scored() == 3000 and worker.metric("lag_messages") == 0)

    detector = Detector(Scorer(ModelFolder(models).load(1)), Settings())
    expected = detector.process(parts[:2]).alerts + detector.swap(Scorer(ModelFolder(models).load(2))).alerts
    assert apache.read("alerts") == plain(expected + detector.process([parts[2], END]).alerts)


def test_tent_through_a_killed_worker_gives_the_alerts_of_score(apache, week, trained, cli):
    flows = read(week, "thu,fri").flows
    *early, last = pieces(flows, [1950, 4100])
    for part, stop_signal in zip(early, (15, 9), strict=True):  # a clean stop stores what tent has learned
        worker = apache.worker(trained, "--adapt", "tent")
        apache.send(messages(part))
        until(lambda part=part, worker=worker: worker.metric("flows_consumed_total") >= len(part))
        worker.stop(stop_signal)
    apache.send([*messages(last), encode_mark(END)])
    apache.run("detect", "--models", trained, "--adapt", "tent", "--until-idle", 0.5)
    flags = "--days", "thu,fri", "--sensor", "lab", "--models", trained
    expected = cli("score", week, *flags, "--adapt", "tent").records()
    assert apache.read("alerts") == expected != cli("score", week, *flags, "--adapt", "off").records()


def test_a_worker_stops_while_the_broker_is_frozen_and_the_next_loses_nothing(apache, apache_kafka, week, trained):
    parts, worker = pieces(read(week, "thu").flows, [100, 1950]), apache.worker(trained)
    for part in parts[:2]:  # the second is in no snapshot, so the worker has one to write when it stops
        apache.send(messages(part))
        until(lambda part=part: worker.metric("flows_consumed_total") > part.headers["row"][-1])
    apache_kafka._process.send_signal(signal.SIGSTOP)
    try:
        done = worker.stop()
    finally:
        apache_kafka._process.send_signal(signal.SIGCONT)
    assert done.status == 0 and "carries on from the last commit" in done.err

    apache.send([*messages(parts[2]), encode_mark(END)])
    worker = apache.worker(trained)
    until(lambda: apache.flows_scored() == 3000 and worker.metric("lag_messages") == 0)
    expected = load_detector(trained, Settings(), "auto").process([*parts, END]).alerts
    assert expected and apache.read("alerts") == plain(expected)
    assert "stopped: 1050 flows consumed" in worker.stop().err


def test_every_command_works_over_sasl_ssl_and_no_log_shows_the_password(apache, secured, week, trained):
    apache.flags += secured.flags()
    commands = [
        ("replay", week, "--days", "thu", "--speed", "max"),
        ("detect", "--models", trained, "--until-idle", 0.5, "--log-format", "json"),
        ("alerts", "--from-start", "--until-idle", 0.5),
        ("incidents", "--until-idle", 0.5),
        ("monitor", "--until-idle", 0.5, "--port", 0),
    ]
    done = [apache.run(*command) for command in commands]
    done.append(apache.run("feedback", done[3].records()[0]["incident_id"], "attack"))
    assert done[2].records() and not any(PASSWORD in each.out + each.err for each in done)
    assert {json.loads(line)["level"] for line in done[1].err.splitlines()} <= {"info", "warning"}
    apache.run("reset", "--yes")
    until(lambda: not partitions_of(apache.cluster, apache.names.own("alerts")))


@pytest.mark.parametrize("command", ["alerts", "incidents"])
def test_a_wrong_password_gives_a_clear_error_that_does_not_hold_it(apache, secured, command):
    done = apache.start(command, *secured.flags("wrong-horse")).wait()
    assert "Invalid username or password" in done.refusal() and "wrong-horse" not in done.err


def test_an_unreachable_broker_gives_a_clear_error(tmp_path):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))  # ours, and not listening
        done = Process(tmp_path, "alerts", "-b", f"127.0.0.1:{held.getsockname()[1]}").wait()
    assert "no Kafka broker answers" in done.refusal()


def test_a_missing_topic_gives_a_clear_error(apache, trained):
    assert "there is no topic" in apache.start("alerts", "--until-idle", 0.5).wait().refusal()
    assert (
        "there is no topic nowhere"
        in apache.start("detect", "--models", trained, "--flows-topic", "nowhere").wait().refusal()
    )


def test_a_state_topic_that_would_lose_snapshots_is_refused(apache, trained):
    admin, state = apache.cluster.admin, apache.names.own("state")
    admin.create_topics([NewTopic(state, 1, config={"cleanup.policy": "delete"})])[state].result()
    assert "set it to compact" in apache.start("detect", "--models", trained).wait().refusal()


def test_a_lost_offset_range_stops_the_worker_until_the_loss_is_accepted(apache, week, trained):
    values, topic = messages(read(week, "thu").flows), apache.names.shared("flows")
    apache.send(values[:2], partition=0)
    apache.run("detect", "--models", trained, "--until-idle", 0.5)
    apache.send(values[2:], partition=0)
    [deleted] = apache.cluster.admin.delete_records([TopicPartition(topic, 0, 4)]).values()
    deleted.result()
    assert "dropped" in apache.start("detect", "--models", trained).wait().refusal()
    done = apache.run("detect", "--models", trained, "--until-idle", 0.5, "--accept-loss")
    assert "offsets 2 to 3" in done.err and "1000 flows consumed" in done.err


def test_the_expiry_of_flows_that_came_in_a_transaction_and_were_scored_is_no_loss(apache, week, trained):
    values, topic = messages(read(week, "thu").flows), apache.names.shared("flows")
    apache.send(values[:1], partition=0)
    producer = apache.cluster.producer(transactional_id=topic)
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, values[1], "lab", partition=0)
    producer.commit_transaction()
    apache.run("detect", "--models", trained, "--until-idle", 0.5)
    [deleted] = apache.cluster.admin.delete_records([TopicPartition(topic, 0, 3)]).values()
    deleted.result()
    apache.send(values[2:], partition=0)
    assert "dropped" not in apache.run("detect", "--models", trained, "--until-idle", 0.5).err


def test_a_worker_answers_its_probes(apache, trained):
    worker = apache.worker(trained)
    base = worker.says(r"metrics at (\S+)/metrics")[1]
    assert [fetch(f"{base}/{path}").status for path in ("healthz", "readyz")] == [200, 200]
    with pytest.raises(HTTPError, match="404"):
        fetch(f"{base}/other")
