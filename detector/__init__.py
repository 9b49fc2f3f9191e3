"""Everything between a batch of flows and an alert."""
