"""Many streams from one data set: reordered, with fewer attacks, or with attacks strewn among benign flows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from detector.errors import InputError
from detector.flows.batch import FlowBatch, Mark, equal_runs
from detector.flows.labels import BENIGN, LabelledFlows
from producers.altering.drift import Drift, altered
from producers.altering.thinning import Thinning
from training.fitting.seen import is_held_out

DEFAULT_ATTACK_SHARE = 0.02
_STRETCH_FLOWS = 512  # two blocks of adaptation, so a stretch keeps the bursts that a detector has to live with
_FLOOD_SHARE = 0.1  # of a stretch. Were thinner attacks kept whole too, one beacon would pin a whole day
_USUAL_GAPS = 0.999  # longer gaps are nights, which must not be drawn again and again
_ONSET_SPREAD = 0.5  # an onset moves by up to this share of its distance from the start
_LATEST_ONSET = 0.9


@dataclass(frozen=True)
class Days:
    """A data set's flows, divided by what they are for."""

    training: LabelledFlows
    held_out: LabelledFlows
    """A quarter of the training days, in short stretches. Nothing is fitted on them."""
    later: LabelledFlows

    @classmethod
    def of(cls, earlier: Iterable[LabelledFlows | Mark], later: Iterable[LabelledFlows | Mark]) -> "Days":
        flows = joined(earlier)
        is_spared = is_held_out(flows.flows.headers)
        return cls(flows[~is_spared], flows[is_spared], joined(later))


@dataclass(frozen=True)
class Traffic:
    """Which attacks a stream holds, and how densely."""

    keep_attacks: float = 1.0
    """Of the later days' attack flows, which stay where they were."""
    attack_share: float | None = None
    """If given, attack flows are strewn at this share of all flows."""
    known: bool = False
    """Strew the held-out flows of the families that were trained on, not those of the later days."""

    def __post_init__(self) -> None:
        Thinning(self.keep_attacks)
        if self.attack_share is not None and not 0 < self.attack_share <= 0.5:
            raise InputError(f"--attack-share is a share above 0 and up to 0.5, such as 0.02, not {self.attack_share}")
        if self.known and self.attack_share is None:
            object.__setattr__(self, "attack_share", DEFAULT_ATTACK_SHARE)

    @property
    def name(self) -> str:
        if self.attack_share:
            return f"{'known families' if self.known else 'later days'}, strewn at {100 * self.attack_share:g}%"
        return "later days" if self.keep_attacks == 1 else f"later days, {100 * self.keep_attacks:g}% of attacks kept"


def build_stream(days: Days, traffic: Traffic, drift: Drift | None, seed: int, number: int) -> LabelledFlows:
    """Stream 0 has the recorded order and onset. The flows of a stream are the same under every change."""
    draw = np.random.default_rng([seed, number])
    flows = days.later
    if traffic.known:
        flows = LabelledFlows.join([days.held_out, days.later])
    if traffic.attack_share:
        flows = flows[flows.labels.codes <= BENIGN]
    if number:
        flows = resampled(flows, draw)
    if traffic.attack_share:
        flows = strewn(flows, _known_attacks(days) if traffic.known else days.later, traffic.attack_share, draw)
    else:
        flows = Thinning(traffic.keep_attacks, seed).apply(flows)
    if drift is None:
        return flows
    if number or traffic.attack_share:  # the stream has a clock of its own, so the onset goes by its share of flows
        share = onset_share(days.later, drift)
        if number:
            share = min(share * draw.uniform(1 - _ONSET_SPREAD, 1 + _ONSET_SPREAD), _LATEST_ONSET)
        drift = replace(drift, onset=str(round(share * len(flows))))
    return with_change(flows, replace(drift, seed=seed))


def joined(played: Iterable[LabelledFlows | Mark]) -> LabelledFlows:
    return LabelledFlows.join([each for each in played if not isinstance(each, Mark)])


def with_change(flows: LabelledFlows, drift: Drift) -> LabelledFlows:
    return joined(altered([flows], drift, lambda: len(flows)))


