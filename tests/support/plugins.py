"""Installs the manual's example plug-ins, as another package would be installed."""

import os
import re
import tomllib

from benchmarks.release import ROOT


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def install_examples(folder):
    """Returns the environment in which they are found."""
    (folder / "my_detector.py").write_text("\n".join(examples("python.md", "python")[1:]))
    groups = tomllib.loads(examples("python.md", "toml")[0])["project"]["entry-points"]
    (package := folder / "my_detector-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: my-detector\nVersion: 1\n")
    entries = (f"[{group}]\n{name} = {value}\n" for group, own in groups.items() for name, value in own.items())
    (package / "entry_points.txt").write_text("".join(entries))
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}
