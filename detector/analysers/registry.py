"""The behaviour analysers that are installed."""

from collections.abc import Mapping
from functools import cache

from detector.analysers.behaviour.analyser import Behaviour
from detector.analysers.interface import Analyser
from detector.plugins import with_plugin_classes


@cache
def behaviour_analysers() -> Mapping[str, type[Analyser]]:
    return with_plugin_classes({"behaviour": Behaviour}, "driftgate.analysers", Analyser)
