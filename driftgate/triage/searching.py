"""Hosts and times, as a user writes them in a search."""

import re
import time
from collections.abc import Iterable
from datetime import UTC, datetime

import numpy as np

from detector.errors import InputError
from detector.flows.addresses import addresses_of, parse_address
from detector.flows.batch import SECOND_US
from detector.flows.networks import Networks

_SPAN = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])[a-z]*")
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class Hosts:
    """Addresses and networks, with commas between them. Where a sensor hides its addresses, its names for hosts."""

    def __init__(self, written: str) -> None:
        words = [word.strip().lower() for word in written.split(",") if word.strip()]
        are_addresses = [word for word in words if re.fullmatch(r"[\d.]+|.*[:/].*", word) and not word.isdecimal()]
        self._names = [parse_address(word) for word in words if word not in are_addresses]
        try:
            self._networks = Networks(are_addresses)
        except ValueError as error:
            raise InputError(f"a host is an address or a network such as 10.0.0.0/24: {error}") from error

    def hold(self, addresses: np.ndarray) -> np.ndarray:
        found = self._networks.hold(addresses)
        return found | np.isin(np.char.lower(addresses), self._names) if self._names else found

    def among(self, hosts: Iterable[str]) -> set[str]:
        listed = list(hosts)
        return {host for host, is_held in zip(listed, self.hold(addresses_of(listed)), strict=True) if is_held}


def seconds_in(span: str) -> float | None:
    """Of a span such as 90m, 24h or 7d. None for any other text."""
    found = _SPAN.fullmatch(span.strip().lower())
    return float(found[1]) * _UNITS_S[found[2][0]] if found else None


def moment_us(text: str, now_us: int | None = None) -> int:
    """An ISO 8601 time, which is UTC unless it says otherwise, or a span that counts back from now."""
    if (seconds := seconds_in(text)) is not None:
        return (time.time_ns() // 1000 if now_us is None else now_us) - round(seconds * SECOND_US)
    try:
        moment = datetime.fromisoformat(text.strip())
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * SECOND_US)
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is no ISO 8601 time, such as 2017-07-07T18:56, and no span, such as 7d") from None
