"""Training as a user sees it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from detector.flows.batch import Mark
from detector.flows.home import Home
from detector.flows.labels import LabelledFlows
from detector.kafka.cluster import Cluster, Names
from detector.kinds import UNUSUAL
from detector.models.folder import ModelFolder
from detector.pipeline.window_sieve import NOISE
from detector.suppression.rules import Rules
from detector.windows.table import Key
from driftgate.offline import tell_suppressed
from driftgate.views.tables import number
from driftgate.views.terminal import progress_bar, say
from producers.playlist import Playlist
from producers.reading.mapping import ReadOptions
from producers.topic_flows import stretch_of
from training.baseline import train_baseline
from training.trainer import TrainingPlan, train


def train_with_progress(playlist: Playlist, plan: TrainingPlan, folder: ModelFolder) -> int:
    """Returns the version published."""
    folder.path.mkdir(parents=True, exist_ok=True)  # fail now, not after an hour
    with progress_bar() as bar:
        task = bar.add_task("reading", total=1)
        checkpoint = train(playlist, plan, lambda share, news: bar.update(task, completed=share, description=news))
        bar.update(task, completed=1)
    version, validation = folder.publish(checkpoint), checkpoint.manifest.validation
    say(
        f"published {checkpoint.manifest.network} as version {version}. On held-out stretches of the same days: "
        f"F1 {number(validation.get('f1'))}, false alarms {number(validation.get('false_alarm_rate'), '.2%')}. "
        "Later days are harder; `driftgate evaluate` measures them."
    )
    return version


@dataclass(frozen=True)
class Sieve:
    """What a baseline leaves out."""

    suppress: Path | None = None
    home: Sequence[str] = ()

    def kept(self, played: Iterable[LabelledFlows | Mark]) -> Iterator[LabelledFlows]:
        rules = Rules.read(self.suppress) if self.suppress else Rules()
        home = Home(self.home)
        suppressed = Counter[str]()
        for batch in (each for each in played if isinstance(each, LabelledFlows)):
            for kind in ("", UNUSUAL):
                batch = batch[rules.kept(batch.flows.headers, suppressed, home, kind)]
            if self.home:
                is_noise = home.is_noise(batch.flows)
                suppressed += Counter({NOISE: int(is_noise.sum())})
                batch = batch[~is_noise]
            if len(batch):
                yield batch
        tell_suppressed(suppressed)


def baseline_of_files(playlist: Playlist, key: Key | None, sieve: Sieve, folder: ModelFolder) -> int:
    key = key or ("src" if all("src_ip" in file.header_fields for file in playlist.files) else "sensor")
    return _baseline(sieve.kept(playlist), playlist.rows, [file.name for file in playlist.files], key, folder)


def baseline_of_topic(
    cluster: Cluster,
    names: Names,
    last_s: float | None,
    options: ReadOptions,
    key: Key | None,
    sieve: Sieve,
    folder: ModelFolder,
) -> int:
    batches = stretch_of(cluster, names, last_s, options)
    key = key or ("src" if any((each.flows.headers["src_ip"] != b"").any() for each in batches) else "sensor")
    return _baseline(sieve.kept(batches), sum(map(len, batches)), [names.shared("flows")], key, folder)


def _baseline(played: Iterable[LabelledFlows], most: int, names: list[str], key: Key, folder: ModelFolder) -> int:
    checkpoint = train_baseline(played, most, key, names)
    version, made = folder.publish(checkpoint), checkpoint.manifest.training
    say(
        f"published a baseline as version {version}: {made['windows']:,} windows by {key} on "
        f"{len(checkpoint.manifest.scaler.features)} features, of which {made['set_aside']:,} were set aside as "
        "outliers. `driftgate evaluate` on later traffic says how many alerts a day it gives."
    )
    return version
