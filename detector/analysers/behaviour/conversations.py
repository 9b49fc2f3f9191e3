"""Finds matters that lie within one conversation, such as a beacon. Rules judge the totals at the end of each slot."""

from collections.abc import Sequence
from typing import ClassVar

import msgspec
import numpy as np

from detector.analysers.behaviour.assessment import REACH_S, Assessment, Reported
from detector.analysers.behaviour.conversation_table import CONVERSATION, add_sightings
from detector.analysers.behaviour.habits import SLOT_US, Habits
from detector.analysers.behaviour.sightings import is_background, is_hidden_from
from detector.analysers.finding import Breakdown, Conversation, Count, Extent, Finding, FlowId, Totals, derived_id
from detector.flows.batch import HOUR_US, text_of
from detector.flows.home import Direction
from detector.flows.selector import Selector
from detector.state.sections import Plain
from detector.state.tables import Table, best_within, chosen

NOTHING = 0
"""As a severity: there is nothing to report."""
_SILENCE_US = 4 * HOUR_US  # ends a conversation. A desktop's timers stop for the night, and start from nothing again
_MOST_CONVERSATIONS = 200_000  # 70 MB
_MOST_OPEN = 1024  # findings of one kind
_MOST_NEW = 32  # findings of one kind at once. The others are still there when their conversation next speaks
_NOTABLE_UPLOAD_BYTES = 1e6


class ConversationRule:
    kind: ClassVar[str]

    def severities(self, totals: np.ndarray, table: Table, habits: Habits) -> np.ndarray:
        """For each of these records of `CONVERSATION`, which have just had flows."""
        raise NotImplementedError

    def assess(self, totals: np.ndarray, severity: int, table: Table, habits: Habits) -> Assessment:
        """Of one record, in an array of its own."""
        raise NotImplementedError


class Conversations:
    def __init__(self, sensor: str, rules: Sequence[ConversationRule], habits: Habits) -> None:
        self._sensor = sensor
        self._rules = rules
        self._habits = habits
        self._table = Table(CONVERSATION)
        self._open: dict[str, dict[int, Reported]] = {rule.kind: {} for rule in rules}

    def take(self, seen: np.ndarray, clock_us: int, date_us: int) -> list[Finding]:
        """The sightings of one slot, or of a part of it."""
        table = self._table
        seen = chosen(seen, ~is_background(seen))
        if not len(seen):
            return []
        rows = add_sightings(table, seen)
        totals = chosen(table.records, rows)
        findings = []
        for rule in self._rules:
            reported = self._open[rule.kind]
            severities = rule.severities(totals, table, self._habits) * ~is_hidden_from(totals, rule.kind)
            room = min(_MOST_NEW, _MOST_OPEN - len(reported))
            found = np.flatnonzero(severities)
            for place in found[np.argsort(severities[found], kind="stable")].tolist():
                last = reported.get(int(totals["key"][place]))
                severity = int(severities[place])
                room -= not last
                if last.is_outdated(int(totals["flows"][place]), severity, clock_us) if last else room >= 0:
                    findings.append(self._report(rule, totals[place : place + 1], severity, clock_us, date_us))
        return findings

    def sweep(self, clock_us: int, date_us: int, is_last: bool) -> list[Finding]:
        """Ends the conversations that have gone silent, and the least promising when there are too many."""
        table = self._table
        if not (is_last or clock_us % HOUR_US == 0 or len(table) > _MOST_CONVERSATIONS):
            return []
        records = table.records
        is_kept = (records["clock_us"] > clock_us - _SILENCE_US) & (not is_last)
        live = np.flatnonzero(is_kept)
        is_kept[live] = best_within(records["clock_us"][live] + records["slots"][live] * SLOT_US, _MOST_CONVERSATIONS)
        if is_kept.all():
            return []
        findings = []
        for rule in self._rules:
            reported = self._open[rule.kind]
            rows = table.find(np.array(sorted(reported), np.uint64))
            for row in rows[~is_kept[rows]].tolist():
                key = int(records["key"][row])
                severity = reported[key].severity
                findings.append(self._report(rule, records[row : row + 1], severity, clock_us, date_us, final=True))
                del reported[key]
        is_upload = (records["direction"] == Direction.OUTBOUND) & (records["bytes_out"] >= _NOTABLE_UPLOAD_BYTES)
        ended = chosen(records, is_upload & ~is_kept)
        self._habits.learn_uploads(ended["src"], ended["bytes_out"], clock_us)
        table.keep(is_kept)
        return findings

    def save(self) -> Plain:
        return {"table": self._table.records, "open": self._open}

    def load(self, stored: Plain) -> None:
        self._table.load(stored["table"])
        self._open |= msgspec.convert(stored["open"], dict[str, dict[int, Reported]])

    def _report(
        self,
        rule: ConversationRule,
        totals: np.ndarray,
        severity: int,
        clock_us: int,
        date_us: int,
        final: bool = False,
    ) -> Finding:
        [record] = totals
        flows = int(record["flows"])
        reported = self._open[rule.kind]
        last = reported.get(key := int(record["key"]))
        severity = min(severity, last.severity) if last else severity
        reported[key] = Reported(last.update + 1 if last else 0, flows, severity, clock_us)
        flow = Conversation.of(record)
        first, latest = (FlowId(text_of(record[f"{end}_source"]), int(record[f"{end}_row"])) for end in _ENDS)
        return Finding(
            kind=rule.kind,
            sensor=self._sensor,
            run_id=derived_id(rule.kind, self._sensor, key, first.source, first.row),
            update=reported[key].update,
            final=final,
            key=flow.src_ip or "",
            conversation=flow,
            extent=Extent(first, latest, flows, int(record["first_us"]), int(record["last_us"])),
            totals=Totals(*(_only(value, flows) for value in (flow.src_ip, flow.dst_ip, flow.dst_port))),
            selector=Selector(
                src_ip=flow.src_ip,
                dst_ip=flow.dst_ip,
                dst_port=int(record["dst_port"]),
                protocol=int(record["protocol"]),
                outcome="not failed" if record["direction"] == Direction.INBOUND else None,
            ),
            raised_us=date_us,
            reach_s=REACH_S,
            **vars(rule.assess(totals, severity, self._table, self._habits)),
        )


_ENDS = ("first", "last")


def _only(value: str | int | None, flows: int) -> Breakdown:
    return Breakdown() if value is None else Breakdown([Count(value, flows)], 1)
