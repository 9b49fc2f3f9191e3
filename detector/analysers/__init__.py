"""Analysers take a sensor's flows and its clock, and return findings."""
