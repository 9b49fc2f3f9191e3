"""The methods that `--method` names."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from detector.analysers.window.methods.adaptive import Adaptive
from detector.analysers.window.methods.interface import Method, Setup
from detector.analysers.window.methods.parts import Baseline, ChangeTest, Part, Threshold
from detector.analysers.window.methods.peers import PEERS
from detector.errors import InputError
from detector.plugins import with_plugin_classes
from detector.settings import DEFAULT_METHOD

_OWN: dict[str, type] = {DEFAULT_METHOD: Adaptive, **PEERS}
_PLACES: dict[type[Part], str] = {Baseline: "baseline", Threshold: "threshold", ChangeTest: "change_test"}


@cache
def methods() -> Mapping[str, type[Method]]:
    """An entry point names a whole method, or one part that takes the place of ours."""
    found = with_plugin_classes(_OWN, "driftgate.methods", (Method, *_PLACES))
    return {name: _as_method(kind) for name, kind in found.items()}


def method_named(name: str) -> type[Method]:
    if name not in methods():
        raise InputError(f"unknown method {name[:40]!r}; --method takes {', '.join(methods())}")
    if name in PEERS:
        PEERS[name].check_installed(name)
    return methods()[name]


def build_method(setup: Setup) -> Method:
    """A plug-in gets its own copy of the checkpoint, so that it cannot alter what other methods see."""
    name = setup.settings.method
    if name not in _OWN:
        setup = replace(setup, scorer=setup.scorer.private_copy())
    return method_named(name)(setup)


def _as_method(kind: type) -> type[Method]:
    if issubclass(kind, Method):
        return kind
    parts = {place: kind for part, place in _PLACES.items() if issubclass(kind, part)}
    return type(kind.__name__, (Adaptive,), parts)
