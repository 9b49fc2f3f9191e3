"""Hosts and times, as a user writes them in a search. What cannot be understood is refused: it would match nothing."""

import re
import time
from collections.abc import Iterable
from datetime import UTC, date, datetime

import numpy as np

from detector.errors import InputError
from detector.flows.addresses import addresses_of, canonical, is_ip, parse_address
from detector.flows.batch import DAY_US, LATEST_TIME_US, SECOND_US
from detector.flows.networks import Networks
from detector.indicators.lists import Indicators
from detector.names.text import domains_above, refanged, typed_name
from driftgate.history.contacts import name_key

_SPAN = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([a-z]+)")
_UNITS_S = {
    word: seconds
    for words, seconds in {
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86_400,
        "w wk wks week weeks": 7 * 86_400,
        "mo mon month months": 30 * 86_400,
        "y yr yrs year years": 365 * 86_400,
    }.items()
    for word in words.split()
}
_STARRED = re.compile(r"((?:\d{1,3}\.){1,3})\*(?:\.\*)*")
_IPV4 = re.compile(r"((?:\d+\.){3}\d+)(?:/(\d+))?")


class Hosts:
    """Addresses, networks and domains, with commas or spaces between them. A domain covers its subdomains.

    Where a sensor hides its addresses, its names for hosts are taken too.
    """

    def __init__(self, *written: str) -> None:
        self.words = [word for each in written for word in re.split(r"[,;\s]+", refanged(each)) if word]
        if not self.words:
            raise InputError("a host is an address, a network such as 10.0.0.0/24, or a name; none was given")
        networks = [_network(word) for word in self.words if _is_meant_as_address(word)]
        named = [word for word in self.words if not _is_meant_as_address(word)]
        self.domains = set(map(_domain, named))
        self._hidden = [parse_address(word.lower()) for word in named]
        try:
            self._networks = Networks(networks)
        except ValueError as error:
            raise InputError(f"a host is an address, a network such as 10.0.0.0/24, or a name: {error}") from error
        prefixes = [*map(_key_prefix, networks), *map(name_key, self.domains)]
        prefixes += [initial for word in named for initial in (word[0].lower(), word[0].upper())]
        self.key_prefixes = prefixes if all(prefixes) else None

    def __str__(self) -> str:
        return ", ".join(map(canonical, self.words))

    def hold(self, addresses: np.ndarray) -> np.ndarray:
        found = self._networks.hold(addresses)
        if self._hidden and len(addresses):
            found |= np.isin(np.char.lower(addresses), self._hidden)
        return found

    def hold_names(self, names: np.ndarray) -> np.ndarray:
        if not self.domains:
            return np.zeros(len(names), bool)
        held = {name for name in set(names.tolist()) if not self.domains.isdisjoint(domains_above(name))}
        return np.fromiter((name in held for name in names.tolist()), bool, len(names))

    def among(self, hosts: Iterable[str]) -> set[str]:
        """Of addresses and names alike."""
        listed = list(hosts)
        are_held = self.hold(addresses_of(listed)) | self.hold_names(np.array(listed, object))
        return {host for host, is_held in zip(listed, are_held, strict=True) if is_held}


class Listed:
    """The hosts and domains of indicator lists, as a search takes them."""

    key_prefixes = None

    def __init__(self, indicators: Indicators) -> None:
        self._indicators = indicators

    def hold(self, addresses: np.ndarray) -> np.ndarray:
        return self._indicators.hold_addresses(addresses)

    def hold_names(self, names: np.ndarray) -> np.ndarray:
        return self._indicators.hold_names(names)


def _is_meant_as_address(word: str) -> bool:
    """So 192.168.2.ll5 is a slip of the finger, and not a domain that nobody has asked for."""
    labels = word.split(".")
    if ":" in word or "/" in word or _STARRED.fullmatch(word):
        return True
    is_mostly_numbers = 2 * sum(label.isdecimal() or not label for label in labels) > len(labels)
    has_domain_at_end = len(labels) > 4 and labels[-1].isalpha()  # as in 4.3.2.1.in-addr.arpa
    return len(labels) > 1 and is_mostly_numbers and not has_domain_at_end


def _network(word: str) -> str:
    if not (starred := _STARRED.fullmatch(word)):
        return word
    octets = starred[1].count(".")
    return f"{starred[1]}{'.'.join('0' * (4 - octets))}/{8 * octets}"


def _domain(word: str) -> str:
    name = typed_name(word)
    if not name or re.search(r"[*?]", word.removeprefix("*.")):
        raise InputError(f"{word[:80]!r} is no host; write a network as 10.0.0.0/24, and a domain as example.org")
    return name


def _key_prefix(network: str) -> str:
    """What all its addresses begin with, as they are printed."""
    if is_ip(parse_address(network)):
        return canonical(network)
    if not (found := _IPV4.fullmatch(network)):
        return ""
    return ".".join(found[1].split(".")[: int(found[2] or 32) // 8])


def seconds_in(span: str) -> float | None:
    """Of a span such as 90m, 24h or 7d. None for any other text."""
    found = _SPAN.fullmatch(span.strip().lower())
    return float(found[1]) * _UNITS_S[found[2]] if found and found[2] in _UNITS_S else None


def moment_us(text: str, now_us: int | None = None) -> int:
    """An ISO 8601 time, which is UTC unless it says otherwise, or a span that counts back from now."""
    if (seconds := seconds_in(text)) is not None:
        return (time.time_ns() // 1000 if now_us is None else now_us) - round(seconds * SECOND_US)
    try:
        moment = datetime.fromisoformat(_as_iso(text))
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * SECOND_US)
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is no ISO 8601 time, such as 2017-07-07T18:56, and no span, such as 7d") from None


def period_us(
    since: str | None, until: str | None, now_us: int | None = None, with_last_day: bool = False
) -> tuple[int, int]:
    """From the first, and before the second.

    A date as `until` means its start, as scripts expect. `with_last_day`, or with `since` on that day, its end.
    """
    since_us = max(moment_us(since, now_us), 0) if since else 0
    until_us = moment_us(until, now_us) if until else LATEST_TIME_US + 1
    if until and _is_date(until) and (with_last_day or (since and since_us >= until_us)):
        until_us += DAY_US
    if since and until and since_us >= until_us:
        raise InputError(f"nothing lies between {since!r} and {until!r}; the first must be the earlier")
    return since_us, until_us


def _as_iso(text: str) -> str:
    """The page and the terminal write 2027-01-31 18:56:00 UTC, with spaces that do not break."""
    return re.sub(r" ?UTC$", "", " ".join(text.split()).upper())


def _is_date(text: str) -> bool:
    try:
        date.fromisoformat(_as_iso(text))
    except ValueError:
        return False
    return True
