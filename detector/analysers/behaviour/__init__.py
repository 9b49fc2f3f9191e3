"""Analysers that need no model: each names one kind of behaviour, by rules that docs/behaviour.md lists."""
