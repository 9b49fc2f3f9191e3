"""The detection core: flows in, alerts out. It knows nothing of Kafka."""
