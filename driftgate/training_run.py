"""Training as a user sees it."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from detector.flows.batch import Mark
from detector.flows.labels import LabelledFlows
from detector.kafka.cluster import Cluster, Names
from detector.models.folder import ModelFolder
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


def baseline_of_files(playlist: Playlist, key: Key | None, suppress: Path | None, folder: ModelFolder) -> int:
    key = key or ("src" if all("src_ip" in file.header_fields for file in playlist.files) else "sensor")
    return _baseline(playlist, playlist.rows, [file.name for file in playlist.files], key, suppress, folder)


def baseline_of_topic(
    cluster: Cluster,
    names: Names,
    last_s: float | None,
    options: ReadOptions,
    key: Key | None,
    suppress: Path | None,
    folder: ModelFolder,
) -> int:
    batches = stretch_of(cluster, names, last_s, options)
    key = key or ("src" if any((each.flows.headers["src_ip"] != b"").any() for each in batches) else "sensor")
    return _baseline(batches, sum(map(len, batches)), [names.shared("flows")], key, suppress, folder)


def _baseline(
    played: Iterable[LabelledFlows | Mark],
    most: int,
    names: list[str],
    key: Key,
    suppress: Path | None,
    folder: ModelFolder,
) -> int:
    rules, suppressed = Rules.read(suppress) if suppress else Rules(), Counter[str]()
    kept = (each[rules.kept(each.flows.headers, suppressed)] for each in played if isinstance(each, LabelledFlows))
    checkpoint = train_baseline((each for each in kept if len(each)), most, key, names)
    tell_suppressed(suppressed)
    version, made = folder.publish(checkpoint), checkpoint.manifest.training
    say(
        f"published a baseline as version {version}: {made['windows']:,} windows by {key} on "
        f"{len(checkpoint.manifest.scaler.features)} features, of which {made['set_aside']:,} were set aside as "
        "outliers. `driftgate evaluate` on later traffic says how many alerts a day it gives."
    )
    return version
