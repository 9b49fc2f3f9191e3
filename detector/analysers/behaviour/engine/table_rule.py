"""A rule that keeps running totals by key in a bounded table, and judges the rows that a round changed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from detector.analysers.behaviour.engine.reports import Assessment
from detector.analysers.behaviour.engine.rule import Context, Round, Rule
from detector.analysers.behaviour.engine.sightings import SIGHTING
from detector.analysers.behaviour.engine.signals import Signals, of_row, severities_of
from detector.analysers.finding import MEDIUM, Breakdown, Conversation, Count, Extent, FlowId, Totals
from detector.analysers.tally import credible_starts_us
from detector.flows.batch import HOUR_US, MINUTE_US, text_of
from detector.state.sections import Plain
from detector.state.tables import Groups, Table, best_within, chosen

_OF_THE_LATEST = (
    *("src_ip", "dst_ip", "src_port", "dst_port", "protocol", "icmp_type", "icmp_code", "uid"),
    *("src", "dst", "name", "peer", "neighbourhood", "direction", "source", "row", "position", "clock_us"),
)
_OF_THE_FIRST = {"first_source": "source", "first_row": "row", "first_position": "position", "opened_us": "clock_us"}
ROW = [
    ("key", "<u8"),
    *((name, SIGHTING[name]) for name in _OF_THE_LATEST),
    *((name, SIGHTING[origin]) for name, origin in _OF_THE_FIRST.items()),
    ("first_us", "<i8"),  # the earliest and the latest start
    ("last_us", "<i8"),
    ("flows", "<i8"),
    ("score", "<f4"),  # when it was last judged
]
"""What every table has: the row's latest sighting, where it began, and how many it has counted."""
_GRACE_PER_DOUBLING_US = 30 * MINUTE_US  # of a row's flows, when the table is full. So strangers evict strangers


@dataclass(frozen=True)
class Entries:
    """Sightings to count, each under a key. One sighting may be entered under several."""

    seen: np.ndarray
    texts: dict[int, str]
    rows: np.ndarray
    """Places in `seen`, in stream order within each key."""
    keys: np.ndarray
    opens: np.ndarray | None = None
    """Which entries are worth a new row. The others count only where their key has one. None means all."""
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    """More about each of `seen`, for `count`."""


@dataclass(frozen=True)
class Lined:
    """Entries, key after key. `lined["bytes_out"]` is that column, and `groups.sums` of it has a value for each key."""

    entries: Entries
    rows: np.ndarray
    groups: Groups

    def __getitem__(self, name: str) -> np.ndarray:
        columns = self.entries.columns
        return (columns[name] if name in columns else self.entries.seen[name])[self.rows]

    @property
    def starts_us(self) -> np.ndarray:
        return credible_starts_us(self["time_us"], self["date_us"])


