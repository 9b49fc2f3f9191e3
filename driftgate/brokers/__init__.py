"""Local brokers on loopback: librdkafka's embedded one, and Apache Kafka."""
