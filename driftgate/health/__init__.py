"""Whether a running service can detect anything, and if not, why."""
