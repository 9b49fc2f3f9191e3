"""Which changes of health are worth a message, and its words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from detector.health import Status
from driftgate.health.report import RANKS, Check, Report

_HOLD_S = 10  # a restart or a retry that works at once is no news
_GONE_S = 90  # after a start, a subject is missing until its part has told of it
_MOST_LINES = 20
_MOST_CHARACTERS = 500
_MARKUP = re.compile(r"[^\w .,:;()\[\]%'+/=-]|(?<=\])\(|(?<=:)//", re.ASCII)
"""All that a chat could read as a mention or a link. Causes quote paths, and also what sensors sent."""


@dataclass(frozen=True)
class Notice:
    title: str
    body: str
    kind: str
    """As Apprise has them."""
    time: str


@dataclass
class News:
    told: dict[str, Status]
    """By subject, the troubles that receivers know of."""
    _differs_since: dict[str, float] = field(default_factory=dict)

    def of(self, report: Report, now: float) -> list[Check]:
        """The checks that have turned bad or recovered, and stayed so. They count as told from here on."""
        present = {check.subject: check for check in report.checks}
        gone = {name: Check("setup", name, "ok", "it is no longer watched") for name in self.told.keys() - present}
        differing = [check for check in (present | gone).values() if _level(check) != self.told.get(check.subject)]
        self._differs_since = {check.subject: self._differs_since.get(check.subject, now) for check in differing}

        def held(check: Check) -> float:
            return (now - self._differs_since[check.subject]) / (_GONE_S if check.subject in gone else _HOLD_S)

        if not any(held(check) >= 1 for check in differing):
            return []
        due = [check for check in differing if held(check) >= 0.5]  # one cause often turns several, moments apart
        for check in due:
            del self._differs_since[check.subject]
            self.told.pop(check.subject, None)
            if check.is_bad:
                self.told[check.subject] = check.status
        return sorted(due, key=lambda check: -RANKS[check.status])


def notice_of(changed: Sequence[Check], report: Report, page: str) -> Notice:
    turned_bad = [check for check in changed if check.is_bad]
    if not turned_bad:
        word, kind = "recovered", "success"
    elif turned_bad[0].status == "fault":
        word, kind = "is impaired", "failure"
    else:
        word, kind = "needs a look", "warning"
    subjects = ", ".join(check.subject for check in turned_bad or changed)
    lines = [f"{_level(check) or 'recovered'}, {check.subject}: {check.text}" for check in changed[:_MOST_LINES]]
    if lasting := [check.subject for check in report.checks if check.is_bad and check not in changed]:
        lines.append(f"Also in trouble: {', '.join(lasting)}")
    time = f"{report.time[:19].replace('T', ' ')} UTC"
    body = "\n".join([*map(_as_text, lines), f"As of {time}", page])
    return Notice(_as_text(f"driftgate {word}: {subjects}"[:150]), body, kind, time)


def _level(check: Check) -> Status | None:
    return check.status if check.is_bad else None


def _as_text(text: str) -> str:
    return _MARKUP.sub(" ", text[:_MOST_CHARACTERS].replace("@", " at "))
