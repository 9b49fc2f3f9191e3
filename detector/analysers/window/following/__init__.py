"""Telling a benign change in the traffic from an attack."""
