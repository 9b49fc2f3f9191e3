"""The suppression rules' file, as the page adds to it and takes back. What a person wrote there is left as it is."""

import hashlib
import re
import shutil
import threading
import time
import tomllib
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detector.errors import InputError
from detector.flows.addresses import format_address
from detector.flows.batch import DAY_US, iso_time
from detector.flows.home import Home
from detector.incidents.runs import microseconds
from detector.suppression.rules import Rules
from driftgate.history.query import Query
from driftgate.triage.searching import Hosts
from driftgate.triage.sources import Source

_BLOCK = re.compile(
    r"\n?^# Applied on the page at (?P<applied>\S+), for incident (?P<incident>\w*)\n"
    r"(?P<text>.*?)^# End of these rules\n",
    re.MULTILINE | re.DOTALL,
)
_COUNTED_US = 7 * DAY_US  # for a rule that was written by hand, and so has no date
_SHOWN_PAIRS = 5


@dataclass(frozen=True)
class Entry:
    """The rules that one action on the page applied, or one rule that was written by hand."""

    id: str
    text: str
    applied: str | None = None
    incident: str | None = None

    @property
    def tables(self) -> list[dict[str, Any]]:
        return _tables(self.text)

    @property
    def has_expired(self) -> bool:
        return all(rule.expires_us <= time.time_ns() // 1000 for rule in Rules(self.text).each)


class RuleBook:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()

    def entries(self) -> list[Entry]:
        """The latest first, and then those that were written by hand."""
        text = self._read()
        applied = [
            Entry(_id(each[0]), each["text"], each["applied"], each["incident"]) for each in _BLOCK.finditer(text)
        ]
        by_hand = [as_toml([table]) for table in _tables(_BLOCK.sub("", text))]
        return [*reversed(applied), *(Entry(_id(each), each) for each in by_hand)]

    def lacking(self, wanted: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Those for which no rule with the same conditions is in force."""
        in_force = [_conditions(table) for entry in self.entries() if not entry.has_expired for table in entry.tables]
        return [table for table in wanted if _conditions(table) not in in_force]

    def apply(self, tables: list[dict[str, Any]], incident_id: str) -> int:
        """Returns how many were added. With a rule there twice, undoing it would seem to do nothing."""
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        heading = f"# Applied on the page at {now}, for incident {re.sub(r'[^0-9A-Za-z]', '', incident_id)}"
        with self._lock:
            if added := self.lacking(tables):
                text = self._read()
                line_end = "\n" if text and not text.endswith("\n") else ""
                self._write(f"{text}{line_end}\n{heading}\n{as_toml(added)}# End of these rules\n")
            return len(added)

    def undo(self, entry_id: str) -> bool:
        with self._lock:
            text = self._read()
            left = _BLOCK.sub(lambda found: "" if _id(found[0]) == entry_id else found[0], text)
            if left != text:
                self._write(left)
            return left != text

    def _read(self) -> str:
        return Rules.read(self.path).text if self.path.exists() else ""

    def _write(self, text: str) -> None:
        """Workers must never meet a file that they refuse, or half of one."""
        path = self.path.resolve()
        draft = path.with_name(f".{path.name}.draft")
        try:
            draft.write_text(text, encoding="utf-8")
            if path.exists():
                shutil.copymode(path, draft)
            Rules.read(draft)
            draft.replace(path)
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}") from error
        except InputError as error:
            raise InputError(str(error).replace(str(draft), str(self.path))) from error
        finally:
            draft.unlink(missing_ok=True)


def hidden_by(entry: Entry, source: Source, home: Home, is_live: bool) -> dict[str, Any]:
    """The flows that its rules match: on a live sensor, those that came since it was applied."""
    since_us = microseconds(entry.applied or datetime.now(UTC).isoformat()) - (0 if entry.applied else _COUNTED_US)
    rules = Rules(entry.text).each
    pairs = Counter[tuple[bytes, bytes]]()
    last_us = 0
    for found in source.search(Query(_hosts_of(entry), written_since_ms=since_us // 1000 if is_live else 0)):
        rows = np.unique(np.concatenate([rule.matches(found.flows.headers, home, found.names) for rule in rules]))
        headers = found.flows.headers_at(rows)
        pairs.update(zip(headers["src_ip"].tolist(), headers["dst_ip"].tolist(), strict=True))
        last_us = int(headers["time_us"].max(initial=last_us))
    return {
        "since": iso_time(since_us) if is_live else None,
        "flows": pairs.total(),
        "last_seen": iso_time(last_us) if pairs else None,
        "pairs": len(pairs),
        "leading": [
            {"src_ip": format_address(src), "dst_ip": format_address(dst), "flows": flows}
            for (src, dst), flows in pairs.most_common(_SHOWN_PAIRS)
        ],
        "caution": source.caution(),
    }


def as_toml(tables: list[dict[str, Any]]) -> str:
    """JSON's strings, numbers and lists are TOML's too."""
    lines = []
    for table in tables:
        lines += ["[[rule]]", *(f"{name} = {msgspec.json.encode(value).decode()}" for name, value in table.items()), ""]
    return "\n".join(lines).replace("\x7f", r"\u007f")


def _tables(text: str) -> list[dict[str, Any]]:
    written = [table for tables in tomllib.loads(text).values() for table in tables]
    return [{name.lower(): value for name, value in table.items()} for table in written]


def _conditions(table: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name not in ("reason", "expires")}


def _hosts_of(entry: Entry) -> tuple[Hosts, ...]:
    """Hosts of which every matching flow has one, if the rules name any."""
    named = []
    for table in entry.tables:
        plain = [table[side] for side in ("src", "dst", "host", "name") if isinstance(table.get(side), str)]
        if not (plain := [each for each in plain if "!" not in each]):
            return ()
        named.append(plain[0])
    try:
        return (Hosts(*named),)
    except InputError:  # a rule takes names that a search would think mistyped
        return ()


def _id(text: str) -> str:
    return hashlib.sha256(text.strip().encode()).hexdigest()[:16]