class TableRule(Rule):
    fields: ClassVar[Sequence[tuple]] = ()
    """Its own, beside those of `ROW`. In a stored table, one that was added since starts at 0."""
    quiet_us: ClassVar[int] = 4 * HOUR_US
    """A finding ends when its row has had no entry for so long."""
    most_rows: ClassVar[int] = 200_000

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.table = Table(np.dtype([*ROW, *self.fields], align=True))
        self.texts: dict[int, str] = {}
        """The rows' names, by their digests."""
        self._tidied_us = 0

    def entries(self, latest: Round) -> Iterable[Entries]:
        """Usually one set. No key may be in two."""
        raise NotImplementedError

    def count(self, totals: np.ndarray, lined: Lined) -> None:
        """Adds to its own fields of `totals`, in place. Those of `ROW` are still as they were before this round."""

    def is_candidate(self, totals: np.ndarray) -> np.ndarray:
        """A quick test that spares most rows the rest."""
        return np.ones(len(totals), bool)

    def signals(self, totals: np.ndarray) -> Signals:
        raise NotImplementedError

    def describe(self, totals: np.ndarray) -> dict[str, Any]:
        """Of one row, in an array of its own: an assessment's `title`, and any other field that it needs."""
        raise NotImplementedError

    def most_severe_of(self, totals: np.ndarray) -> np.ndarray:
        """However many points each row has."""
        return np.full(len(totals), MEDIUM)

    def kept_us(self, totals: np.ndarray) -> np.ndarray | int:
        """How long each of the table's rows may be silent. If beyond `quiet_us`, its finding goes on when it speaks."""
        return self.quiet_us

    def forgetting(self, totals: np.ndarray, clock_us: int) -> None:
        """Sees the rows that are about to go."""

    def look(self, latest: Round) -> Iterator[Assessment]:
        if latest.clock_us >= self._tidied_us + HOUR_US or latest.clock_us % HOUR_US == 0:
            self._tidied_us = latest.clock_us
            came_us = np.append(latest.flows["clock_us"][:1], latest.records.clocks_us[:1])
            yield from self._tidy(int(came_us.min(initial=latest.clock_us)))
        if changed := [rows for entries in self.entries(latest) if len(rows := self._enter(entries))]:
            yield from self._judge(np.concatenate(changed), latest.clock_us)
        if latest.is_last:
            yield from self._end(np.ones(len(self.table), bool), np.ones(len(self.table), bool), latest.clock_us)
        elif len(self.table) > self.most_rows:
            yield from self._make_room(latest.clock_us)

    def due_us(self) -> int | None:
        rows = self.table.find(self._open_keys())
        if not len(rows):
            return None
        return (int(self.table.records["clock_us"][rows].min()) + self.quiet_us) // HOUR_US * HOUR_US + HOUR_US

    def save(self) -> Plain:
        return {"table": self.table.records, "texts": list(self.texts.items()), "tidied_us": self._tidied_us}

    def load(self, stored: Plain) -> None:
        table = stored["table"]
        self.table.load(table[[name for name in table.dtype.names if name in (self.table.records.dtype.names or ())]])
        self.texts = dict(stored["texts"])
        self._tidied_us = stored["tidied_us"]

    def reportable(self, totals: np.ndarray, severities: np.ndarray, clock_us: int) -> Iterator[int]:
        """The places of the rows to assess, the most serious first."""
        keys = totals["key"].tolist()
        sizes = totals["flows"].tolist()
        for place in np.argsort(-totals["score"], kind="stable").tolist():
            if self.reports.is_due(keys[place], sizes[place], int(severities[place]), clock_us):
                yield place

    def assess(self, totals: np.ndarray, signals: Signals) -> Assessment:
        [row] = totals
        flow = Conversation.of(row)
        flows = int(row["flows"])
        known: dict[str, Any] = {
            "key": int(row["key"]),
            "host": flow.src_ip if self.key_type == "src" else flow.dst_ip,
            "conversation": flow,
            "extent": extent_of(totals),
            "totals": Totals(*(only(value, flows) for value in (flow.src_ip, flow.dst_ip, flow.dst_port))),
            "names": [self.texts[int(row["name"])]] if row["name"] else [],
            "most_severe": int(self.most_severe_of(totals)[0]),
            "size": flows,
        }
        return Assessment(signals=signals, **known | self.describe(totals))

    def _enter(self, entries: Entries) -> np.ndarray:
        """Returns the rows that have changed."""
        places = np.arange(len(entries.keys))
        if entries.opens is not None:
            is_wanted = self.table.find(entries.keys) >= 0
            is_wanted |= entries.opens
            if entries.opens.any():
                is_wanted[~is_wanted] = np.isin(entries.keys[~is_wanted], entries.keys[entries.opens])
            places = places[is_wanted]
        if not len(places):
            return places
        groups = Groups.by(entries.keys[places])
        lined = Lined(entries, entries.rows[places[groups.order]], groups)
        rows, is_new = self.table.rows_for(groups.keys)
        totals = chosen(self.table.records, rows)
        self.count(totals, lined)

        starts_us = lined.starts_us
        for name, origin in _OF_THE_FIRST.items():
            totals[name][is_new] = entries.seen[origin][lined.rows[groups.firsts[is_new]]]
        totals["first_us"][is_new] = starts_us[groups.firsts[is_new]]
        totals["first_us"] = np.minimum(totals["first_us"], np.minimum.reduceat(starts_us, groups.firsts))
        totals["last_us"] = np.maximum(totals["last_us"], np.maximum.reduceat(starts_us, groups.firsts))
        totals["flows"] += groups.sizes
        latest = chosen(entries.seen, lined.rows[groups.lasts])
        for name in _OF_THE_LATEST:
            totals[name] = latest[name]
        self.table.put(rows, totals)
        if entries.texts:
            self.texts |= {name: entries.texts[name] for name in np.unique(totals["name"]).tolist() if name}
        return rows

    def _judge(self, rows: np.ndarray, clock_us: int) -> Iterator[Assessment]:
        totals = chosen(self.table.records, rows)
        is_candidate = self.is_candidate(totals)
        if not is_candidate.any():
            return
        totals = chosen(totals, is_candidate)
        signals = self.signals(totals)
        totals["score"] = self.score(signals)
        self.table.records["score"][rows[is_candidate]] = totals["score"]
        severities = np.maximum(severities_of(totals["score"]), self.most_severe_of(totals))
        for place in self.reportable(totals, severities, clock_us):
            yield self.assess(totals[place : place + 1], of_row(signals, place))

    def _tidy(self, clock_us: int) -> Iterator[Assessment]:
        records = self.table.records
        silent_us = clock_us - records["clock_us"]
        if (silent_us >= self.quiet_us).any():
            yield from self._end(silent_us >= self.quiet_us, silent_us >= self.kept_us(records), clock_us)

    def _make_room(self, clock_us: int) -> Iterator[Assessment]:
        records = self.table.records
        merits = records["clock_us"] + _GRACE_PER_DOUBLING_US * np.log2(records["flows"]) ** 2
        merits[self.table.find(self._open_keys())] = np.inf
        is_dropped = ~best_within(merits, self.most_rows)
        what = f"unpromising matters were forgotten by the {self.kind} rule, over its limit of {self.most_rows:,}"
        self.reports.losses.add(int(is_dropped.sum()), what)
        yield from self._end(is_dropped, is_dropped, clock_us)

    def _end(self, is_over: np.ndarray, is_dropped: np.ndarray, clock_us: int) -> Iterator[Assessment]:
        records = self.table.records
        rows = self.table.find(self._open_keys())
        if len(ending := chosen(records, rows[(is_over | is_dropped)[rows]])):
            signals = self.signals(ending)
            for place in range(len(ending)):
                matter = self.assess(ending[place : place + 1], of_row(signals, place))
                # It was judged when it last had entries, and nothing has come since.
                yield replace(matter, is_over=True, most_severe=self.reports.severity_of(matter.key))
        if not is_dropped.any():
            return
        dropped = chosen(records, is_dropped)
        self.forgetting(dropped, clock_us)
        for key in self.reports.latest.keys() & dropped["key"].tolist():
            del self.reports.latest[key]  # at once, since the key may begin anew in this very round
        self.table.keep(~is_dropped)
        if self.texts:
            self.texts = {name: self.texts[name] for name in np.unique(self.table.records["name"]).tolist() if name}

    def _open_keys(self) -> np.ndarray:
        return np.array(sorted(key for key, each in self.reports.latest.items() if not each.is_final), np.uint64)


def extent_of(totals: np.ndarray) -> Extent:
    """Of all these rows together."""
    first = totals[totals["first_position"].argmin()]
    last = totals[totals["position"].argmax()]
    return Extent(
        first=FlowId(text_of(first["first_source"]), int(first["first_row"])),
        last=FlowId.of(last),
        count=int(totals["flows"].sum()),
        first_us=int(totals["first_us"].min()),
        last_us=int(totals["last_us"].max()),
    )


def only(value: str | int | None, flows: int) -> Breakdown:
    return Breakdown() if value is None else Breakdown([Count(value, flows)], 1)
