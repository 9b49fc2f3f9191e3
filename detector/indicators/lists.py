"""Indicators, read from files and matched against whole columns."""

import codecs
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from detector.errors import InputError
from detector.flows.addresses import IP_BYTES, IP_MARK, distinct, format_address, is_ip, parse_address
from detector.indicators.parsing import Form, entries_in, rows_in
from detector.names.text import clean_signature, domains_above

log = logging.getLogger(__name__)

MOST_BYTES = 256 << 20  # of one list, unpacked: about ten million entries
_ADDRESS_BITS = 8 * IP_BYTES
_IPV4_BITS = 32


class Indicator(NamedTuple):
    value: str
    """An address, a network or a domain, in the form that driftgate prints."""
    form: Form
    file: str
    """The name of its list."""
    note: str
    """The list's comment or description, as printable text of limited length."""


_Origin = tuple[str, str]
"""The list and the note. Entries that have the same share one."""


class Indicators:
    def __init__(self) -> None:
        self._addresses: dict[bytes, _Origin] = {}
        self._networks: dict[int, dict[int, _Origin]] = {}
        """By the bits that a network leaves free, and then by the rest."""
        self._domains: dict[str, _Origin] = {}
        self._url_hosts: dict[str, _Origin] = {}

    @classmethod
    def read(cls, paths: Iterable[str | Path]) -> "Indicators":
        """A list that cannot be read, or whose lines hold no indicator, raises an `InputError`."""
        indicators = cls()
        for path in paths:
            indicators.add_list(Path(path))
        return indicators

    def __len__(self) -> int:
        networks = sum(map(len, self._networks.values()))
        return len(self._addresses) + networks + len(self._domains) + len(self._url_hosts)

    def of_address(self, address: bytes) -> Indicator | None:
        """The narrowest entry that holds it."""
        if origin := self._addresses.get(address):
            return _indicator(format_address(address), Form.ADDRESS, origin)
        if self._networks and is_ip(address):
            number = int.from_bytes(address[:IP_BYTES])
            for free_bits, networks in self._networks.items():
                if origin := networks.get(number >> free_bits):
                    first = format_address((number >> free_bits << free_bits).to_bytes(IP_BYTES) + IP_MARK)
                    return _indicator(f"{first}/{_bits_of(first) - free_bits}", Form.NETWORK, origin)
        return None

    def of_name(self, name: str) -> Indicator | None:
        """A domain covers its subdomains, and a URL only its own host. Through a proxy, a name may be an address."""
        for domain in domains_above(name):
            if origin := self._domains.get(domain):
                return _indicator(domain, Form.DOMAIN, origin)
        if origin := self._url_hosts.get(name):
            return _indicator(name, Form.URL, origin)
        return self.of_address(parse_address(name)) if name[-1:].isdigit() or ":" in name else None

    def hold_addresses(self, addresses: np.ndarray) -> np.ndarray:
        """For each of an `ADDRESS` column, whether it is listed."""
        if not (len(addresses) and (self._addresses or self._networks)):
            return np.zeros(len(addresses), bool)
        values, places = distinct(addresses)
        return np.array([self.of_address(each) is not None for each in values.tolist()])[places]

    def hold_names(self, names: np.ndarray) -> np.ndarray:
        """For each of a column of `str`, whether it is listed."""
        listed = {name for name in set(names.tolist()) if name and self.of_name(name)}
        return np.fromiter(map(listed.__contains__, names.tolist()), bool, len(names))

    def add_list(self, path: Path) -> None:
        lines = _text_of(path).splitlines()
        plain = (path.name, "")
        has_entries = False
        unread = []
        for number, words, note in rows_in(lines):
            entries = [entry for word in words for entry in entries_in(word)]
            for form, value in entries:
                self._add(form, value, (path.name, note) if note else plain)
            has_entries |= bool(entries)
            if not entries:
                unread.append(number)
        self._networks = dict(sorted(self._networks.items()))
        example = f"line {unread[0]} is {lines[unread[0] - 1][:60]!a}" if unread else ""
        if unread and not has_entries:
            raise InputError(f"{path}: holds no address, network or domain; {example}. Give one a line, or CSV")
        if unread:
            log.warning("%s: passed over %s lines with no address, network or domain; %s", path, len(unread), example)
        elif not has_entries:
            log.warning("%s: the list is empty", path)

    def _add(self, form: Form, value: str, origin: _Origin) -> None:
        if form == Form.DOMAIN:
            self._domains[value] = origin
        elif form == Form.ADDRESS:
            self._addresses[parse_address(value)] = origin
        elif form == Form.URL:
            self._url_hosts[value] = origin
        else:
            first, _, length = value.partition("/")
            free_bits = _bits_of(first) - int(length)
            number = int.from_bytes(parse_address(first.partition("%")[0])[:IP_BYTES])
            self._networks.setdefault(free_bits, {})[number >> free_bits] = origin


def _bits_of(address: str) -> int:
    return _ADDRESS_BITS if ":" in address else _IPV4_BITS


def _indicator(value: str, form: Form, origin: _Origin) -> Indicator:
    return Indicator(value, form, *map(clean_signature, origin))


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            is_packed = file.peek(2).startswith(b"\x1f\x8b")
            raw = (pa.CompressedInputStream(file, "gzip") if is_packed else file).read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error
    if len(raw) > MOST_BYTES:
        raise InputError(f"{path}: is over the limit of {MOST_BYTES:,} bytes for a list of indicators")
    is_wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return raw.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
