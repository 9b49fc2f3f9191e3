"""The one import for a plug-in. docs/python.md has an example of each kind.

Names load on first use, so that a change or an analyser does not wait for PyTorch.
"""

from importlib import import_module
from typing import Any

_WINDOW = "detector.analysers.window"
_ENGINE = "detector.analysers.behaviour.engine"
_NAMES_BY_MODULE = {
    f"{_WINDOW}.batch": ("WindowBatch",),
    f"{_WINDOW}.methods.adaptive": ("Adaptive",),
    f"{_WINDOW}.methods.interface": ("Method", "Setup"),
    f"{_WINDOW}.methods.parts": ("Baseline", "ChangeTest", "Threshold"),
    f"{_WINDOW}.policies.interface": ("Evidence", "Policy", "StatefulPolicy"),
    f"{_ENGINE}.conversation_rule": ("ConversationRule",),
    f"{_ENGINE}.reports": ("Assessment",),
    f"{_ENGINE}.rule": ("Rule", "Setting", "Signature"),
    f"{_ENGINE}.signals": ("by_scale", "by_share"),
    f"{_ENGINE}.table_rule": ("Entries", "TableRule"),
    "detector.analysers.finding": ("Conversation", "Finding", "derived_id"),
    "detector.analysers.interface": ("Analyser",),
    "detector.analysers.tally": ("Tally",),
    "detector.networks": ("Blueprint", "FlowNetwork", "Network"),
    "detector.state.sections": ("Section",),
    "producers.altering.change": ("Change", "NamedFlows"),
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"driftgate.plugins has no {name!r}; it has {', '.join(__all__)}")
    return getattr(import_module(_MODULE_OF[name]), name)
