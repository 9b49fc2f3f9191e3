"""The published protocols of TAD-IDS and BRIDGE. docs/experiments.md gives the method and where it is stricter."""
