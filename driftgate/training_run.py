"""Training as a user sees it."""

from detector.models.folder import ModelFolder
from driftgate.views.tables import number
from driftgate.views.terminal import progress_bar, say
from producers.playlist import Playlist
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
