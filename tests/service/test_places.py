"""Looking up a log's place on a broker that has only just started."""

import pytest
from confluent_kafka import KafkaError, KafkaException

from detector.errors import BrokerError
from detector.kafka.cluster import Cluster, Names
from driftgate.service import places


def progress_after(code, monkeypatch):
    faults = [KafkaException(KafkaError(code))]

    def stored(*_):
        if faults:
            raise faults.pop()
        return "the stored one"

    monkeypatch.setattr(places, "_stored_progress", stored)
    return places._progress("conn.log", "lab", Cluster(), Names("test"))


def test_a_coordinator_that_is_not_ready_is_waited_for(monkeypatch):
    assert progress_after(KafkaError.NOT_COORDINATOR, monkeypatch) == "the stored one"


def test_another_fault_is_told_at_once(monkeypatch):
    with pytest.raises(BrokerError, match="cannot look up the place"):
        progress_after(KafkaError.TOPIC_AUTHORIZATION_FAILED, monkeypatch)