def onset_position(flows: LabelledFlows) -> int | None:
    if flows.onset is None:
        return None
    headers = flows.flows.headers
    return int(np.argmax((headers["source"] == flows.onset.source) & (headers["row"] == flows.onset.row)))


def resampled(flows: LabelledFlows, draw: np.random.Generator) -> LabelledFlows:
    """Benign stretches are drawn with replacement. Each attack flow comes once, and a flood stays whole."""
    stretches = np.array_split(np.arange(len(flows)), max(len(flows) // _STRETCH_FLOWS, 1))
    shares = np.array([np.mean(flows.labels.codes[rows] > BENIGN) for rows in stretches])
    is_flood = shares >= _FLOOD_SHARE
    floods = [np.concatenate(stretches[run]) for run in equal_runs(is_flood) if is_flood[run.start]]
    sparse = np.flatnonzero((shares > 0) & ~is_flood)
    quiet = np.flatnonzero(shares == 0)
    parts = floods + [stretches[each] for each in (*sparse, *draw.choice(quiet, len(quiet)))]
    rows = np.concatenate([parts[each] for each in draw.permutation(len(parts))])
    return _as_new_stream(flows[rows], _times_us(flows.flows, rows))


def strewn(benign: LabelledFlows, source: LabelledFlows, share: float, draw: np.random.Generator) -> LabelledFlows:
    """`benign` with attack flows of `source` at random places, as many of each family.

    A family's flows repeat only when it has too few. Each takes a benign neighbour's gap, so time gives none away.
    """
    families = np.unique(source.labels.codes[source.labels.codes > BENIGN])
    if not len(families):
        raise InputError("there are no attack flows to strew")
    each_family = max(round(len(benign) * share / (1 - share) / len(families)), 1)
    shuffled = [draw.permutation(np.flatnonzero(source.labels.codes == code)) for code in families]
    attacks = source[np.concatenate([np.resize(rows, each_family) for rows in shuffled])]
    neighbours = np.append(np.arange(len(benign)), draw.integers(len(benign), size=len(attacks)))
    order = np.argsort(neighbours, kind="stable")
    return _as_new_stream(LabelledFlows.join([benign, attacks])[order], _times_us(benign.flows, neighbours[order]))


def known_families(days: Days) -> list[str]:
    """Those with flows both to train on and to test on."""
    return [name for name in days.held_out.labels.family_counts() if name in days.training.labels.family_counts()]


def _known_attacks(days: Days) -> LabelledFlows:
    labels = days.held_out.labels
    return days.held_out[np.isin(labels.codes, [labels.families.index(name) + 1 for name in known_families(days)])]


def onset_share(flows: LabelledFlows, drift: Drift) -> float:
    has_begun = drift.onset_point().is_reached(np.arange(len(flows)), flows.flows.headers["time_us"], len(flows))
    if not has_begun.any():
        raise InputError(f"no flow comes at or after --drift-at {drift.onset}, so nothing was altered")
    return int(has_begun.argmax()) / len(flows)


def _times_us(recorded: FlowBatch, rows: np.ndarray) -> np.ndarray:
    """When these flows come in a new order, if each keeps its gap to the flow before it, and its lateness."""
    times_us = recorded.headers["time_us"]
    clock_us = np.maximum.accumulate(times_us)
    gaps_us = np.diff(clock_us, prepend=clock_us[0])
    gaps_us = np.minimum(gaps_us, int(np.quantile(gaps_us, _USUAL_GAPS, method="lower")))
    lateness_us = clock_us - times_us
    return clock_us[0] + np.cumsum(gaps_us[rows]) - lateness_us[rows]


def _as_new_stream(flows: LabelledFlows, times_us: np.ndarray) -> LabelledFlows:
    """With ids of their own, since a flow may now come twice."""
    headers = flows.flows.headers.copy()
    headers["source"] = b"stream"
    headers["row"] = np.arange(len(flows))
    headers["time_us"] = times_us
    return LabelledFlows(replace(flows.flows, headers=headers), flows.labels)
