"""A new version from recent flows, and the gate that it must pass."""
