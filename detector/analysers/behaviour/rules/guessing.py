"""Many short, answered connections to a login service, from one host or spread over many."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from detector.analysers.behaviour.engine import upgrades
from detector.analysers.behaviour.engine.case_rule import Case, CaseRule, Opening
from detector.analysers.behaviour.engine.reports import Assessment
from detector.analysers.behaviour.engine.rule import Context, Round, Setting, Signature
from detector.analysers.behaviour.engine.services import LOGINS, SHELLS, is_login
from detector.analysers.behaviour.engine.signals import NOTHING, Signals, by_scale, by_share
from detector.analysers.behaviour.wording import among, service, span, span_of
from detector.analysers.finding import HIGH, Conversation, Extent, Figures, Totals
from detector.analysers.tally import Tally
from detector.flows.batch import DAY_US, HOUR_US, SECOND_US, TCP
from detector.flows.digests import digest
from detector.flows.home import Direction
from detector.flows.selector import Selector
from detector.state.sections import Plain
from detector.state.tables import chosen

_ATTEMPTS = 20  # in an hour. A person mistypes a few times, and a monitor that logs in every 5 minutes stays under it
_POLLED = 15  # times as many for mail and databases, whose clients log in every minute by design
_LONGEST_ATTEMPT_S = 120  # sshd's LoginGraceTime
_LARGEST_ATTEMPT_BYTES = 20_000  # a key exchange or a TLS handshake, and a few tries
_SIMILAR_SHARE = 0.5  # of the attempts, within half and twice the median size. Real sessions differ more
_SAME_REPLY = 1.1  # times the median, or that part of it. One refusal is like another, and query results are not
_SHORTEST_POLL_S = 9  # a tool that waits so long between guesses, to the second, is rarer than a build server
_LARGE_SESSION_BYTES = 10 * _LARGEST_ATTEMPT_BYTES
_LONG_SESSION_S = 300
_LONG_SESSION_BYTES = 10_000  # a little typing. A stalled attempt stays open as long, and says less
_GUESSES_BEFORE_SUCCESS = 5
_REMEMBERED_US = 7 * DAY_US  # a sensor may log a session only at its end
_MOST_GUESSERS = 20_000
_SUCCESS = "A real session followed from a host that had been guessing"


class Guessing(CaseRule):
    kind = "guessing"
    signature = Signature(9_100_012, "Password guessing", "Attempted User Privilege Gain", ("T1110", "Brute_Force"))
    advice = "Look in the server's own log for failed logins at these times, and for one that then succeeded."
    tunable = (Setting("attempts", _ATTEMPTS, "Short logins in an hour. Mail and databases take 15 times as many"),)
    key_type = "dst"
    upgrades = (upgrades.cases_2, upgrades.cases_3)
    horizon_us = 2 * HOUR_US

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.fewest = max(round(self.tuned["attempts"]), 2)
        self._guessers: dict[tuple[bytes, int], int] = {}
        """Of cases that have closed, by address and case key: when the guessing ended. The oldest come first."""

    def is_urgent(self, flows: np.ndarray) -> np.ndarray | bool:
        return is_login(flows) & _is_session(flows)

    def keyed(self, seen: np.ndarray) -> np.ndarray:
        seen = chosen(seen, is_login(seen))
        if len(seen):
            may_be_short = (seen["duration_s"] <= _LONGEST_ATTEMPT_S) | (seen["has_rough_times"] > 0)
            is_small = (seen["bytes_out"] > 0) & (seen["bytes_out"] + seen["bytes_in"] <= _LARGEST_ATTEMPT_BYTES)
            source = np.where(seen["direction"] == Direction.INBOUND, 0, seen["src"])  # all outsiders are one matter
            seen["key"] = digest(seen["dst"], seen["dst_port"], source)
            seen["weight"] = may_be_short & is_small & ~seen["is_later_piece"]
        return seen

    def opening(self, seen: np.ndarray) -> Opening | None:
        attempts = np.flatnonzero(seen["weight"] * (seen["clock_us"] > seen["clock_us"][-1] - HOUR_US))
        flow = Conversation.of(seen[-1])
        needed = self.fewest * (1 if flow.dst_port in SHELLS else _POLLED)
        if len(attempts) < needed:
            return None
        if _is_near_median(seen["bytes_out"][attempts], 2).mean() < _SIMILAR_SHARE:
            return None
        is_inbound = seen["direction"][0] == Direction.INBOUND
        selector = Selector(
            src_ip=None if is_inbound else flow.src_ip,
            dst_ip=flow.dst_ip,
            dst_port=flow.dst_port,
            protocol=TCP,
            outcome="not failed",
            direction="inbound" if is_inbound else None,
        )
        first, last = attempts[[0, -1]].tolist()
        gaps_s = np.diff(np.sort(seen["time_us"][attempts])) / SECOND_US
        notes: Figures = {
            "same_reply_share": float(_is_near_median(seen["bytes_in"][first:], _SAME_REPLY).mean()),
            "is_on_a_timer": int(np.median(gaps_s) >= _SHORTEST_POLL_S and _is_near_median(gaps_s, 1.05).mean() >= 0.8),
        }
        return Opening(first=first, typical=last, selector=selector, quiet_us=HOUR_US, upkeep=needed // 2, notes=notes)

    def take_note(self, case: Case, seen: np.ndarray) -> None:
        earlier = self.tallies[case.matter].counts["src_ip"].flows
        sessions = np.flatnonzero(_is_session(seen))
        if not len(sessions):
            return
        sources = seen["src_ip"].tolist()
        lately = Counter[bytes]()
        for done, row in zip([0, *sessions.tolist()], sessions.tolist(), strict=False):
            lately.update(sources[done:row])
            if earlier.get(sources[row], 0) + lately[sources[row]] >= _GUESSES_BEFORE_SUCCESS:
                case.notes["may_have_got_in"] = Conversation.of(seen[row]).src_ip or ""

    def describe(self, case: Case, extent: Extent, totals: Totals) -> dict[str, Any]:
        flow = case.conversation
        clients = among(totals.sources, extent.count, "host")
        server = service(flow.dst_ip or "", flow.dst_port)
        title = f"{clients} made {case.weight:,} short {LOGINS[flow.dst_port or 0]} connections to {server}"
        title += f" in {span_of(extent)}, as password guessing does"
        # A hundred are enough for the commonest passwords, and so worth a person's time.
        count = by_scale(case.weight * _ATTEMPTS / self.fewest, {_ATTEMPTS: 1, 100: 3, 1000: 4})
        excuses = _excuses(case, extent)
        signals: Signals = {"Many short logins of about one size": count, **excuses}
        evidence: Figures = {"attempts": case.weight, "sources": totals.sources.distinct}
        if intruder := case.notes.get("may_have_got_in"):
            signals[_SUCCESS] = by_share(sum(excuses.values()), {-2: 0, 0: 5})
        if signals.get(_SUCCESS):
            title += f"; a large session from {intruder} may be a success"
            evidence["may_have_got_in"] = str(intruder)
        return {"title": title, "signals": signals, "evidence": evidence, "most_severe": HIGH}

    def closing(self, case: Case) -> None:
        tally = self.tallies[case.matter]
        assert tally.extent
        is_excused = sum(_excuses(case, tally.extent).values()) <= -1
        if is_excused or self.reports.severity_of(case.matter) == NOTHING:
            return
        for source, flows in tally.counts["src_ip"].flows.items():
            if flows >= _GUESSES_BEFORE_SUCCESS:
                self._guessers.pop((source, case.key), None)
                self._guessers[source, case.key] = tally.extent.last_us
        while len(self._guessers) > _MOST_GUESSERS:
            del self._guessers[next(iter(self._guessers))]
            self.reports.losses.add(1, f"former guessers were forgotten, over the limit of {_MOST_GUESSERS:,}")

    def look(self, latest: Round) -> Iterator[Assessment]:
        if self._guessers:
            yield from self._late_successes(self.keyed(latest.flows))
        while self._guessers and next(iter(self._guessers.values())) < latest.date_us - _REMEMBERED_US:
            del self._guessers[next(iter(self._guessers))]
        yield from super().look(latest)

    def save(self) -> Plain:
        return super().save() | {"guessers": [(*guesser, ended_us) for guesser, ended_us in self._guessers.items()]}

    def load(self, stored: Plain) -> None:
        super().load(stored)
        self._guessers = {(source, key): ended_us for source, key, ended_us in stored.get("guessers", ())}

    def _late_successes(self, seen: np.ndarray) -> Iterator[Assessment]:
        """Sessions that began as the guessing ended, and were logged only after its case had closed."""
        for row in np.flatnonzero(_is_session(seen)).tolist():
            session = seen[row]
            guesser = (bytes(session["src_ip"]), int(session["key"]))
            began_us = int(session["time_us"]) - int(session["age_s"]) * SECOND_US
            if guesser not in self._guessers or began_us > self._guessers[guesser] + HOUR_US:
                continue
            del self._guessers[guesser]
            tally = Tally()
            tally.add(seen[row : row + 1], seen["date_us"][row : row + 1])
            assert tally.extent
            flow = Conversation.of(session)
            server = service(flow.dst_ip or "", flow.dst_port)
            key = int(digest(seen["key"], seen["position"])[row])
            yield Assessment(
                key=key,
                host=flow.dst_ip,
                title=f"{flow.src_ip} guessed passwords at {server}; "
                f"a session of {span(float(session['duration_s']))} that followed may be a success",
                signals={_SUCCESS: 6},
                conversation=flow,
                extent=tally.extent,
                totals=tally.totals(),
                selector=Selector(src_ip=flow.src_ip, dst_ip=flow.dst_ip, dst_port=flow.dst_port, outcome="not failed"),
                evidence={"may_have_got_in": flow.src_ip or ""},
                most_severe=HIGH,
                is_over=True,
            )
            self.reports.forget(key)


def _excuses(case: Case, extent: Extent) -> Signals:
    """What speaks for a server's usual clients. Outsiders have none at a shell, where they never stop guessing."""
    is_shell = case.conversation.dst_port in SHELLS
    gap_s = (extent.last_us - extent.first_us) / SECOND_US / max(extent.count - 1, 1)
    if case.opening.selector.direction:
        slow = 0.0
    elif is_shell:
        slow = -2.0 if case.notes.get("is_on_a_timer") else float(by_scale(gap_s, {10: 0, 30: -2}))
    else:
        slow = float(by_scale(gap_s, {1: 0, 2: -2}))  # a database refuses at once, so a tool tries several a second
    same_replies = 1 if is_shell else float(case.notes.get("same_reply_share", 1))
    return {
        "One of your own hosts, at the pace of a program that polls": slow,
        "The replies differ in size, as a client's results do": by_share(same_replies, {0.4: -4, 0.7: 0}),
    }


def _is_session(seen: np.ndarray) -> np.ndarray:
    sizes = seen["bytes_out"] + seen["bytes_in"]
    is_long = (seen["age_s"] + seen["duration_s"] >= _LONG_SESSION_S) & (seen["has_rough_times"] == 0)
    return sizes >= np.where(is_long, _LONG_SESSION_BYTES, _LARGE_SESSION_BYTES)


def _is_near_median(sizes: np.ndarray, ratio: float) -> np.ndarray:
    median = np.median(sizes)
    return (sizes * ratio >= median) & (sizes <= median * ratio)
