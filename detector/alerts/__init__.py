"""From flagged windows to alerts."""
