"""From flows to a checkpoint."""
