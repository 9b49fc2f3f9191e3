"""Fitting and calibrating checkpoints, and judging data sets."""
