"""The internet's knocking at closed doors. It is weather, so a whole day of it is one low finding.

Scans and floods that are reported apart are no part of it. They are found after they began, so flows wait uncounted.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np

from detector.analysers.behaviour.engine import upgrades
from detector.analysers.behaviour.engine.reports import Assessment
from detector.analysers.behaviour.engine.rule import Context, Round, Rule
from detector.analysers.behaviour.engine.sightings import SIGHTING, is_background, is_held
from detector.analysers.behaviour.engine.signals import NOTHING
from detector.analysers.behaviour.rules import scan
from detector.analysers.behaviour.wording import among, span_of
from detector.analysers.finding import LOW, Conversation, Extent
from detector.analysers.tally import Tally
from detector.flows.batch import DAY_US, equal_runs
from detector.flows.selector import Selector
from detector.state.sections import Plain
from detector.state.tables import Ledger, chosen, count_alike

_FEWEST = 50  # a few stray packets are not worth a line
_MOST_UNCOUNTED = 65_536  # of a day's flows, as many as the scan rule holds. Beyond it, older ones are counted for good
_STRAY = 25  # attempts from one source. More may yet become a scan


@dataclass
class _Day:
    counted: Tally = field(default_factory=Tally)
    uncounted: Ledger = field(default_factory=lambda: Ledger(SIGHTING))
    excepted: list[Selector] = field(default_factory=list)
    typical: Conversation | None = None
    reported: Extent | None = None

    def __len__(self) -> int:
        return len(self.uncounted) + (self.counted.extent.count if self.counted.extent else 0)

    def add(self, seen: np.ndarray) -> None:
        self.uncounted.add(chosen(seen, ~is_held(self.excepted, seen)) if self.excepted else seen)

    def leave_out(self, claimed: list[Selector]) -> None:
        fresh = [each for each in claimed if each.outcome != "not failed" and each not in self.excepted]
        if fresh and (is_claimed := is_held(fresh, self.uncounted.records)).any():
            leaving = chosen(self.uncounted.records, is_claimed)
            self.excepted += [each for each in fresh if is_held([each], leaving).any()]
            self.uncounted.keep(~is_claimed)
        if len(self.uncounted) > _MOST_UNCOUNTED:
            older = self.uncounted.records[: -_MOST_UNCOUNTED // 2]
            self.counted.add(older, older["date_us"])
            self.uncounted.keep(slice(len(older), None))

    def has_strays(self) -> bool:
        """Enough that will stay, whatever else is found."""
        seen = self.uncounted.records
        return bool((count_alike(seen["src"]) < _STRAY).sum() >= _FEWEST)


class Background(Rule):
    kind = scan.Scan.kind
    signature = scan.Scan.signature
    key_type = "sensor"
    looks_last = True
    upgrades = (upgrades.cases_2, upgrades.background_3)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._days: dict[int, _Day] = {}
        """Today's and yesterday's, since a slow scan may be found a day after it began."""
        self._taken_until = -1
        self._due_us: int | None = None

    def look(self, latest: Round) -> Iterator[Assessment]:
        seen = chosen(latest.flows, is_background(latest.flows) & (latest.flows["position"] > self._taken_until))
        numbers = seen["date_us"] // DAY_US
        for run in equal_runs(numbers):
            self._days.setdefault(int(numbers[run.start]), _Day()).add(seen[run])
            self._taken_until = int(seen["position"][-1])
        today = latest.date_us // DAY_US
        self._due_us = None
        for number, day in sorted(self._days.items()):
            day.leave_out(latest.claimed())
            is_over = latest.is_last or number != today
            if self._is_due(number, day, is_over, latest.clock_us):
                yield self._assess(number, day, is_over)
            if latest.is_last or abs(today - number) > 1:
                self.reports.forget(number)
                del self._days[number]
            elif not is_over and len(day) >= _FEWEST:
                self._due_us = latest.clock_us + DAY_US - latest.date_us % DAY_US

    def due_us(self) -> int | None:
        return self._due_us

    def save(self) -> Plain:
        days = [
            vars(day) | {"number": number, "counted": day.counted.save(), "uncounted": day.uncounted.records}
            for number, day in self._days.items()
        ]
        return {"days": days, "taken_until": self._taken_until}

    def load(self, stored: Plain) -> None:
        self._taken_until = stored["taken_until"]
        for each in stored["days"]:
            self._days[each["number"]] = day = _Day(Tally.load(each["counted"]))
            day.uncounted.load(each["uncounted"])
            day.excepted = msgspec.convert(each["excepted"], list[Selector])
            day.typical = msgspec.convert(each["typical"], Conversation | None)
            day.reported = msgspec.convert(each["reported"], Extent | None)

    def _is_due(self, number: int, day: _Day, is_over: bool, clock_us: int) -> bool:
        if self.reports.severity_of(number) == NOTHING:
            return len(day) >= _FEWEST and (is_over or day.has_strays())
        is_ending = is_over and not self.reports.latest[number].is_final
        return is_ending or self.reports.is_due(number, len(day), LOW, clock_us)

    def _assess(self, number: int, day: _Day, is_over: bool) -> Assessment:
        tally = Tally.load(day.counted.save())
        uncounted = day.uncounted.records
        tally.add(uncounted, uncounted["date_us"])
        totals = tally.totals()
        if extent := tally.extent:
            sources = among(totals.sources, extent.count, "outside host")
            title = f"Background noise: {extent.count:,} failed attempts from {sources} in {span_of(extent)}"
        else:
            assert day.reported, "it had flows when it was first reported"
            extent = msgspec.structs.replace(day.reported, count=0)
            title = "Background noise: none beside the scans and floods that are reported apart"
        day.reported = extent
        if len(uncounted):
            day.typical = Conversation.of(uncounted[-1])
        home = self.context.home.written
        excepted = list(day.excepted)
        return Assessment(
            key=number,
            host=None,
            title=title,
            signals={"Outsiders' attempts that nothing answered": 1},
            conversation=day.typical or Conversation(),
            extent=extent,
            totals=totals,
            selector=Selector(outcome="failed", direction="inbound", without="chatter", home=home, excepting=excepted),
            evidence={"sources": totals.sources.distinct},
            most_severe=LOW,
            is_over=is_over,
        )
