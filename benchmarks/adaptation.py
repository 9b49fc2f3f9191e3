"""The table of docs/adaptation.md: what adaptation and novelty add, on other data sets too."""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import driftgate
from benchmarks.rig import print_table
from detector.models.folder import ModelFolder
from detector.networks import DEFAULT_NETWORK

SEEDS = (42, 123, 456)


@dataclass(frozen=True)
class Case:
    trained_on: str
    training_days: str | None
    streamed: str
    days: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    training_key: str = "sensor"

    def paths(self, data: Path) -> list[Path]:
        """The thinned sample's Infilteration file holds a long scan that is labelled benign."""
        files = sorted((data / self.streamed).iterdir())
        return [each for each in files if not ("thinned" in self.streamed and "Infilteration" in each.name)]

    def models(self, data: Path, folder: Path, network: str, seeds: tuple[int, ...] = SEEDS) -> Path:
        """Version n has the nth seed."""
        path = folder / f"{network}-{self.trained_on}-{self.training_days or 'all'}"
        for seed in seeds[len(ModelFolder(path).versions()) :]:
            driftgate.train(
                data / self.trained_on, path, days=self.training_days, model=network, seed=seed, key=self.training_key
            )
        return path


CASES = {
    "later days": Case("cicids2017", "mon-wed", "cicids2017", "thu,fri"),
    "later days, thinned": Case("cicids2017-thinned", "mon-wed", "cicids2017-thinned", "thu,fri"),
    "changed extractor": Case("cicids2017", None, "cicids2017-corrected"),
    "later days, by source": Case(
        "cicids2017-corrected", "mon-wed", "cicids2017-corrected", "thu,fri", training_key="src"
    ),
    "UNSW-NB15, by source": Case("cicids2017", None, "unsw-nb15-raw", settings={"key": "src"}),
    "CICIoMT-2024": Case("cicids2017", None, "ciciomt2024"),
}
_COLUMNS = "", "flag everything", "bare network", "frozen twin", "no novelty", "default", "flow recall at 1%"


def _rows(data: Path, folder: Path, network: str, seeds: tuple[int, ...]) -> Iterator[list[str]]:
    for name, case in CASES.items():
        case = replace(case, training_days="mon-wed")  # so that one training serves four streams
        models = case.models(data, folder, network, seeds)
        evaluate = partial(driftgate.evaluate, case.paths(data), models, days=case.days, **case.settings)
        versions = range(1, len(seeds) + 1)
        whole = [evaluate(version=version) for version in versions]
        no_novelty = [evaluate(version=version, novelty=False) for version in versions]
        everything = np.mean([run["adapted"]["windows"]["all_attack_f1"] for run in whole])
        flow_recall = np.mean([run["adapted"]["flows"]["recall_at_1pct_fpr"] for run in whole])
        cells = (
            _cell(whole, "classifier"),
            _cell(whole, "frozen"),
            _cell(no_novelty, "adapted"),
            _cell(whole, "adapted"),
        )
        yield [name, f"{everything:.2f}", *cells, f"{flow_recall:.2f}"]


def _cell(runs: list[Any], track: str) -> str:
    f1, false_alarms = (np.mean([run[track]["windows"][name] for run in runs]) for name in ("f1", "false_alarm_rate"))
    return f"{f1:.2f} / {false_alarms:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help=f"a folder that holds {', '.join({each.streamed: 0 for each in CASES.values()})}"
    )
    parser.add_argument("--keep", type=Path, help="a folder that keeps trained models for the next run")
    parser.add_argument("--model", action="append", help="this network, and not the default")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="driftgate-") as scratch:
        for network in arguments.model or (DEFAULT_NETWORK,):
            rows = _rows(arguments.data, arguments.keep or Path(scratch), network, tuple(arguments.seeds))
            print_table(f"{network}: window F1 / false alarms, means of seeds {arguments.seeds}", _COLUMNS, rows)


if __name__ == "__main__":
    main()
