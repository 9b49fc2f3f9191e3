"""What an experiment is asked to do, and the journal that lets it resume."""

import hashlib
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from detector.errors import InputError
from detector.flows.batch import iso_time
from detector.inference.scorer import choose_device
from training.fitting.loop import Progress, Recipe

Run = dict[str, Any]
FORMAT = 1
SEEDS = (42, 123, 456)


@dataclass(frozen=True)
class Study:
    folder: Path
    models: Sequence[str] = ()
    """None given means all that the protocol has."""
    seeds: Sequence[int] = SEEDS
    epochs: int | None = None
    batch: int | None = None
    training_flows: int | None = None
    """The most that are taken from each data set to train on. Validation and test flows are never cut."""
    device: str = "auto"

    def __post_init__(self) -> None:
        if (
            not self.seeds
            or len(set(self.seeds)) < len(self.seeds)
            or not all(0 <= each < 2**32 for each in self.seeds)
        ):
            raise InputError("--seeds takes different whole numbers from 0, such as 42,123,456")
        choose_device(self.device)

    def recipe(self, published: Recipe) -> Recipe:
        return replace(published, epochs=self.epochs or published.epochs, batch=self.batch or published.batch)

    def departures(self) -> dict[str, int | None]:
        """From the published recipes."""
        return {name: asdict(self)[name] for name in ("epochs", "batch", "training_flows")}


class Journal:
    """Each finished run is a file, named by all that it depends on."""

    def __init__(self, study: Study, data: Mapping[str, Any], progress: Progress) -> None:
        self._study, self._data, self._progress = study, data, progress
        self._versions = {name: version(name) for name in ("driftgate", "torch", "scikit-learn", "numpy")}
        self._device = str(choose_device(study.device))
        (study.folder / "runs").mkdir(parents=True, exist_ok=True)

    def complete(self, protocol: str, cases: Sequence[Run], run: Callable[..., Run]) -> list[Run]:
        """Each case with its results. `run` takes a case's values by name, and `progress`."""
        done = []
        for number, case in enumerate(cases):
            depends = [protocol, case, self._data, self._study.departures(), self._versions, self._device]
            path = self._study.folder / "runs" / f"{hashlib.sha256(msgspec.json.encode(depends)).hexdigest()[:20]}.json"
            tell = partial(
                self._tell,
                number,
                len(cases),
                " ".join(str(each) for each in case.values() if isinstance(each, str | int)),
            )
            if not path.exists():
                tell(0, "")
                _write(path, case | run(**case, progress=tell))
            done.append(msgspec.json.decode(path.read_bytes()))
        self._progress(1, f"{len(cases)} runs")
        return done

    def conclude(self, experiment: str, **findings: Any) -> dict[str, Any]:
        record = {
            "format_version": FORMAT,
            "experiment": experiment,
            "finished": iso_time(time.time_ns() // 1000),
            "seeds": list(self._study.seeds),
            "departures": self._study.departures(),
            "device": self._device,
            "versions": self._versions | {"python": platform.python_version()},
            "data": self._data,
            **findings,
        }
        _write(self._study.folder / f"{experiment}.json", record)
        return record

    def _tell(self, number: int, count: int, case: str, share: float, news: str) -> None:
        self._progress((number + share) / count, f"run {number + 1} of {count}: {case} {news}")


def _write(path: Path, record: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(record, enc_hook=lambda number: number.item())))
    draft.replace(path)
