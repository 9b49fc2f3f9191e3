"""A flow's addresses, ports and context, from whichever columns its dialect has for them."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detector.flows.addresses import ADDRESS, parse_address
from detector.flows.batch import (
    ADDRESS_FIELDS,
    HEADER,
    ICMP,
    ICMP_FIELDS,
    NUMBER_FIELDS,
    PROTOCOLS,
    TCP,
    Reporting,
    fixed_width,
)
from detector.flows.home import PRIVATE_RANGES
from detector.flows.outcomes import ACK, FIN, PSH, RST, SYN, URG, Outcome, Side, outcomes_by_flags
from producers.dialects.dialect import Dialect
from producers.reading.numbers import parse_number, read_numbers
from producers.reading.rows import NO_VALUE, is_empty, map_texts

_OUTCOMES = {
    word: outcome
    for outcome, words in {
        # Zeek's states, then Argus's, then those of firewalls and clouds.
        Outcome.UNANSWERED: "s0 sh rstos0  int req  unanswered",
        Outcome.REFUSED: "rej  reject rejected deny denied drop dropped block blocked refused",
        Outcome.ANSWERED: "s1 s2 s3 shr  con acc  answered",
        Outcome.RESET: "rsto rstr rstrh  rst  reset",
        Outcome.COMPLETED: "sf  fin clo  completed",
    }.items()
    for word in words.split()
}
_SIDES = {
    word: sides
    for sides, words in {
        (Side.LOCAL, Side.UNKNOWN): "egress o src",
        (Side.UNKNOWN, Side.LOCAL): "ingress i dest",
        (Side.LOCAL, Side.REMOTE): "outbound",
        (Side.REMOTE, Side.LOCAL): "inbound",
        (Side.LOCAL, Side.LOCAL): "internal",
        (Side.REMOTE, Side.REMOTE): "external",
    }.items()
    for word in words.split()
}
_IS_LOCAL = {"t": Side.LOCAL, "true": Side.LOCAL, "f": Side.REMOTE, "false": Side.REMOTE}
_REPORTING = {"continuing": Reporting.INTERIM, "ended": Reporting.FINAL}
_FLAG_LETTERS = {"F": FIN, "S": SYN, "R": RST, "P": PSH, "A": ACK, "U": URG}
_PROTOCOLS = PROTOCOLS | {"icmp6": 58, "icmpv6": 58}
_LAST_PORT = 65_535


def read_headers(columns: Mapping[str, pa.ChunkedArray], dialect: Dialect, decimal: str, headers: np.ndarray) -> None:
    """Fills `headers` in place, but for the id and the time. `columns` are by field or role."""
    for field, column in columns.items():
        if field in ADDRESS_FIELDS:
            headers[field] = map_texts(column, _address, ADDRESS)
        elif field in NUMBER_FIELDS + ICMP_FIELDS:
            headers[field] = _small_numbers(column, dialect.protocols, decimal)
        elif field in ("service", "uid"):
            headers[field] = _texts(column, HEADER[field])
        elif field in ("src_side", "dst_side"):
            headers[field] = map_texts(column, lambda text: _IS_LOCAL.get(text.lower(), 0), np.uint8)
        elif field == "direction" and len(headers):
            sides = map_texts(column, lambda text: _SIDES.get(text.lower(), (0, 0)), np.uint8)
            headers["src_side"], headers["dst_side"] = sides.T
        elif field == "observer":
            headers[field] = map_texts(column, lambda text: zlib.crc32(text.encode()) & 0xFFFF, np.uint16)
        elif field == "reporting":
            headers[field] = map_texts(column, lambda text: _REPORTING.get(text, Reporting.UNSAID), np.uint8)
        elif field == "sampling":
            rates = np.nan_to_num(read_numbers(column, decimal)[0]).clip(0, np.iinfo(np.uint32).max)
            headers[field] = np.where(rates > 1, rates, 0)
    headers["has_rough_times"] = dialect.has_rough_times
    _read_hops(columns, headers)
    _read_outcomes(columns, dialect, headers)
    if dialect.icmp_ports == "in destination" and "dst_port" in columns:
        is_icmp = np.isin(headers["protocol"], ICMP)
        headers["dst_port"][is_icmp] = map_texts(columns["dst_port"].filter(is_icmp), _icmp_port, np.int32)
    _take_icmp_from_ports(headers, dialect)


def _read_hops(columns: Mapping[str, pa.ChunkedArray], headers: np.ndarray) -> None:
    """An interface that stands in for a public host is a NAT gateway's. Its word for the direction is about itself."""
    for side in ("src", "dst"):
        if (column := columns.get(f"hop_{side}_ip")) is not None:
            hops = map_texts(column, _address, ADDRESS)
            hosts = headers[f"{side}_ip"]
            hosts[hosts == b""] = hops[hosts == b""]
            is_stood_in_for = (hops != hosts) & PRIVATE_RANGES.hold(hops) & ~PRIVATE_RANGES.hold(hosts)
            headers["is_forwarded"] |= is_stood_in_for
            headers[f"{side}_side"][is_stood_in_for] = Side.UNKNOWN
        if "transit" in columns:
            headers[f"{side}_side"][~is_empty(columns["transit"])] = Side.UNKNOWN


