"""Training on what a stream has seen, where labels are late, partial or sparse, and some flows are in incidents."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from detector.errors import InputError
from detector.flows.batch import SECOND_US
from detector.flows.labels import BENIGN, UNKNOWN, LabelledFlows
from detector.models.checkpoint import Checkpoint
from detector.models.sample import Sample
from detector.windows.table import WINDOW, Key
from producers.reading.synthetic_clock import EPOCH_US
from training.fitting.baseline import BaselinePlan, train_baseline
from training.fitting.loop import Progress
from training.fitting.seen import Seen, is_held_out, seen_by, seen_in
from training.fitting.trainer import TrainingPlan, parent_of, train_on
from training.retraining.vouching import Breadth, is_among_evenly

_NEAR_FLOWS = (
    2 * WINDOW
)  # with one flow in ten labelled, an attack that holds half of the traffic has a label this near
_TURN_FLOWS = 2 * WINDOW
_FEWEST_TURNS = 10  # so that every family is on both sides of the split into training and validation
_MOST_TURNS = 100
_BURST_US = 600 * SECOND_US
_BURST_TIMES_USUAL = 5  # the median ten minutes. A working day's peak stays under it


@dataclass(frozen=True)
class Recent:
    """One sensor's flows in stream order, with the labels that have come."""

    labelled: LabelledFlows
    is_suspect: np.ndarray
    """It is in an incident that nobody has marked benign."""
    labelled_until: int | None = None
    """Where labels are streamed, the flows from here on are still waiting for theirs."""

    @classmethod
    def of(cls, batches: Sequence[LabelledFlows]) -> "Recent":
        labelled = LabelledFlows.join(batches)
        return cls(labelled, np.zeros(len(labelled), bool))

    def only(self, is_kept: np.ndarray) -> "Recent":
        until = self.labelled_until and int(is_kept[: self.labelled_until].sum())
        return Recent(self.labelled[is_kept], self.is_suspect[is_kept], until)

    @property
    def settled(self) -> LabelledFlows:
        """Without the flows that wait for labels. An attack among those would pass for false alarms."""
        return self.labelled[: self.labelled_until]

    @property
    def has_own_labels(self) -> bool:
        """Its labels are streamed, or every flow has one. Verdicts alone say too little."""
        return self.labelled_until is not None or bool((self.labelled.labels.codes != UNKNOWN).all())

    def is_normal(self) -> np.ndarray:
        """Labelled benign, or else unlabelled with nothing to say that it is not."""
        codes = self.labelled.labels.codes
        attacks = np.append(0, np.cumsum(codes > BENIGN))
        places = np.arange(len(codes))
        nearby = attacks[(places + _NEAR_FLOWS + 1).clip(max=len(codes))] - attacks[(places - _NEAR_FLOWS).clip(min=0)]
        is_waiting = places >= (len(codes) if self.labelled_until is None else self.labelled_until)
        return (codes == BENIGN) | ((codes == UNKNOWN) & (nearby == 0) & ~self.is_suspect & ~is_waiting)

    def is_offered(self, holds_out: bool) -> np.ndarray:
        return ~is_held_out(self.labelled.flows.headers) if holds_out else np.ones(len(self.labelled), bool)


