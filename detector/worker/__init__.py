"""The Kafka side: topics, clients and the worker that drives the detection core."""
