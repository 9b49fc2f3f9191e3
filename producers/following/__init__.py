"""Follows a growing, rotating log, so that a real sensor can feed the detector, and each flow comes once."""

from producers.following.steps import follow

__all__ = ["follow"]
