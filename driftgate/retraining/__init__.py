"""Training from what a running service has seen, and the gate that a new model must pass."""
