"""The Kafka client stops on a partition both when records are gone and, now and then in a rebalance, when none are."""

import pytest
from confluent_kafka import OFFSET_INVALID, Consumer, TopicPartition

from detector.scoring.detector import Detector
from detector.scoring.settings import Settings
from detector.wire.flows import encode_mark
from tests.support.flows import END, messages, plain, read


@pytest.fixture
def detect(apache, week, trained, cli, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    apache.send([*messages(read(week, "thu").flows), encode_mark(END)], partition=0)
    return lambda: cli("detect", *apache.flags, "--models", trained, "--until-idle", 1)


def test_a_client_that_loses_its_place_is_replaced_and_no_alert_changes(apache, week, scorer, detect, monkeypatch):
    faults = [OFFSET_INVALID]

    class Forgetful(Consumer):
        def incremental_assign(self, places):
            if places and faults:
                min(places, key=lambda each: each.partition).offset = faults.pop()
            super().incremental_assign(places)

    monkeypatch.setattr("detector.kafka.cluster.Consumer", Forgetful)
    done = detect()
    assert done.status == 0 and "lost its place" in done.err, done.err
    expected = Detector(scorer, Settings()).process([read(week, "thu").flows, END]).alerts
    assert apache.read("alerts") == plain(expected) != []


def test_an_offset_past_the_end_of_the_topic_is_still_a_loss(apache, detect):
    consumer = apache.cluster.consumer(apache.names.group)
    consumer.commit(offsets=[TopicPartition(apache.names.shared("flows"), 0, 999)], asynchronous=False)
    consumer.close()
    assert "dropped" in detect().refusal()
