"""Marks the flows that continue a connection, which an active timeout or a reporting interval has cut.

The table holds the last piece of each connection that may go on. It is cleared out at fixed counts of flows, so
batching changes nothing.
"""

from dataclasses import dataclass, replace

import numpy as np

from detector import health
from detector.connections import continuing
from detector.connections.account import Account, tell_once
from detector.connections.continuing import COUNTED, DOUBLES_US, LONGEST_PAUSE_US, PIECE, ROUNDING_US
from detector.connections.direction import turn_round
from detector.connections.merging import Observed
from detector.flows.batch import SECOND_US, FlowBatch, Piece, Reporting, as_bytes
from detector.flows.derived import derive_again
from detector.flows.digests import digest, socket_digests, unordered_digest
from detector.flows.outcomes import Outcome, outcomes_of
from detector.state.sections import Plain
from detector.state.tables import Groups, Table, best_within, chosen

_MOST_CONNECTIONS = 100_000  # 11 MB
_CLEARED_EVERY_FLOWS = 8192
_PRESENT_QUANTILE = 0.99  # of the ends in the table, so that a few wrong dates expire nothing
_FORGETTING = "too many connections are open, so the shortest are forgotten, and their later pieces count as new ones"


@dataclass(frozen=True)
class _Chains:
    """Pieces lined up connection after connection, each chain in the order in which they came."""

    heads: np.ndarray
    """For each piece, the place of its chain's first."""

    def any_so_far(self, holds: np.ndarray) -> np.ndarray:
        return self.latest(holds) >= self.heads

    def latest(self, holds: np.ndarray) -> np.ndarray:
        """The last place up to each piece where this holds. It lies before the head if there is none in the chain."""
        return np.maximum.accumulate(np.where(holds, np.arange(len(holds)), -1))


