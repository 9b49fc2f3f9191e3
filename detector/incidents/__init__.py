"""Alerts grouped into what an analyst would call one event."""
