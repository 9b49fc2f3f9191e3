"""Flows and name records in Parquet, by day and sensor. docs/history.md describes the folder."""
