"""Child processes that do not outlive a parent that was killed."""

import shutil

_ON_LINUX = ["setpriv", "--pdeathsig", "TERM"]


def bound_to_parent(command: list[str]) -> list[str]:
    """Start it from a thread that lasts: Linux sends the signal when that thread ends. Elsewhere nothing changes."""
    return [*_ON_LINUX, *command] if shutil.which(_ON_LINUX[0]) else command