def retrain(
    recents: Sequence[Recent],
    earlier: Sample,
    names: list[str],
    plan: TrainingPlan,
    holds_out: bool,
    progress: Progress = lambda share, news: None,
) -> Checkpoint:
    """A classifier, from these flows and the sample of earlier days."""
    normal = [_as_benign(each.labelled[each.is_normal() & each.is_offered(holds_out)]) for each in recents]
    attacks = [each.labelled[(each.labelled.labels.codes > BENIGN) & each.is_offered(holds_out)] for each in recents]
    normal.append(earlier.trained[earlier.trained.labels.codes == BENIGN])
    attacks.append(earlier.trained[earlier.trained.labels.codes > BENIGN])
    if not any(map(len, attacks)):
        raise InputError("no flow is labelled or marked as an attack; to learn from unlabelled traffic, use --baseline")
    played = [*(each for each in normal if len(each)), _in_turns(LabelledFlows.join(attacks))]
    checkpoint = train_on(played, sum(map(len, played)), names, plan, progress)

    # Attack flows were repeated, so validation saw what training did, and its figures of recall would flatter.
    validation = {name: checkpoint.manifest.validation[name] for name in ("windows", "false_alarm_rate")}
    parent = parent_of(plan)
    checkpoint = _with_seen(checkpoint, recents, holds_out, seen_by(parent.manifest) if parent else [])
    manifest = checkpoint.manifest
    held = [each.labelled[~each.is_offered(holds_out) & (each.labelled.labels.codes >= BENIGN)] for each in recents]
    sample = Sample(LabelledFlows.join([*normal, *attacks]), LabelledFlows.join([earlier.held_out, *held]))
    return replace(
        checkpoint, manifest=msgspec.structs.replace(manifest, validation=validation), sample=sample.packed()
    )


def renew_baseline(
    recents: Sequence[Recent],
    key: Key,
    names: list[str],
    holds_out: bool,
    plan: BaselinePlan | None = None,
    progress: Progress = lambda share, news: None,
) -> Checkpoint:
    normal = [_without_bursts(each.labelled[each.is_normal() & each.is_offered(holds_out)]) for each in recents]
    checkpoint = train_baseline(
        [each for each in normal if len(each)], sum(map(len, normal)), key, names, plan, progress
    )
    return _with_seen(checkpoint, recents, holds_out, [])


def _with_seen(checkpoint: Checkpoint, recents: Sequence[Recent], holds_out: bool, earlier: Seen) -> Checkpoint:
    used = (
        each.labelled.flows.headers_at(each.is_normal() | (each.labelled.labels.codes > BENIGN)) for each in recents
    )
    record = checkpoint.manifest.training | {"seen": seen_in(used, holds_out, earlier)}
    if not any(each.has_own_labels for each in recents):
        normal = [each.labelled.flows[each.is_normal()] for each in recents]
        record["presumed_normal"] = msgspec.to_builtins(Breadth.of(normal))
    return replace(checkpoint, manifest=msgspec.structs.replace(checkpoint.manifest, training=record))


def _as_benign(flows: LabelledFlows) -> LabelledFlows:
    return replace(flows, labels=replace(flows.labels, codes=np.full(len(flows), BENIGN, np.int32)))


def _in_turns(attacks: LabelledFlows) -> LabelledFlows:
    """A stream of attacks alone, in which the families take turns. So even a sparse one fills whole windows."""
    codes = attacks.labels.codes
    families = [np.flatnonzero(codes == code) for code in np.unique(codes)]
    turns = min(max(-(-max(map(len, families)) // _TURN_FLOWS), _FEWEST_TURNS), _MOST_TURNS)
    steps = np.arange(_TURN_FLOWS)
    starts = np.arange(turns)[:, None]
    rows = [own[(starts * max(len(own) // turns, _TURN_FLOWS) + steps) % len(own)] for own in families]
    stream = attacks[np.concatenate(rows, axis=1).ravel()].of_sensor("attacks in turns")
    stream.flows.headers["time_us"] = EPOCH_US + SECOND_US * np.arange(len(stream))
    return stream


def _without_bursts(flows: LabelledFlows) -> LabelledFlows:
    """Ten minutes with far more flows than is usual are thinned evenly, in whole windows."""
    if not len(flows):
        return flows
    _, slots, counts = np.unique(flows.flows.ends_us() // _BURST_US, return_inverse=True, return_counts=True)
    kept_share = (_BURST_TIMES_USUAL * max(np.median(counts), WINDOW) / counts)[slots]
    return flows[is_among_evenly(len(flows), kept_share)]
