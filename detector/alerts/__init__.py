"""Findings as Suricata EVE records."""
