"""Finds matters that span many conversations, such as a scan.

Recent sightings wait in a pool, grouped by a rule's key. Each time a key's weight has grown by a fifth, the rule looks
at its flows, and may open a case. The case then counts those flows and all later ones, until it goes quiet.
"""

from collections import defaultdict
from typing import ClassVar

import msgspec
import numpy as np

from detector.analysers.behaviour.assessment import REACH_S, Assessment, Reported
from detector.analysers.behaviour.habits import Habits
from detector.analysers.behaviour.sightings import SIGHTING, is_hidden_from
from detector.analysers.finding import Conversation, Extent, Figures, Finding, FlowId, Totals, derived_id
from detector.analysers.tally import Tally
from detector.flows.batch import HOUR_US
from detector.flows.selector import Selector
from detector.state.sections import Plain
from detector.state.tables import Groups, Ledger, best_within, chosen
from detector.windows.table import Key

_LOOKS_PER_DOUBLING = 4
_MOST_POOLED = 65_536  # 16 MB
_MOST_CASES = 256  # open at once for one rule. Past it, a key waits in the pool until one has closed


class Charge(msgspec.Struct, frozen=True, kw_only=True):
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
    run_id: str
    charge: Charge
    conversation: Conversation
    counted_until: int
    """A position in the stream."""
    notes: Figures
    weight: int = 0
    kept_up_us: int = 0
    kept_up_weight: int = 0
    reported: Reported | None = None


