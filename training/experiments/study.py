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
from joblib import Parallel, delayed

from detector.errors import InputError
from detector.flows.batch import iso_time
from detector.inference.scorer import choose_device
from training.experiments.code_digest import code_digests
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
    jobs: int = 1
    """Processes."""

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

    def __init__(
        self, study: Study, data: Mapping[str, Any], progress: Progress, settings: Mapping[str, Any] | None = None
    ) -> None:
        """`settings` are whatever else all runs depend on."""
        self._study = study
        self._data = data
        self._progress = progress
        self._versions = {name: version(name) for name in ("driftgate", "torch", "scikit-learn", "numpy")}
        self._code = code_digests()
        self._device = str(choose_device(study.device))
        self._shared = [data, settings, study.departures(), self._versions, self._code, self._device]
        (study.folder / "runs").mkdir(parents=True, exist_ok=True)

    def complete(self, protocol: str, cases: Sequence[Run], run: Callable[..., Run]) -> list[Run]:
        """Each case with its results. `run` takes a case's values by name, and `progress`."""
        paths = [self._study.folder / "runs" / f"{self._name(protocol, case)}.json" for case in cases]
        tasks = []
        for number, (case, path) in enumerate(zip(cases, paths, strict=True)):
            if not path.exists():
                about = " ".join(str(each) for each in case.values() if isinstance(each, str | int))
                tell = partial(self._tell, number, len(cases), about) if self._study.jobs == 1 else _tell_nobody
                tasks.append(partial(_finish, path, case, run, tell))
        self.in_parallel(tasks, "run")
        return [msgspec.json.decode(path.read_bytes()) for path in paths]

    def in_parallel(self, tasks: Sequence[Callable[[], None]], doing: str) -> None:
        self._progress(0 if tasks else 1, doing)
        finished = Parallel(self._study.jobs, return_as="generator_unordered")(delayed(task)() for task in tasks)
        for count, _ in enumerate(finished, 1):
            self._progress(count / len(tasks), f"{doing} {count} of {len(tasks)}")

    def keeping(self, what: str) -> Path:
        """A folder for what runs share. It is another as soon as anything that they depend on changes."""
        return self._study.folder / what / self._name()

    def conclude(self, experiment: str, **findings: Any) -> dict[str, Any]:
        record = {
            "format_version": FORMAT,
            "experiment": experiment,
            "finished": iso_time(time.time_ns() // 1000),
            "seeds": list(self._study.seeds),
            "departures": self._study.departures(),
            "device": self._device,
            "versions": self._versions | {"python": platform.python_version()},
            "code_sha256": self._code,
            "data": self._data,
            **findings,
        }
        _write(self._study.folder / f"{experiment}.json", record)
        return record

    def _name(self, *own: Any) -> str:
        return hashlib.sha256(msgspec.json.encode([*own, *self._shared])).hexdigest()[:20]

    def _tell(self, number: int, count: int, case: str, share: float, news: str) -> None:
        self._progress((number + share) / count, f"run {number + 1} of {count}: {case} {news}")


def _tell_nobody(share: float, news: str) -> None:
    """Another process cannot reach the progress bar."""


def _finish(path: Path, case: Run, run: Callable[..., Run], tell: Progress) -> None:
    tell(0, "")
    _write(path, case | run(**case, progress=tell))


def _write(path: Path, record: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(record, enc_hook=lambda number: number.item())))
    draft.replace(path)