def _read_outcomes(columns: Mapping[str, pa.ChunkedArray], dialect: Dialect, headers: np.ndarray) -> None:
    flags = {
        role: map_texts(columns[role], partial(_flags, is_hex=dialect.has_hex_flags), np.uint8)
        * (headers["protocol"] == TCP)
        for role in ("client_flags", "server_flags")
        if role in columns
    }
    if dialect.omits_ack and "client_flags" in flags:
        is_told = (headers["protocol"] == TCP) & ~is_empty(columns["client_flags"])
        flags["client_flags"][is_told & (flags["client_flags"] & SYN == 0)] |= ACK
    if len(flags) == 2:
        headers["outcome"] = outcomes_by_flags(flags["client_flags"], flags["server_flags"])
    elif "client_flags" in flags:
        headers["tcp_flags"] = flags["client_flags"]
    if "state" in columns:
        said = map_texts(columns["state"], _outcome, np.uint8)
        headers["outcome"] = np.where(said, said, headers["outcome"])


def _outcome(state: str) -> int:
    if state.isupper() and state.count("_") == 1:  # Argus gives the flags of both sides, as in FSPA_FSPA
        client, server = (np.array(_flags(letters, is_hex=False)) for letters in state.split("_"))
        return int(outcomes_by_flags(client, server))
    return _OUTCOMES.get(state.lower(), Outcome.UNKNOWN)


def _flags(text: str, is_hex: bool) -> int:
    try:
        return (int(text, 16) if is_hex or text.startswith("0x") else int(float(text))) & 0xFF
    except (ValueError, OverflowError):
        return 0 if text in NO_VALUE else sum(flag for letter, flag in _FLAG_LETTERS.items() if letter in text)


def _icmp_port(text: str) -> int:
    """The type times 256, plus the code. nfdump prints `8.0` for that, which a spreadsheet saves as `8`."""
    kind, _, code = text.replace(",", ".").partition(".")
    number = _small_number(kind, {}, ".")
    if 0 < number <= 0xFF:  # as a port it would be an echo reply with a code, and those have none
        return number << 8 | max(_small_number(code, {}, "."), 0) & 0xFF
    return number


def _take_icmp_from_ports(headers: np.ndarray, dialect: Dialect) -> None:
    is_icmp = np.isin(headers["protocol"], ICMP)
    sources = headers["src_port"]
    destinations = headers["dst_port"]
    kinds = {
        "none": (-1, -1),
        "type and code": (sources, destinations),
        "in destination": (destinations >> 8, destinations & 0xFF),
        "in source": (sources & 0xFF, sources >> 8),
    }
    is_in_ports = (headers["icmp_type"] <= 0) & (destinations >= 0)
    for field, from_ports in zip(ICMP_FIELDS, kinds[dialect.icmp_ports], strict=True):
        found = np.where(is_in_ports & (dialect.icmp_ports != "none"), from_ports, headers[field])
        headers[field] = np.where(is_icmp & (found <= 0xFF), found, -1)
    sources[is_icmp] = destinations[is_icmp] = -1


def _small_numbers(column: pa.ChunkedArray, names: Mapping[str, int], decimal: str) -> np.ndarray:
    if pa.types.is_binary(column.type) or pa.types.is_string(column.type):
        with suppress(pa.ArrowInvalid):  # clients' ports differ from row to row, so spare plain digits the Python
            texts = column.cast(pa.string())
            if pc.all(pc.ascii_is_decimal(texts)).as_py():
                column = texts.cast(pa.int32())
    if pa.types.is_integer(column.type):
        numbers = column.cast(pa.int64(), safe=False).fill_null(-1).to_numpy()
        return np.where((numbers >= 0) & (numbers <= _LAST_PORT), numbers, -1)
    return map_texts(column, partial(_small_number, names=_PROTOCOLS | dict(names), decimal=decimal), np.int32)


def _small_number(text: str, names: Mapping[str, int], decimal: str) -> int:
    """A port, or a protocol by its number or name."""
    if text.isascii() and text.isdigit() and len(text) <= 5:
        number: float | None = int(text)
    elif text.lower().startswith("0x"):
        number = int(text, 16) if text[2:] and not text[2:].lower().strip("0123456789abcdef") else None
    else:
        number = names.get(text.lower()) or parse_number(text, decimal)
    return int(number) if number is not None and 0 <= number <= _LAST_PORT else -1


def _texts(column: pa.ChunkedArray, kind: np.dtype) -> np.ndarray:
    """Cut to the width of `kind`. Ids differ from row to row, so there is no Python for each."""
    texts = column if pa.types.is_binary(column.type) else column.cast(pa.string()).cast(pa.binary())
    texts = pc.if_else(is_empty(texts), b"", texts).combine_chunks()
    cut = pc.binary_slice(texts, 0, kind.itemsize).view(pa.string())  # as bytes, since a cut may split a letter
    return fixed_width(cut, kind.itemsize, "")


def _address(text: str) -> bytes:
    return b"" if text in NO_VALUE else parse_address(text.lower())
