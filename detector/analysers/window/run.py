"""One run of flagged windows on one key, and the findings that report it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np

from detector.analysers.finding import LOW, Conversation, Extent, Finding, FlowId, Totals, WindowEvidence, derived_id
from detector.analysers.tally import Tally
from detector.analysers.window.evidence import Explanation
from detector.analysers.window.judged import Judged
from detector.analysers.window.strength import STRENGTH, Strength, severity_of, strength_of
from detector.flows.addresses import format_address
from detector.flows.selector import Selector
from detector.kinds import UNUSUAL
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import WINDOW, Key, Windows, last_rows

MANY_HOSTS = b"many hosts"
"""The key of a run that gathers the short windows of a storm."""
_PHRASES = {
    "intruders": ("stand out from this network's usual flows", "stands out from this network's usual flows"),
    "classifier": ("resemble a known attack", "resembles a known attack"),
    "novelty": ("are unlike normal traffic", "is unlike normal traffic"),
    "classifier+novelty": ("are unusual and resemble a known attack", "is unusual and resembles a known attack"),
}


class _Draft(NamedTuple):
    extent: Extent
    totals: Totals
    windows: int
    confident_windows: int
    peak: float
    date_us: int


@dataclass
class Run:
    run_id: str
    key: str
    counted_until: int
    """The position of the last flow counted, by this run or by the key's run before it."""
    tally: Tally = field(default_factory=Tally)
    windows: int = 0
    peak: float = 0.0
    quiet_windows: int = 0
    """The key's windows since the last flagged one."""
    clock_us: int = 0
    """When the last flagged window closed, as is the next."""
    date_us: int = 0
    last_flow_clock_us: int = 0
    confident_windows: int = 0
    """Less confident ones count in part, and the next is the hundredths that those leave over."""
    spare_confidence: int = 0
    reported: Finding | None = None
    drafts: list[_Draft] = field(default_factory=list)
    """None is left when a batch has been judged."""

    @classmethod
    def opening(cls, windows: Windows, window: int, key: bytes, counted_until: int) -> "Run":
        first = FlowId.of(windows.flows.headers[windows.spans["start"][window]])
        name = format_address(key) or windows.flows.sensor
        return cls(derived_id(windows.flows.sensor, name, first.source, first.row), name, counted_until)

    @classmethod
    def load(cls, stored: Plain) -> "Run":
        parts: Plain = {"tally": Tally.load(stored["tally"]), "reported": msgspec.convert(stored["reported"], Finding)}
        return cls(**stored | parts)

    def save(self) -> Plain:
        return {name: value for name, value in vars(self).items() if name != "drafts"} | {"tally": self.tally.save()}

    @property
    def windows_until_report(self) -> int:
        return TUNING.run_growth ** (self._next_update + len(self.drafts)) - self.windows

    @property
    def has_grown(self) -> bool:
        """Since its last report."""
        if self.drafts:
            return self.windows > self.drafts[-1].windows
        return bool(self.reported and self.reported.window and self.windows > self.reported.window.windows)

    def extend(self, judged: Judged, chosen: np.ndarray) -> None:
        """With more of its key's flagged windows. Windows overlap, and each flow is counted once."""
        windows = judged.windows
        rows = self._uncounted_rows(judged, chosen)
        self.tally.add_dated(windows.flows.headers_at(rows), judged.starts_us[rows])
        start, length, _, closed_us, waited_us = windows.spans.item(chosen[-1])
        position, clock_us, date_us = windows.arrivals.item(start + length - 1)
        self.counted_until = position
        self.windows += len(chosen)
        whole, self.spare_confidence = divmod(self.spare_confidence + sum(judged.confidences[chosen].tolist()), 100)
        self.confident_windows += whole
        self.peak = max(self.peak, *judged.scores[chosen].tolist())
        self.clock_us = closed_us
        self.date_us = date_us + waited_us
        self.last_flow_clock_us = clock_us

    def draft(self) -> None:
        """Keep its counts as they are now, for a report that is worded once the batch's windows are explained."""
        extent = self.tally.extent
        assert extent, "every window brings a flow that no earlier one held"
        totals = self.tally.totals()
        self.drafts.append(_Draft(extent, totals, self.windows, self.confident_windows, self.peak, self.date_us))

    def report(self, sensor: str, key_type: Key, explanation: Explanation) -> Finding:
        """Of its oldest draft."""
        conversation = explanation.conversation
        evidence = explanation.evidence
        if (last := self.reported) and last.window:
            if explanation.is_vague:
                return self._report(sensor, key_type, last.conversation, last.window, final=False)
            # A report replaces the earlier ones, and the network is not sure of a family in each of its windows.
            if not evidence.family and last.window.family and _is_same_exchange(conversation, last.conversation):
                evidence = msgspec.structs.replace(evidence, family=last.window.family)
        return self._report(sensor, key_type, conversation, evidence, final=False)

    def conclude(self) -> Finding:
        """Its last report again, with the counts of its oldest draft."""
        last = self.reported
        assert last and last.window, "a run reports at its first window"
        return self._report(last.sensor, last.key_type, last.conversation, last.window, final=True)

    def _report(
        self, sensor: str, key_type: Key, conversation: Conversation, window: WindowEvidence, final: bool
    ) -> Finding:
        extent, totals, windows, confident_windows, peak, date_us = self.drafts.pop(0)
        strength = strength_of(windows, confident_windows, peak, extent.last_us - extent.first_us)
        self.reported = Finding(
            kind=UNUSUAL,
            sensor=sensor,
            run_id=self.run_id,
            update=self._next_update,
            final=final,
            title=title_of(extent.count, totals, window.matter, conversation, window.family),
            key_type=key_type,
            key=self.key,
            conversation=conversation,
            extent=extent,
            totals=totals,
            selector=self._selector(sensor, key_type),
            raised_us=date_us,
            score=round(peak, 3),
            severity=severity_of(strength, confident_windows),
            evidence={STRENGTH: strength.value, "confident_windows": confident_windows},
            window=msgspec.structs.replace(window, windows=windows),
        )
        return self.reported

    def withdraw(self) -> Finding | None:
        """A last report, at low severity, for a run that turned out to be the beginning of a benign change."""
        if self.has_grown:
            self.draft()
            self.conclude()
        if not (last := self.reported):
            return None
        # An incident that it has opened stays, to say what became of it.
        strength = Strength.WEAK if last.evidence.get(STRENGTH) == Strength.WEAK else Strength.MODERATE
        return msgspec.structs.replace(
            last,
            update=last.update + (not last.final),
            final=True,
            severity=LOW,
            evidence=last.evidence | {STRENGTH: strength.value},
            title=f"{last.extent.count:,} flows were flagged as a change began in most services, which explains them",
        )

    def _uncounted_rows(self, judged: Judged, chosen: np.ndarray) -> slice | np.ndarray:
        windows = judged.windows
        positions = judged.positions
        is_one_key = self.key != MANY_HOSTS.decode()
        if is_one_key and windows.overlap_in_a_row(chosen):
            start = windows.rows_of(chosen[0]).start
            stop = windows.rows_of(chosen[-1]).stop
            return slice(start + int(positions[start:stop].searchsorted(self.counted_until, "right")), stop)
        spans = windows.spans[chosen]
        lasts = last_rows(spans)
        rows = lasts[:, None] + np.arange(1 - WINDOW, 1)
        is_new = rows >= spans["start"][:, None]
        if is_one_key:  # the short windows of a storm share no flow
            is_new &= positions[rows.clip(0)] > np.append(self.counted_until, positions[lasts[:-1]])[:, None]
        return rows[is_new]

    def _selector(self, sensor: str, key_type: Key) -> Selector | None:
        if key_type == "sensor":
            return Selector()
        if self.key == MANY_HOSTS.decode():
            return None
        host = "" if self.key == sensor else self.key
        return Selector(src_ip=host) if key_type == "src" else Selector(dst_ip=host)

    @property
    def _next_update(self) -> int:
        return self.reported.update + 1 if self.reported else 0


def _is_same_exchange(one: Conversation, other: Conversation) -> bool:
    return (one.src_ip, one.dst_ip, one.dst_port) == (other.src_ip, other.dst_ip, other.dst_port)


def title_of(
    flows: int, totals: Totals, reason: str, leading: Conversation | None = None, family: str | None = None
) -> str:
    """`leading` is the conversation that did most to make the window unusual. Other hosts are not named."""
    words = [f"{flows:,} flows" if flows > 1 else "1 flow"]
    sides = (("from", totals.sources, "src_ip"), ("to", totals.destinations, "dst_ip"))
    is_named = False
    for word, hosts, side in sides:
        if (host := hosts.majority_of(flows)) and (not leading or host == getattr(leading, side)):
            words.append(f"{word} {host}" if hosts.distinct == 1 else f"mostly {word} {host}")
            is_named = True
    phrase = _PHRASES[reason][flows == 1]
    if family:
        phrase = f"resembles {family}" if flows == 1 else f"include some that resemble {family}"
    title = " ".join([*words, phrase])
    if leading and leading.src_ip and not is_named:
        title += f", above all those from {leading.src_ip} to {leading.dst_ip}"
    return title
