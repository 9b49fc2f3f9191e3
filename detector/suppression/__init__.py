"""Flows that the user has declared harmless. They neither alert nor shape the baseline."""
