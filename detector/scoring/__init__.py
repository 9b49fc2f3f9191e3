"""The first release's names for modules that plug-ins and scripts may import. New code uses the modules themselves."""

import sys

from detector import settings
from detector.inference import scorer
from detector.pipeline import detector, output
from detector.windows import table as windows

__all__ = ["detector", "output", "scorer", "settings", "windows"]

sys.modules.update({f"{__name__}.{name}": globals()[name] for name in __all__})