class CaseRule:
    kind: ClassVar[str]
    key_type: ClassVar[Key]
    """The side whose host a finding is about."""
    fewest: ClassVar[int]
    """The weight at which a key is first looked at."""
    horizon_us: ClassVar[int]
    """How long sightings wait in the pool."""

    def relevant(self, seen: np.ndarray) -> np.ndarray:
        return np.ones(len(seen), bool)

    def keys(self, seen: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def weights(self, seen: np.ndarray) -> np.ndarray:
        return np.ones(len(seen), np.int64)

    def counted(self, seen: np.ndarray) -> np.ndarray:
        """Those that a case counts and the pool keeps. The others only serve as context until the slot ends."""
        return np.ones(len(seen), bool)

    def reweigh(self, seen: np.ndarray) -> None:
        """May lower weights in place, in the light of the context."""

    def charge(self, seen: np.ndarray, habits: Habits) -> Charge | None:
        """From one key's sightings, in stream order."""
        raise NotImplementedError

    def take_note(self, case: Case, seen: np.ndarray) -> None:
        """Sees each stretch of an open case's flows once."""

    def assess(self, case: Case, extent: Extent, totals: Totals) -> Assessment:
        raise NotImplementedError


class Cases:
    def __init__(self, sensor: str, home: list[str], rule: CaseRule, habits: Habits) -> None:
        self._sensor = sensor
        self._home = home
        self._rule = rule
        self._habits = habits
        self._pool = Ledger(SIGHTING)
        self._weights: dict[int, int] = {}
        self._open: dict[int, list[Case]] = defaultdict(list)
        self._tallies: dict[str, Tally] = {}

    def take(self, seen: np.ndarray) -> list[tuple[int, Finding]]:
        """Findings, each with the position of the flow that gave it."""
        rule = self._rule
        seen = chosen(seen, rule.relevant(seen) & ~is_hidden_from(seen, rule.kind))
        if not len(seen):
            return []
        seen["key"] = rule.keys(seen)
        seen["weight"] = rule.weights(seen)
        pooled = len(self._pool)
        self._pool.add(seen)
        findings = []
        due = self._due_for_a_look(seen)
        keys = np.ascontiguousarray(self._pool.records["key"]) if len(due) else seen["key"]
        for row in (pooled + due).tolist():
            own = chosen(self._pool.records, np.flatnonzero(keys[: row + 1] == keys[row]))
            last = own[-1]
            found = self._look(own, int(last["clock_us"]), int(last["date_us"]))
            findings += [(int(last["position"]), finding) for finding in found]
        return findings

    def is_in_a_case(self, seen: np.ndarray) -> np.ndarray:
        return np.isin(self._rule.keys(seen), np.array(list(self._open), np.uint64))

    def sweep(self, clock_us: int, date_us: int, is_last: bool) -> list[Finding]:
        """Brings the cases up to date, closes the quiet ones, and clears the pool of what is no longer needed."""
        if not (len(self._pool) or self._open):
            return []
        pool = self._pool.records
        keys = np.ascontiguousarray(pool["key"])
        looked_at = set(self._open)
        if is_last or clock_us % HOUR_US == 0:  # a key whose weight holds steady would never be looked at again
            looked_at |= {key for key, weight in self._weights.items() if weight >= self._rule.fewest}
        findings = []
        for key in sorted(looked_at):
            findings += self._look(chosen(pool, keys == key), clock_us, date_us)
        self._clear_pool(clock_us)
        for key, cases in sorted(self._open.items()):
            for case in [each for each in cases if is_last or clock_us > each.kept_up_us + each.charge.quiet_us]:
                findings += self._report(case, clock_us, date_us, final=True)
                cases.remove(case)
                del self._tallies[case.run_id]
            if not cases:
                del self._open[key]
        return findings

    def save(self) -> Plain:
        cases = [case for _, own in sorted(self._open.items()) for case in own]
        tallies = [self._tallies[case.run_id].save() for case in cases]
        return {"pool": self._pool.records, "cases": cases, "tallies": tallies}

    def load(self, stored: Plain) -> None:
        self._pool.load(stored["pool"])
        self._weigh_pool()
        for case, tally in zip(msgspec.convert(stored["cases"], list[Case]), stored["tallies"], strict=True):
            self._open[case.key].append(case)
            self._tallies[case.run_id] = Tally.load(tally)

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
        marks = np.ceil(self._rule.fewest * 2 ** (np.arange(40 * _LOOKS_PER_DOUBLING) / _LOOKS_PER_DOUBLING))
        passes = np.searchsorted(marks, running, "right") > np.searchsorted(marks, running - weights, "right")
        return np.sort(rows[groups.order[passes]])

    def _look(self, own: np.ndarray, clock_us: int, date_us: int) -> list[Finding]:
        """At a copy of one key's sightings."""
        if not len(own):
            return []
        rule = self._rule
        key = int(own["key"][0])
        rule.reweigh(own)
        own = chosen(own, rule.counted(own))
        is_free = np.ones(len(own), bool)
        for case in self._open.get(key, ()):
            is_free &= ~case.charge.selector.has_hosts_and_port(own)
        free = own if is_free.all() else chosen(own, is_free)
        is_possible = len(self._tallies) < _MOST_CASES and free["weight"].sum() >= rule.fewest
        if is_possible and (charge := rule.charge(free, self._habits)):
            self._open_case(key, charge, free)
        findings = []
        for case in self._open.get(key, ()):
            is_new = case.charge.selector.has_hosts_and_port(own) & (own["position"] > case.counted_until)
            if is_new.any():
                self._count(case, chosen(own, is_new))
                findings += self._report(case, clock_us, date_us)
        return findings

    def _open_case(self, key: int, charge: Charge, seen: np.ndarray) -> None:
        first = FlowId.of(seen[charge.first])
        selector = msgspec.structs.replace(
            charge.selector, without="chatter", home=self._home if charge.selector.direction else []
        )
        case = Case(
            key=key,
            run_id=derived_id(self._rule.kind, self._sensor, key, first.source, first.row),
            charge=msgspec.structs.replace(charge, selector=selector),
            conversation=Conversation.of(seen[charge.typical]),
            counted_until=int(seen["position"][charge.first]) - 1,
            notes=dict(charge.notes),
            kept_up_us=int(seen["clock_us"][-1]),
        )
        self._open[key].append(case)
        self._tallies[case.run_id] = Tally()

    def _count(self, case: Case, seen: np.ndarray) -> None:
        self._tallies[case.run_id].add(seen, seen["date_us"])
        self._rule.take_note(case, seen)
        case.counted_until = int(seen["position"][-1])
        case.weight += int(seen["weight"].sum())
        if case.weight >= case.kept_up_weight + case.charge.upkeep:
            case.kept_up_weight = case.weight
            case.kept_up_us = int(seen["clock_us"][-1])

    def _report(self, case: Case, clock_us: int, date_us: int, final: bool = False) -> list[Finding]:
        tally = self._tallies[case.run_id]
        assert tally.extent, "a case opens with flows"
        totals = tally.totals()
        assessment = self._rule.assess(case, tally.extent, totals)
        last = case.reported
        if last and not final and not last.is_outdated(tally.extent.count, assessment.severity, clock_us):
            return []
        case.reported = Reported(last.update + 1 if last else 0, tally.extent.count, assessment.severity, clock_us)
        selector = case.charge.selector
        host = selector.src_ip if self._rule.key_type == "src" else selector.dst_ip
        finding = Finding(
            kind=self._rule.kind,
            sensor=self._sensor,
            run_id=case.run_id,
            update=case.reported.update,
            final=final,
            key_type=self._rule.key_type,
            key=host or self._sensor,
            conversation=case.conversation,
            extent=tally.extent,
            totals=totals,
            selector=selector,
            raised_us=date_us,
            reach_s=REACH_S,
            **vars(assessment),
        )
        return [finding]

    def _clear_pool(self, clock_us: int) -> None:
        """A key loses its oldest sightings or all of them, so those that stay have no gap."""
        rule = self._rule
        pool = self._pool.records
        rule.reweigh(pool)
        is_in_a_case = np.isin(pool["key"], np.array(list(self._open), np.uint64))
        rows = np.flatnonzero(rule.counted(pool) & ~is_in_a_case & (pool["clock_us"] > clock_us - rule.horizon_us))
        if len(rows) > _MOST_POOLED:
            # Keys that are halfway to a look stay before strangers, and each key's newest sightings before its oldest.
            groups = Groups.by(pool["key"][rows])
            age = np.empty(len(rows), np.int64)
            age[groups.order] = np.repeat(groups.lasts, groups.sizes) - np.arange(len(rows))
            sizes = np.empty(len(rows), np.int64)
            sizes[groups.order] = np.repeat(groups.sizes, groups.sizes)
            merits = np.where(age < 8 * rule.fewest, np.minimum(sizes, rule.fewest), -age)
            rows = rows[best_within(merits * len(rows) + np.arange(len(rows)), _MOST_POOLED)]
        if len(rows) < len(pool):
            self._pool.keep(rows)
        self._weigh_pool()

    def _weigh_pool(self) -> None:
        pool = self._pool.records
        keys, places = np.unique(pool["key"], return_inverse=True)
        weights = np.bincount(places, pool["weight"], len(keys)).astype(np.int64)
        self._weights = dict(zip(keys.tolist(), weights.tolist(), strict=True))
