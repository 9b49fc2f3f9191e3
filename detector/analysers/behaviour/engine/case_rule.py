"""A rule for matters that span many conversations and cannot wait for a round, such as a scan.

Recent sightings wait in a pool, grouped by the rule's key. Each time a key's weight has grown by a fifth, the rule
looks at its flows, and may open a case. The case then counts those flows and all later ones, until it goes quiet.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import msgspec
import numpy as np

from detector.analysers.behaviour.engine.reports import Assessment, Moment
from detector.analysers.behaviour.engine.rule import Context, Round, Rule
from detector.analysers.behaviour.engine.sightings import SIGHTING, Traffic, is_held
from detector.analysers.behaviour.engine.signals import NOTHING, severities_of
from detector.analysers.finding import HIGH, LOW, MEDIUM, Conversation, Extent, Figures, Totals
from detector.analysers.tally import Tally
from detector.flows.batch import HOUR_US
from detector.flows.selector import Selector
from detector.state.sections import Plain
from detector.state.tables import Groups, Ledger, best_within, chosen

_LOOKS_PER_DOUBLING = 4
_MOST_POOLED = 65_536  # 20 MB
_ROOM = {NOTHING: 128, LOW: 384, MEDIUM: 768, HIGH: 1024}  # open cases. The less serious cannot use up the others' room


class Opening(msgspec.Struct, frozen=True, kw_only=True):
    """Why a case opens, and how long it lasts."""

    first: int
    """The place of its first flow among those that the rule was shown."""
    typical: int
    selector: Selector
    quiet_us: int
    upkeep: int = 1
    """The weight that it must gain within `quiet_us` to stay open."""
    notes: Figures = {}


class Case(msgspec.Struct, kw_only=True):
    key: int
    """The same for all the cases that one key of the pool has."""
    matter: int
    """Its own."""
    opening: Opening
    conversation: Conversation
    counted_until: int
    """A position in the stream."""
    notes: Figures
    weight: int = 0
    kept_up_us: int = 0
    kept_up_weight: int = 0


class CaseRule(Rule):
    claims_flows = True
    fewest: int
    """The weight at which a key is first looked at."""
    horizon_us: ClassVar[int]
    """How long sightings wait in the pool."""
    opens_quietly: ClassVar[bool] = True
    """A case may open with too few points to be reported, and earn them later."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.cases: dict[int, list[Case]] = {}
        self.tallies: dict[int, Tally] = {}
        """By `Case.matter`."""
        self._pool = Ledger(SIGHTING)
        self._weights: dict[int, int] = {}
        self._marks = np.zeros(0)

    def keyed(self, seen: np.ndarray) -> np.ndarray:
        """A copy of those that concern it, in stream order, with `key` and `weight` set."""
        raise NotImplementedError

    def counted(self, seen: np.ndarray) -> np.ndarray:
        """Those that a case counts and the pool keeps. The others only serve as context until the next round."""
        return np.ones(len(seen), bool)

    def reweigh(self, seen: np.ndarray) -> None:
        """May lower weights in place, in the light of the context."""

    def opening(self, seen: np.ndarray) -> Opening | None:
        """From one key's sightings that no case holds."""
        raise NotImplementedError

    def take_note(self, case: Case, seen: np.ndarray) -> None:
        """Sees each stretch of a case's flows once, before its tally does."""

    def describe(self, case: Case, extent: Extent, totals: Totals) -> dict[str, Any]:
        """An assessment's `title` and `signals`, and any other field that it needs."""
        raise NotImplementedError

    def closing(self, case: Case) -> None:
        """Its tally is still there."""

    def pooled_until(self, position: int) -> np.ndarray:
        """Every key's sightings up to there, as a view."""
        pool = self._pool.records
        return pool[: np.searchsorted(pool["position"], position, "right")]

    def take(self, traffic: Traffic) -> Iterator[Assessment]:
        if not (len(traffic.flows) and len(seen := self.keyed(traffic.flows))):
            return
        pooled = len(self._pool)
        self._pool.add(seen)
        due = self._due_for_a_look(seen)
        keys = np.ascontiguousarray(self._pool.records["key"]) if len(due) else seen["key"]
        for row in (pooled + due).tolist():
            own = chosen(self._pool.records, np.flatnonzero(keys[: row + 1] == keys[row]))
            at = Moment.of(own[-1])
            yield from (replace(matter, at=at) for matter in self._look_at(own))

    def look(self, latest: Round) -> Iterator[Assessment]:
        """Brings the cases up to date, closes the quiet ones, and clears the pool of what is no longer needed."""
        if len(self._pool):
            looked_at = set(self.cases)
            if latest.is_last or latest.clock_us % HOUR_US == 0:  # else a steady weight would never be looked at again
                looked_at |= {key for key, weight in self._weights.items() if weight >= self.fewest}
            keys = np.ascontiguousarray(self._pool.records["key"])
            for key in sorted(looked_at):
                yield from self._look_at(chosen(self._pool.records, keys == key))
            self._clear_pool(latest.clock_us)
        for key, cases in sorted(self.cases.items()):
            for case in [each for each in cases if latest.is_last or latest.clock_us > _ends_us(each)]:
                yield replace(self._assess(case), is_over=True)
                self.closing(case)
                self.reports.forget(case.matter)
                del self.tallies[case.matter]
                cases.remove(case)
            if not cases:
                del self.cases[key]

    def due_us(self) -> int | None:
        return min((_ends_us(case) + 1 for cases in self.cases.values() for case in cases), default=None)

    def save(self) -> Plain:
        cases = [case for _, own in sorted(self.cases.items()) for case in own]
        tallies = [self.tallies[case.matter].save() for case in cases]
        return {"pool": self._pool.records, "cases": cases, "tallies": tallies}

    def load(self, stored: Plain) -> None:
        self._pool.load(stored["pool"])
        self._weigh_pool()
        for case, tally in zip(msgspec.convert(stored["cases"], list[Case]), stored["tallies"], strict=True):
            self.cases.setdefault(case.key, []).append(case)
            self.tallies[case.matter] = Tally.load(tally)

    def _due_for_a_look(self, seen: np.ndarray) -> np.ndarray:
        """The rows at which a key's weight passes its next mark."""
        rows = np.flatnonzero(seen["weight"])
        if not len(rows):
            return rows
        groups = Groups.by(seen["key"][rows])
        keys = groups.keys.tolist()
        weights = seen["weight"][rows][groups.order]
        running = np.cumsum(weights)
        earlier = np.fromiter(map(self._weights.get, keys, [0] * len(keys)), np.int64, len(keys))
        running += np.repeat(earlier - (running - weights)[groups.firsts], groups.sizes)
        self._weights.update(zip(keys, running[groups.lasts].tolist(), strict=True))
        if not len(self._marks):
            self._marks = np.ceil(self.fewest * 2 ** (np.arange(40 * _LOOKS_PER_DOUBLING) / _LOOKS_PER_DOUBLING))
        passes = np.searchsorted(self._marks, running, "right") > np.searchsorted(
            self._marks, running - weights, "right"
        )
        return np.sort(rows[groups.order[passes]])

    def _look_at(self, own: np.ndarray) -> Iterator[Assessment]:
        """At a copy of one key's sightings."""
        if not len(own):
            return
        key = int(own["key"][0])
        self.reweigh(own)
        own = chosen(own, self.counted(own))
        is_free = np.ones(len(own), bool)
        for case in self.cases.get(key, ()):
            is_its_own = is_held([case.opening.selector], own)
            is_free &= ~is_its_own
            if (is_new := is_its_own & (own["position"] > case.counted_until)).any():
                self._count(case, chosen(own, is_new))
                yield self._assess(case)
        free = own if is_free.all() else chosen(own, is_free)
        if free["weight"].sum() >= self.fewest and (opening := self.opening(free)):
            yield from self._open(key, opening, free)

    def _open(self, key: int, opening: Opening, seen: np.ndarray) -> Iterator[Assessment]:
        home = self.context.home.written if opening.selector.direction else []
        selector = msgspec.structs.replace(opening.selector, without="chatter", home=home)
        matter = key
        while matter in self.tallies:
            matter += 1
        case = Case(
            key=key,
            matter=matter,
            opening=msgspec.structs.replace(opening, selector=selector),
            conversation=Conversation.of(seen[opening.typical]),
            counted_until=0,
            notes=dict(opening.notes),
            kept_up_us=int(seen["clock_us"][-1]),
        )
        self.tallies[matter] = Tally()
        since = seen[opening.first :]
        self._count(case, chosen(since, is_held([selector], since)))
        assessment = self._assess(case)
        severity = max(int(severities_of(self.score(assessment.signals))), assessment.most_severe)
        is_wanted = self.opens_quietly or severity != NOTHING
        if is_wanted and len(self.tallies) <= _ROOM[severity]:
            self.cases.setdefault(key, []).append(case)
            yield assessment
            return
        del self.tallies[matter]
        if severity != NOTHING:
            self.reports.losses.add(
                1, f"times, one of the least serious {self.kind} findings had to wait: too many are open"
            )

    def _count(self, case: Case, seen: np.ndarray) -> None:
        self.take_note(case, seen)
        self.tallies[case.matter].add(seen, seen["date_us"])
        case.counted_until = int(seen["position"][-1])
        case.weight += int(seen["weight"].sum())
        if case.weight >= case.kept_up_weight + case.opening.upkeep:
            case.kept_up_weight = case.weight
            case.kept_up_us = int(seen["clock_us"][-1])

    def _assess(self, case: Case) -> Assessment:
        tally = self.tallies[case.matter]
        assert tally.extent, "a case opens with flows"
        totals = tally.totals()
        selector = case.opening.selector
        return Assessment(
            key=case.matter,
            host=selector.src_ip if self.key_type == "src" else selector.dst_ip or selector.dst_network,
            conversation=case.conversation,
            extent=tally.extent,
            totals=totals,
            selector=selector,
            **self.describe(case, tally.extent, totals),
        )

    def _clear_pool(self, clock_us: int) -> None:
        """A key loses its oldest sightings or all of them, so those that stay have no gap."""
        pool = self._pool.records
        self.reweigh(pool)
        is_kept = self.counted(pool) & (pool["clock_us"] > clock_us - self.horizon_us)
        if self.cases:
            is_kept &= ~np.isin(pool["key"], np.array(list(self.cases), np.uint64))
        rows = np.flatnonzero(is_kept)
        if len(rows) > _MOST_POOLED:
            rows = self._most_promising(rows)
        if len(rows) < len(pool):
            self._pool.keep(rows)
        self._weigh_pool()

    def _most_promising(self, rows: np.ndarray) -> np.ndarray:
        """Keys that are halfway to a look stay before strangers, and each key's newest sightings before its oldest."""
        groups = Groups.by(self._pool.records["key"][rows])
        age = np.empty(len(rows), np.int64)
        age[groups.order] = np.repeat(groups.lasts, groups.sizes) - np.arange(len(rows))
        sizes = np.empty(len(rows), np.int64)
        sizes[groups.order] = np.repeat(groups.sizes, groups.sizes)
        merits = np.where(age < 8 * self.fewest, np.minimum(sizes, self.fewest), -age)
        kept = rows[best_within(merits * len(rows) + np.arange(len(rows)), _MOST_POOLED)]
        what = f"stray flows were forgotten early, over the limit of {_MOST_POOLED:,}, which may hide a {self.kind}"
        self.reports.losses.add(len(rows) - len(kept), what)
        return kept

    def _weigh_pool(self) -> None:
        pool = self._pool.records
        keys, places = np.unique(pool["key"], return_inverse=True)
        weights = np.bincount(places, pool["weight"], len(keys)).astype(np.int64)
        self._weights = dict(zip(keys.tolist(), weights.tolist(), strict=True))


def _ends_us(case: Case) -> int:
    return case.kept_up_us + case.opening.quiet_us
