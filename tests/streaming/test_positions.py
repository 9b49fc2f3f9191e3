"""Ways in which the Kafka client loses its place in a rebalance only now and then, made certain."""

import pytest
from confluent_kafka import OFFSET_INVALID, Consumer, KafkaError, TopicPartition

from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.wire.flows import encode_mark
from tests.support.flows import END, messages, plain, read


@pytest.fixture
def detect(apache, week, trained, cli, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    apache.send([*messages(read(week, "thu").flows), encode_mark(END)], partition=0)
    return lambda: cli("detect", *apache.flags, "--models", trained, "--until-idle", 3)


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


def test_a_pause_at_the_end_of_a_partition_skips_no_message(apache, week, detect, monkeypatch):
    later = [messages(read(week, "fri").flows)]

    class Rebalancing(Consumer):
        """Every rebalance pauses and resumes the partitions that stay."""

        def poll(self, *arguments):
            return self.after([super().poll(*arguments)])[0]

        def consume(self, *_):
            return self.after(super().consume(100, 1))  # long enough for the partition's end to be among them

        def after(self, found):
            errors = [each for each in found if each is not None and each.error() and each.offset()]
            if later and any(each.error().code() == KafkaError._PARTITION_EOF for each in errors):
                self.pause(self.assignment())
                apache.send(later.pop(), partition=0)
                self.resume(self.assignment())
            return found

    monkeypatch.setattr("detector.kafka.cluster.Consumer", Rebalancing)
    assert "6000 flows consumed" in detect().err
