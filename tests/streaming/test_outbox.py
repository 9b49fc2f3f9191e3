"""A fault of the Kafka client that a broker restart brings on only now and then, made certain."""

import threading

import pytest
from confluent_kafka import Producer, TopicPartition

from detector.errors import BrokerError
from detector.kafka.topics import ensure_topics
from detector.worker.outbox import Outbox
from tests.support.processes import until


def test_a_producer_that_hangs_on_its_offsets_is_replaced_and_its_batch_never_shows(apache, monkeypatch):
    has_ended = threading.Event()

    class Hanging(Producer):
        def send_offsets_to_transaction(self, *_):
            has_ended.wait(60)

    ensure_topics(apache.cluster, apache.names, ["flows", "alerts"])
    consumer, place = apache.cluster.consumer(apache.names.group), TopicPartition(apache.names.shared("flows"), 0, 7)

    def commit(value):
        outbox.begin()
        outbox.writer.send(apache.names.own("alerts"), "lab", value)
        outbox.writer.flush()
        outbox.commit(consumer, [place])

    with monkeypatch.context() as patch:
        patch.setattr("detector.kafka.cluster.Producer", Hanging)
        patch.setattr("detector.worker.outbox._TRANSACTION_TIMEOUT_MS", 2000)
        outbox = Outbox(apache.cluster, apache.names)
        with pytest.raises(BrokerError, match="in time"):
            commit(b'"first try"')
    outbox.abort()
    commit(b'"second try"')
    assert until(lambda: apache.read("alerts")) == ["second try"]
    assert consumer.committed([place], 10)[0].offset == 7
    has_ended.set()
    consumer.close()
