"""Prints what the driftgate in the working directory offers to programs that were written against a release.

Its argument is `first` or `second`. `offered` may only grow from release to release, and `required` only shrink.
"""

import dataclasses
import importlib
import inspect
import json
import sys

import msgspec

from driftgate.cli import build_command
from driftgate.web import server

FIRST = {
    "driftgate": importlib.import_module("driftgate").__all__,
    "detector.networks": ["Blueprint", "FlowNetwork", "Network"],
    "detector.adaptation.policies": ["Evidence", "Policy"],
    "detector.flows.vocabulary": ["FEATURES", "SLOTS"],
    "detector.scoring.detector": ["Detector"],
    "detector.scoring.scorer": ["Job", "Scorer"],
    "detector.scoring.settings": ["Settings"],
    "detector.scoring.windows": ["STRIDE", "WINDOW"],
}
SECOND = FIRST | {
    "detector.adaptation.policies": ["Evidence", "Policy", "StatefulPolicy"],
    "detector.adaptation.policy": ["Evidence", "Policy", "StatefulPolicy"],
    "detector.adaptation.published.eata": ["Eata"],
    "detector.adaptation.published.note": ["Note"],
    "detector.adaptation.published.rotta": ["Rotta"],
    "detector.adaptation.published.sar": ["Sar"],
    "detector.adaptation.published.tent": ["Tent"],
    "detector.adaptation.published.steps": [
        *("RELIABLE_ENTROPY", "by_own_statistics", "entropy", "follow_statistics"),
        *("step_adam", "step_sgd", "untuned"),
    ],
    "detector.analysers.finding": ["Conversation", "Finding", "derived_id"],
    "detector.analysers.interface": ["Analyser"],
    "detector.analysers.tally": ["Tally"],
    "detector.flows.event_time": ["TimedFlows"],
    "detector.inference.scorer": ["Scorer"],
    "detector.inference.tuner": ["Tuner"],
    "detector.state.sections": ["Plain", "Section", "StoredSections"],
}
PACKAGES = ("detector", "driftgate", "producers", "training")
PLAIN_VALUES = (str, int, float, bool, tuple, type(None))
offered = []
required = {}


def choices(parameter):
    """typer has kept them in more than one place."""
    described = getattr(parameter, "type_descriptor", None)
    return getattr(described or parameter.type, "choices", None) or ()


def add_command(command, path):
    required[path] = [each.opts[0] for each in command.params if each.required]
    for each in command.params:
        for flag in each.opts + each.secondary_opts:
            offered.append(f"{path} {flag} = {each.default}")
            offered.extend(f"{path} {flag} takes {choice}" for choice in choices(each))
    for name, child in getattr(command, "commands", {}).items():
        add_command(child, f"{path} {name}")


def add_parameters(function, path):
    required[path] = []
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        offered.append(f"{path}({each.name} at {place if each.kind == each.POSITIONAL_OR_KEYWORD else each.kind.name})")
        if isinstance(each.default, PLAIN_VALUES):
            offered.append(f"{path}({each.name} = {each.default!r})")
        elif each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            required[path].append(each.name)


def add_class(kind, path):
    """Inherited members count, so that a method may move to a base class."""
    own = [each for each in kind.__mro__ if each.__module__.partition(".")[0] in PACKAGES]
    offered.extend(f"{path} is a {each.__name__}" for each in kind.__mro__ if issubclass(each, Exception))
    names = {name for each in own for name in vars(each)}
    if "__init__" in names or issubclass(kind, msgspec.Struct):
        add_parameters(kind, path)
    fields = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for name in names | fields:
        if not name.startswith("_") or name in ("__len__", "__getitem__"):
            offered.append(f"{path}.{name}")
            if inspect.isroutine(member := getattr(kind, name, None)) and not inspect.ismethoddescriptor(member):
                add_parameters(member, f"{path}.{name}")


def add_imports(documented):
    for module, names in documented.items():
        for name in names:
            path = f"{module}.{name}"
            offered.append(path)
            value = getattr(importlib.import_module(module), name)
            if inspect.isclass(value):
                add_class(value, path)
            elif inspect.isfunction(value):
                add_parameters(value, path)


def add_configuration(table, path):
    required[path] = [field.name for field in table.fields if field.required]
    for field in table.fields:
        inner = getattr(field.type, "item_type", field.type)
        if isinstance(inner, msgspec.inspect.StructType):
            add_configuration(inner, f"{path} {field.name}")
        else:
            offered.append(f"{path} {field.name} = {'' if field.default is msgspec.NODEFAULT else field.default}")


def add_routes():
    routes = getattr(server, "Routes", None) or server._Routes
    served = routes(*[None] * len(inspect.signature(routes).parameters))
    offered.extend(f"{route.method} {route.path}" for route in served.all() if "/static/" not in route.path)


add_command(build_command(), "driftgate")
add_routes()
add_imports(FIRST if sys.argv[1] == "first" else SECOND)
if sys.argv[1] != "first":
    add_configuration(msgspec.inspect.type_info(importlib.import_module("driftgate.service.config").Config), "toml")
print(json.dumps({"offered": offered, "required": required}))
