"""Prints what the driftgate in the working directory offers to programs: commands, flags, routes and imports."""

import importlib
import inspect
import json

from driftgate.cli import build_command
from driftgate.web import server

DOCUMENTED = {
    "driftgate": importlib.import_module("driftgate").__all__,
    "detector.networks": ["Blueprint", "FlowNetwork", "Network"],
    "detector.adaptation.policies": ["Evidence", "Policy"],
    "detector.flows.vocabulary": ["FEATURES", "SLOTS"],
    "detector.scoring.detector": ["Detector"],
    "detector.scoring.scorer": ["Job", "Scorer"],
    "detector.scoring.settings": ["Settings"],
    "detector.scoring.windows": ["STRIDE", "WINDOW"],
}


def choices(parameter):
    """typer has kept them in more than one place."""
    described = getattr(parameter, "type_descriptor", None)
    return getattr(described or parameter.type, "choices", None) or ()


def flags(command, path):
    for each in command.params:
        for flag in each.opts + each.secondary_opts:
            yield f"{path} {flag} = {each.default}"
            yield from (f"{path} {flag} takes {choice}" for choice in choices(each))
    for name, child in getattr(command, "commands", {}).items():
        yield from flags(child, f"{path} {name}")


def parameters(function, path):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        yield f"{path}({each.name} at {place if each.kind == each.POSITIONAL_OR_KEYWORD else each.kind.name})"


def imports():
    for module, names in DOCUMENTED.items():
        for name in names:
            offered = getattr(importlib.import_module(module), name)
            yield f"{module}.{name}"
            members = vars(offered) if inspect.isclass(offered) else {"": offered}
            for member, value in members.items():
                if inspect.isfunction(value) and (member == "__init__" or not member.startswith("_")):
                    yield from parameters(value, f"{module}.{name}.{member}")


served = server.Routes(None, None, None, None) if hasattr(server, "Routes") else server._Routes(None, None)
routes = [f"{route.method} {route.path}" for route in served.all() if "/static/" not in route.path]
print(json.dumps([*flags(build_command(), "driftgate"), *routes, *imports()]))
