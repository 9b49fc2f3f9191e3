"""From a path to flow batches."""
