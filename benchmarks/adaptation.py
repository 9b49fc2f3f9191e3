"""The table of docs/adaptation.md: what BatchNorm adaptation, moving thresholds and novelty each add."""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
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
_STEPS: dict[str, tuple[dict[str, Any], str]] = {
    "bare classifier": ({}, "classifier"),
    "BatchNorm alone": ({"threshold": 0.5, "novelty": False}, "adapted"),
    "threshold alone": ({"novelty": False}, "frozen"),
    "threshold and novelty (frozen twin)": ({}, "frozen"),
    "all three (default)": ({}, "adapted"),
}
_POLICIES: dict[str, tuple[dict[str, Any], str]] = {
    f"--adapt {name}": ({"adapt": name}, "adapted") for name in ("ema", "batch")
}
_FIGURES = ("f1", "false_alarm_rate", "recall", "auc", "all_attack_f1")


def _rows(data: Path, folder: Path, network: str, steps: dict[str, tuple[dict[str, Any], str]]) -> Iterator[list[str]]:
    for name, case in CASES.items():
        # A whole week takes tch-net too long on a CPU.
        case = case if network == "h-net" else replace(case, training_days="mon-wed")
        models, done, cells = case.models(data, folder, network), dict[str, list[Any]](), {}
        for step, (settings, track) in steps.items():
            if str(settings) not in done:
                done[str(settings)] = [
                    driftgate.evaluate(
                        case.paths(data), models, days=case.days, version=version, **case.settings, **settings
                    )
                    for version in range(1, len(SEEDS) + 1)
                ]
            cells[step] = np.mean(
                [[run[track]["windows"][each] for each in _FIGURES] for run in done[str(settings)]], axis=0
            )
        default, frozen = cells["all three (default)"], cells["threshold and novelty (frozen twin)"]
        lowest = min(run["adapted"]["windows"]["f1"] for run in done["{}"])
        flow_f1 = np.mean([run["adapted"]["flows"]["f1"] for run in done["{}"]])
        more = f"{default[2]:.2f}", f"{default[3]:.3f} ({frozen[3]:.3f})", f"{lowest:.2f}", f"{flow_f1:.2f}"
        yield [name, f"{default[4]:.2f}", *(f"{each[0]:.3f} / {each[1]:.1%}" for each in cells.values()), *more]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help=f"a folder that holds {', '.join({each.streamed: 0 for each in CASES.values()})}"
    )
    parser.add_argument("--keep", type=Path, help="a folder that keeps trained models for the next run")
    parser.add_argument("--model", action="append", help="this network, and not the default")
    parser.add_argument("--policies", action="store_true", help="also `ema` and `batch`")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="driftgate-") as scratch:
        for network in arguments.model or (DEFAULT_NETWORK,):
            steps = _STEPS | (_POLICIES if arguments.policies else {})
            columns = "", "flag everything", *steps, "default's recall", "AUC (twin's)", "lowest F1", "flow F1"
            rows = _rows(arguments.data, arguments.keep or Path(scratch), network, steps)
            print_table(f"{network}: window F1 / false alarms, means of seeds {SEEDS}", columns, rows)


if __name__ == "__main__":
    main()
