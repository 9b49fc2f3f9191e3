"""Commands that look at flow files, or make some."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from detector.errors import InputError, NoFlowsError
from driftgate.cli.options import Json, Paths
from driftgate.views.terminal import out, print_json, printable, say

if TYPE_CHECKING:
    from producers.playlist import Selection

log = logging.getLogger(__name__)


def inspect(paths: Paths, selection: "Selection", json: Json = False) -> None:
    """Show each file's dialect, flows, labels, time range, coverage and repairs."""
    from driftgate.views.tables import file_view, names_view
    from producers.inspection import inspect_file, inspect_names
    from producers.reading.collection import collected, interim_logs
    from producers.reading.copies import copies_among

    if selection.part:
        raise InputError("inspect describes whole files, so it takes no --part")
    has_failed = False
    by_path = []
    for path in paths:
        try:
            collection = collected(path, selection.read, selection.may_include, reads_names=True)
        except InputError as error:
            log.error("%s", error)
            has_failed = True
            continue
        by_path.append(collection.flows)
        # Beside flows they stay out of --json, whose readers expect the keys of flows in every line.
        for names in map(inspect_names, () if json and collection.flows else collection.names):
            if names["name_records"] or not collection.flows:
                print_json(names) if json else out.print(names_view(names))
    copies = copies_among([file for files in by_path for file in files])
    for files in by_path:
        interim = interim_logs(files)
        empty = 0
        for file in (each for each in files if each not in interim):
            try:
                found = inspect_file(file, copies.get(file))
            except InputError as error:
                empty += isinstance(error, NoFlowsError)
                is_stray = isinstance(error, NoFlowsError) and empty < len(files)
                log.log(logging.WARNING if is_stray else logging.ERROR, "%s", error)
                has_failed |= not is_stray
                continue
            print_json(found) if json else out.print(file_view(found))
            for warning in file.report.warnings if json else ():
                log.warning("%s: %s", file.path, warning)
    if has_failed:
        raise Exit(1)


def audit(paths: Paths, selection: "Selection", json: Json = False) -> None:
    """Judge whether each PATH is fit to train on, and report duplicates, label conflicts and giveaway columns."""
    from training.evaluation.audit import audit

    for path in paths:
        result = audit(path, selection)
        if json:
            print_json(result)
            continue
        verdict, size = (
            "accepted" if result.accepted else "rejected",
            f"{result.flows:,} flows, {result.coverage} of 46 slots",
        )
        out.print(
            printable(f"{path}: {verdict}" + (f" ({size})" if result.flows else "")), style="bold", soft_wrap=True
        )
        for kind, lines in (("reason", result.reasons), ("warning", result.warnings)):
            for line in lines:
                out.print(printable(f"  {kind}: {line}"), soft_wrap=True)


def generate(
    folder: Annotated[Path, Argument(help="Where to write the five day files.")],
    seed: Annotated[int, Option(min=0, help="The same seed gives the same week.")] = 0,
    flows_per_day: Annotated[int, Option(min=100, max=5_000_000, help="Flows in each file.")] = 6000,
) -> None:
    """Write the demo's generated week as CSV files, to try the other commands on."""
    from producers.generated import write_week

    say(f"wrote {len(write_week(folder, seed, flows_per_day))} days of generated traffic to {folder}")
