"""What `--help` shows where a value goes. Typer's own choice is a Python type, such as `<list[str]>`."""

from typing import Any

_BY_TYPE = {"<int>": "N", "<int range>": "N", "<float>": "NUMBER", "<float range>": "NUMBER", "<str>": "TEXT"}


def name_values(command: Any, parent: Any = None) -> None:
    context = command.make_context(command.name, [], parent, resilient_parsing=True)
    for parameter in command.get_params(context):
        if parameter.param_type_name == "argument":
            parameter.display_type_rich = lambda ctx: None  # its name, such as PATH, says it
        elif parameter.is_flag:
            parameter.metavar = ""
        elif not parameter.metavar:
            shown = parameter.display_type(context).replace("list[", "").replace("]", "")
            parameter.metavar = _BY_TYPE.get(shown, shown.strip("<>") if "|" in shown else shown.strip("<>").upper())
    for inner in getattr(command, "commands", {}).values():
        name_values(inner, context)
