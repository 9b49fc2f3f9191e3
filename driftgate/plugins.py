"""The one import for a plug-in. docs/python.md has an example of each kind."""

from producers.altering.change import Change, NamedFlows

__all__ = ["Change", "NamedFlows"]
