"""The loop that `retrain` runs, replayed without Kafka. It uses labels, so it is reported apart."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from detector.flows.labels import UNKNOWN, LabelledFlows, Labels
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.models.sample import Sample
from training.evaluation.streams import LabelFeed
from training.experiments.study import Run, Study
from training.fitting.loop import Progress
from training.fitting.trainer import TrainingPlan, train_on
from training.retraining.candidate import Recent, retrain
from training.retraining.gate import judge
from training.retraining.trial import Trial

FEED = LabelFeed(delay_flows=2000, fraction=0.1)
_AFTER_LABELS = 400
_FEWEST_LATER_FLOWS = 30  # of a family, for its recall to be given


def run_loop(
    old_days: LabelledFlows, stream: LabelledFlows, network: str, study: Study, seed: int, progress: Progress
) -> Run:
    """Each flow is judged by the version that served when it came, and by the first version."""
    is_given = FEED.is_chosen(stream.flows.headers)
    triggers = np.flatnonzero(is_given)[_AFTER_LABELS - 1 :: _AFTER_LABELS] + FEED.delay_flows
    plan = TrainingPlan(network, seed=seed, epochs=study.epochs, device=study.device)
    with TemporaryDirectory(prefix="driftgate-") as scratch:
        folder = ModelFolder(Path(scratch))
        folder.publish(train_on([old_days], len(old_days), [], plan, progress))
        first = serving = Scorer(folder.load(), study.device)
        by_first = Trial.of(first, [stream])
        flagged = by_first.flagged["classifier"].copy()
        promoted_at: list[int] = []
        for moment in triggers[triggers < len(stream)].tolist():
            progress(moment / len(stream), "")
            recent = _known_at(moment, stream, is_given, Trial.of(serving, [stream[:moment]]).flagged["adapted"])
            parent = folder.path_of(serving.checkpoint.version)
            version = folder.publish(retrain([recent], Sample.read(parent), [], replace(plan, parent=parent), True))
            challenger = Scorer(folder.load(version), study.device)
            if judge(challenger, serving, [recent.settled], Sample.read(folder.path_of(version))).outcome == "promoted":
                serving = challenger
                promoted_at.append(moment)
                flagged[moment:] = Trial.of(serving, [stream]).flagged["classifier"][moment:]
    since = promoted_at[0] if promoted_at else len(stream)
    is_clear = by_first.is_clear[since:]
    return {
        "attempts": int((triggers < len(stream)).sum()),
        "promoted_at": promoted_at,
        "later_recall": _recall(stream.labels[since:], by_first.flagged["classifier"][since:], flagged[since:]),
        "later_false_alarms": [
            float(each[since:][is_clear].sum() / max(is_clear.sum(), 1))
            for each in (by_first.flagged["classifier"], flagged)
        ],
        "earlier_recall": _recall(
            old_days.labels, *(Trial.of(each, [old_days]).flagged["classifier"] for each in (first, serving))
        ),
    }


def _known_at(moment: int, stream: LabelledFlows, is_given: np.ndarray, is_flagged: np.ndarray) -> Recent:
    until = moment - FEED.delay_flows
    codes = np.where(is_given & (np.arange(len(stream)) < until), stream.labels.codes, UNKNOWN)[:moment]
    return Recent(LabelledFlows(stream.flows[:moment], replace(stream.labels, codes=codes)), is_flagged, until)


def _recall(labels: Labels, by_first: np.ndarray, by_loop: np.ndarray) -> dict[str, list[float]]:
    """For each family: its flows, the first version's recall, and the loop's."""
    found = [labels[flagged].family_counts() for flagged in (by_first, by_loop)]
    return {
        family: [flows, *(each.get(family, 0) / flows for each in found)]
        for family, flows in labels.family_counts().items()
        if flows >= _FEWEST_LATER_FLOWS
    }