class Pieces:
    def __init__(self, sensor: str, account: Account) -> None:
        self._sensor = sensor
        self._account = account
        self._table = Table(PIECE)
        self._since_clearing = 0

    def mark(self, observed: Observed, is_raw: np.ndarray) -> tuple[FlowBatch, np.ndarray]:
        """Changes the headers of the raw flows in place. Returns the flows, and which of them are doubles."""
        flows = observed.flows
        headers = flows.headers
        may_change = is_raw & ((headers["is_one_way"] > 0) | (headers["reporting"] == Reporting.MAY_BE_TOTALS))
        if may_change.any():
            flows = replace(flows, values=flows.values.copy())
        headers["piece"][is_raw] = Piece.FIRST
        is_double = np.zeros(len(flows), bool)
        rows = np.flatnonzero(is_raw)
        while len(rows):
            now, rows = np.split(rows, [_CLEARED_EVERY_FLOWS - self._since_clearing])
            stretch = slice(now[0], now[-1] + 1)
            doubles = self._follow(Observed(flows[stretch], observed.observers[stretch]), now - now[0])
            is_double[now[0] + doubles] = True
            self._since_clearing = (self._since_clearing + len(now)) % _CLEARED_EVERY_FLOWS
            if not self._since_clearing:
                self._clear_out()
        if (is_gathered := is_raw & (headers["is_one_way"] > 0)).any():
            flows.values[is_gathered] = derive_again(flows.values[is_gathered])
            headers["is_one_way"] = 0
        return flows, is_double

    def save(self) -> Plain:
        return {"table": self._table.records, "since_clearing": self._since_clearing}

    def load(self, stored: Plain) -> None:
        self._table.load(stored["table"])
        self._since_clearing = stored["since_clearing"]

    def _follow(self, observed: Observed, rows: np.ndarray) -> np.ndarray:
        """Returns the rows of the doubles."""
        flows = observed.flows
        rows, pieces, is_new = self._lined_up(observed, rows)
        if not len(rows):
            return rows
        before = chosen(pieces, np.arange(len(pieces)) - 1)
        headers = flows.headers_at(rows)
        is_total = continuing.repeats_totals(headers, pieces, before) & ~is_new
        is_later = (continuing.continues(headers, pieces, before) | is_total) & ~is_new
        chains = _Chains(np.maximum.accumulate(np.arange(len(pieces)) * ~is_later))
        for name in ("is_client_lower", "began_us", "reporters"):
            pieces[name] = pieces[name][chains.heads]
        pieces["is_answered"] = chains.any_so_far(pieces["is_answered"])
        pieces["has_increments"] = chains.any_so_far(pieces["has_increments"] | (is_later & ~is_total))
        is_double = _late_doubles(pieces, chains, is_later)
        lasts = Groups.by(pieces["key"]).lasts
        self._table.put(self._table.find(pieces["key"][lasts]), chosen(pieces, lasts))

        is_later &= ~is_double
        is_total &= is_later & ~pieces["has_increments"]
        _mark_later(flows, rows[is_later], chosen(pieces, is_later))
        _subtract(flows, rows[is_total], chosen(before, is_total))
        self._account.doubles += int(is_double.sum())
        self._account.later_pieces += int(is_later.sum())
        self._account.running_totals += int(is_total.sum())
        return rows[is_double]

    def _lined_up(self, observed: Observed, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The flows that the table concerns, by their sockets, each after what it remembers of those.

        Returns their rows, their pieces, and which pieces have none before them. A remembered one has row 0.
        """
        table = self._table
        headers = observed.flows.headers
        outcomes = outcomes_of(observed.flows)[rows]
        sources = socket_digests(headers, "src")[rows]
        destinations = socket_digests(headers, "dst")[rows]
        keys = unordered_digest(sources, destinations, headers["protocol"][rows])
        may_be_totals = headers["reporting"][rows] == Reporting.MAY_BE_TOTALS
        keys = digest(keys, headers["observer"][rows] * may_be_totals)  # each device keeps totals of its own
        may_go_on = ~continuing.is_closed(headers, rows, outcomes) | observed.observers[rows].any(axis=1)
        table.rows_for(np.unique(keys[may_go_on | may_be_totals]))
        places = table.find(keys)
        is_concerned = places >= 0
        rows = rows[is_concerned]
        fresh = continuing.pieces_of(observed, rows, outcomes[is_concerned], (sources <= destinations)[is_concerned])
        fresh["key"] = keys[is_concerned]
        remembered = chosen(table.records, np.unique(places[is_concerned]))
        remembered = chosen(remembered, remembered["end_us"] != 0)  # not those that were added just now
        groups = Groups.by(np.append(remembered["key"], fresh["key"]))
        is_new = np.zeros(len(groups.order), bool)
        is_new[groups.firsts] = True
        rows = np.append(np.zeros(len(remembered), np.intp), rows)
        pieces = np.concatenate([as_bytes(remembered), as_bytes(fresh)]).view(PIECE)
        return rows[groups.order], chosen(pieces, groups.order), is_new

    def _clear_out(self) -> None:
        records = self._table.records
        if not len(records):
            return
        ends_us = records["end_us"]
        idle_us = np.quantile(ends_us, _PRESENT_QUANTILE) - ends_us
        is_kept = idle_us <= np.where(records["is_closed"], DOUBLES_US, LONGEST_PAUSE_US)
        # Those that have lasted stay before those that have not, so a flood does not make a tunnel forgotten.
        merits = ends_us + (ends_us - records["began_us"]) - LONGEST_PAUSE_US * records["is_closed"]
        live = np.flatnonzero(is_kept)
        live = live[np.argsort(records["key"][live])]  # the table's own order depends on the batches
        has_room = best_within(merits[live], _MOST_CONNECTIONS)
        is_kept[live] = has_room
        if forgotten := int((~has_room & (idle_us[live] <= DOUBLES_US) & ~records["is_closed"][live]).sum()):
            self._account.forgotten += forgotten
            tell_once(self._sensor, _FORGETTING)
            health.send(health.Signal("limit", text=f"sensor {self._sensor}: {_FORGETTING}"))
        if 4 * (~is_kept).sum() >= len(records):  # keeping sorts the table, which a few rows are not worth
            self._table.keep(is_kept)


def _late_doubles(pieces: np.ndarray, chains: _Chains, is_later: np.ndarray) -> np.ndarray:
    """Pieces that other observers report of the same ways. If the first observers fall silent, those count instead."""
    observers = pieces["observers"]
    reporters = pieces["reporters"]
    is_known_way = ((observers == 0) | (reporters > 0)).all(axis=1)
    is_others = is_later & continuing.are_others(observers, reporters) & is_known_way
    pieces["reported_until_us"] = pieces["reported_until_us"][chains.latest(~is_others)]
    return is_others & (pieces["start_us"] <= pieces["reported_until_us"] + DOUBLES_US)


def _mark_later(flows: FlowBatch, rows: np.ndarray, pieces: np.ndarray) -> None:
    """A later piece has its connection's client, and is answered if that was, though only one side spoke in it."""
    headers = flows.headers
    headers["piece"][rows] = Piece.LATER
    headers["age_s"][rows] = ((pieces["start_us"] - pieces["began_us"]) // SECOND_US).clip(min=0)
    is_reversed = (pieces["is_from_lower"] != pieces["is_client_lower"]) & (headers["is_one_way"][rows] > 0)
    turn_round(flows, rows[is_reversed])
    headers["outcome"][rows[pieces["is_failed"] & (pieces["is_answered"] | is_reversed)]] = Outcome.ANSWERED


def _subtract(flows: FlowBatch, rows: np.ndarray, before: np.ndarray) -> None:
    """Running totals become what was added since the report `before`."""
    if not len(rows):
        return
    headers = flows.headers
    for place, name in enumerate(COUNTED):
        flows.column(name)[rows] -= np.nan_to_num(before["counts"][:, place])
    lasted_us = before["end_us"] - before["start_us"]
    flows.column("flow_duration")[rows] -= lasted_us
    keeps_start = headers["time_us"][rows] <= before["start_us"] + ROUNDING_US
    headers["time_us"][rows] += lasted_us * keeps_start
    headers["age_s"][rows] = lasted_us // SECOND_US
    flows.values[rows] = derive_again(flows.values[rows])
