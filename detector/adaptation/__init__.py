"""Released names for the modules that policy plug-ins import. New code imports `driftgate.plugins`."""

import sys

from detector.analysers.window import policies as published
from detector.analysers.window.policies import eata, note, rotta, sar, steps, tent
from detector.analysers.window.policies import interface as policy
from detector.analysers.window.policies import registry as policies

__all__ = ["policies", "policy", "published"]

sys.modules.update({f"{__name__}.{name}": globals()[name] for name in __all__})
for _module in (eata, note, rotta, sar, steps, tent):
    sys.modules[f"{__name__}.published.{_module.__name__.rpartition('.')[2]}"] = _module
