"""The detection core: flows in, scores and alerts out. It knows nothing of Kafka or of labels."""
