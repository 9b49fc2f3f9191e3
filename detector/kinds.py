"""The kinds of finding. Each rule or plug-in declares its own, so there is no list of them here."""

from importlib import import_module

UNUSUAL = "unusual"
"""That of the window detector."""
ALSO_BY = "also_by"
"""In the evidence of a window finding whose key is not the main one."""


def installed_kinds() -> list[str]:
    """The rules are found when first asked for, as plug-ins are, since they are built on the modules that ask."""
    return [*import_module("detector.analysers.registry").behaviour_kinds(), UNUSUAL]
