"""Cutting a sensor's flows into windows."""
