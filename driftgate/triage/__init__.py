"""From an incident to a decision: its flows, searches, and verdicts."""
