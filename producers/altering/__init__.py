"""Benign changes, laid over a replay to measure how a detector follows drift. Such traffic is called altered."""
