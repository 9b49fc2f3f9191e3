"""Lets a challenger serve only if it is better than the serving version, on flows that neither trained on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from detector.flows.labels import BENIGN, LabelledFlows
from detector.inference.scorer import Scorer
from detector.models.fate import Fate
from detector.models.sample import Sample
from detector.settings import Settings
from training.fitting.seen import is_seen, seen_by
from training.retraining.trial import OF_FLOWS, Trial
from training.retraining.vouching import Breadth

_FEWEST_FLOWS = 800  # 200 windows, in which one false alarm is the whole default budget
_MOST_FLOWS = 400_000  # the latest, for each sensor. It keeps a gate to about a minute
_FEWEST_OF_FAMILY = 8
_RECALL_SLACK = 0.02  # and one standard error more, at its widest
_RECALL_GAIN = 0.1
_ALARM_SLACK = 0.01  # of the flows: twice the default budget
_ALARM_RATIO = 1.5
_FEWEST_SAVED_FLOWS = 32  # eight windows, which is one short run of alerts
_LASTING_FLOWS = 96  # three whole windows. Shorter runs come and go with any new version
_STILL_FOUND = 0.5  # of the share of an incident's flows that the serving version flags
_LEARNED_EXCESS = 0.1  # of its training flows. A baseline sets aside less than that as outliers in clean traffic
_BLIND_SHARE = 0.5  # of benign flows. A version that flags more tells nobody anything, so it has nothing to lose
_FIRST_ALARM_SHARE = 0.05
_WORDS = {
    "adapted": "the detector",
    "classifier": "its bare classifier",
    "static": "the model as it was trained",
    OF_FLOWS: "flow by flow, its bare classifier",
}


@dataclass
class _Case:
    """The arguments on both sides."""

    against: list[str] = field(default_factory=list)
    in_favour: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)


def judge(
    challenger: Scorer,
    serving: Scorer | None,
    streams: Sequence[LabelledFlows],
    sample: Sample,
    workers: Settings | None = None,
) -> Fate:
    """Both run under the `workers`' settings.

    `sample` is the challenger's. Its held-out part shows what the challenger has forgotten of earlier days.
    """
    seen = [each for scorer in (challenger, serving) if scorer for each in seen_by(scorer.checkpoint.manifest)]
    unseen = [each[~is_seen(each.flows.headers, seen)][-_MOST_FLOWS:] for each in streams]
    unseen = [each for each in unseen if len(each)]
    flows = sum(map(len, unseen))
    version = serving.checkpoint.version if serving else None
    if flows < _FEWEST_FLOWS:
        reason = f"not enough evidence: {flows:,} flows are new to both versions, and it takes {_FEWEST_FLOWS}"
        return Fate(outcome="held", reasons=[reason], against=version, figures={"flows": flows})

    breadth = challenger.checkpoint.manifest.training.get("presumed_normal")
    if not serving and breadth and (reasons := msgspec.convert(breadth, Breadth).shortfalls()):
        return Fate(outcome="held", reasons=reasons, figures={"flows": flows, "presumed_normal": breadth})

    # A worker keeps its key when it loads another version.
    workers = (workers or Settings()).with_key((serving or challenger).checkpoint.manifest.key)
    budget = workers.false_alarm_budget
    new = Trial.of(challenger, unseen, workers)
    case = _Case(figures={"flows": flows, "alarm_share": new.alarm_share("adapted")})
    if serving:
        old = Trial.of(serving, unseen, workers)
        both_classify = not any(each.checkpoint.manifest.is_baseline for each in (challenger, serving))
        tracks = ("adapted", "classifier") if both_classify else ("adapted",)
        _compare_alarms(case, old, new, (*tracks, "static"))
        _compare_recall(case, old, new, tracks, budget, "")
        if both_classify and OF_FLOWS in old.scores and OF_FLOWS in new.scores:
            _compare_recall(case, old, new, (OF_FLOWS,), budget, "")
        _compare_incidents(case, old, new)
        _check_what_it_learned(case, serving, old, sample, workers)
        if len(sample.held_out) and both_classify and _descends(challenger, serving):
            before, after = (Trial.of(each, [sample.held_out], workers) for each in (serving, challenger))
            _compare_recall(case, before, after, ("classifier",), budget, " of earlier days")
    elif new.alarm_share("adapted") > _FIRST_ALARM_SHARE:
        case.against.append(f"it flags {new.alarm_share('adapted'):.1%} of the flows, which nobody could read")
    else:
        case.in_favour.append(f"no version serves yet, and it flags only {new.alarm_share('adapted'):.1%} of the flows")

    basis = f"judged on {flows:,} flows that neither version trained on"
    if case.against:
        return Fate(outcome="refused", reasons=[*case.against, basis], against=version, figures=case.figures)
    if case.in_favour:
        reasons = [*case.in_favour, f"it is no worse in any other way, {basis}"]
        return Fate(outcome="promoted", reasons=reasons, against=version, figures=case.figures)
    reasons = [f"not enough evidence that it is better than version {version}, nor that it is worse", basis]
    return Fate(outcome="held", reasons=reasons, against=version, figures=case.figures)


def _compare_alarms(case: _Case, old: Trial, new: Trial, tracks: Sequence[str]) -> None:
    has_labels = (old.labels.codes == BENIGN).any()
    for track in tracks:
        before = old.alarm_share(track)
        after = new.alarm_share(track)
        case.figures.setdefault("alarms", {})[track] = {"serving": before, "challenger": after}
        words = f"{_WORDS[track]} flags {after:.1%} of {'benign' if has_labels else 'all'} flows, against {before:.1%}"
        if after > max(before + _ALARM_SLACK, _ALARM_RATIO * before) and track != "static":
            case.against.append(words)
        elif _ALARM_RATIO * after < before and (before - after) * old.is_clear.sum() >= _FEWEST_SAVED_FLOWS:
            case.in_favour.append(words)


def _compare_recall(case: _Case, old: Trial, new: Trial, tracks: Sequence[str], budget: float, when: str) -> None:
    families = {family: flows for family, flows in old.labels.family_counts().items() if flows >= _FEWEST_OF_FAMILY}
    for track in tracks:
        found_before, found_after = _found_at_equal_alarms((old, new), track, budget)
        # Even inverted labels rank some unseen family first, by chance, at a threshold that no worker would use.
        is_blind = old.alarm_share(track) > _BLIND_SHARE
        can_lose = not is_blind and track != OF_FLOWS  # no alert is lost with a flow's own score
        for family, flows in families.items():
            before = found_before[family] / flows
            after = found_after[family] / flows
            figures = case.figures.setdefault("recall", {}).setdefault(family + when, {"flows": flows})
            figures[track] = {"serving": before, "challenger": after}
            words = f"{_WORDS[track]} finds {after:.0%} of {flows:,} {family} flows{when}, against {before:.0%}"
            words += ", at equal false alarms"
            error = 0.5 / np.sqrt(flows)
            if after < before - _RECALL_SLACK - error and can_lose:
                case.against.append(words)
            elif after > before + _RECALL_GAIN + error and not when:
                case.in_favour.append(words)


def _found_at_equal_alarms(trials: Sequence[Trial], track: str, budget: float) -> list[Counter[str]]:
    """Whoever flags everything finds everything. So the noisier one is held to the other's false alarms.

    Neither is held to less than the budget, and no threshold is lowered, since no worker would do that.
    """
    benign = [trial.benign_scores(track) for trial in trials]
    if not all(map(len, benign)):
        return [trial.found_by_family(track) for trial in trials]
    allowed = max(min(float((scores > 1).mean()) for scores in benign), budget)
    return [
        trial.found_by_family(track, max(float(np.quantile(scores, 1 - allowed, method="higher")), 1))
        for trial, scores in zip(trials, benign, strict=True)
    ]


def _compare_incidents(case: _Case, old: Trial, new: Trial) -> None:
    """Without labels, what the serving version found is the only truth there is."""
    for incident, places in old.incidents(_LASTING_FLOWS):
        if (old.labels.codes[places] >= BENIGN).any():
            continue
        before, after = (trial.flagged["adapted"][places].mean() for trial in (old, new))
        if after < _STILL_FOUND * before:
            case.against.append(f"it no longer finds this incident, of which it flags {after:.0%}: {incident.title}")


def _check_what_it_learned(
    case: _Case, serving: Scorer, on_new_flows: Trial, sample: Sample, workers: Settings
) -> None:
    """An attack that was learned as normal shows even when it has stopped, since only the training flows have it."""
    normal = sample.trained[sample.trained.labels.codes == BENIGN]
    usual = on_new_flows.alarm_share("static")
    if len(normal) < _FEWEST_FLOWS or usual > _BLIND_SHARE:
        return
    learned = Trial.of(serving, [normal], workers).alarm_share("static")
    if learned > usual + _LEARNED_EXCESS:
        case.against.append(
            f"the serving version flags {learned:.0%} of the flows that it learned as normal, and only {usual:.0%} of "
            "the new ones, so it may have learned an attack"
        )


def _descends(challenger: Scorer, serving: Scorer) -> bool:
    """Otherwise the serving version may have trained on what the challenger holds out."""
    return challenger.checkpoint.manifest.training.get("parent_sha256") == serving.checkpoint.manifest.weights_sha256
