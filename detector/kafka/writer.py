"""A producer that waits when it is full, and fails when a message is not delivered."""

import logging
import threading
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from detector.errors import BrokerError
from detector.kafka.cluster import PATIENCE_S

log = logging.getLogger(__name__)


class Writer:
    def __init__(self, producer: Producer) -> None:
        self.producer = producer
        self._failure: str | None = None

    def send(
        self, topic: str, key: str | bytes, value: bytes | None, receipts: list[Message] | None = None, **extra: Any
    ) -> None:
        """`receipts` gains the message once the broker has acknowledged it."""

        def delivered(error: KafkaError | None, message: Message) -> None:
            if error:
                self._failure = f"a message to {topic} was not delivered: {error.str()}"
            elif receipts is not None:
                receipts.append(message)

        while True:
            try:
                self.producer.produce(topic, value, key, on_delivery=delivered, **extra)
                return
            except BufferError:
                self.poll(0.1)
            except KafkaException as error:
                raise BrokerError(f"cannot write to {topic}: {error.args[0].str()}") from error

    def poll(self, timeout_s: float = 0) -> None:
        self.producer.poll(timeout_s)
        if failure := self._failure:
            self._failure = None
            raise BrokerError(failure)

    def flush(self, stopping: threading.Event | None = None) -> bool:
        """False if the broker does not answer, and `stopping` is set."""
        while left := self.producer.flush(PATIENCE_S):
            if stopping and stopping.is_set():
                return False
            log.warning("waiting for the broker to acknowledge %d messages", left)
        self.poll()
        return True
