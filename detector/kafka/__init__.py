"""Reaching a cluster: settings, topics, and readers and writers that never lose a message silently."""
