"""The conditions of a suppression rule. Each takes values, and values after a `!` that a flow must not have."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from detector.flows.batch import PROTOCOLS
from detector.flows.home import Direction, Home
from detector.flows.networks import Networks
from detector.names.text import domains_above, typed_name

Test = Callable[[np.ndarray, Home], np.ndarray]
"""For each header, whether it has one of some values."""


def _addresses(*fields: str) -> Callable[[list[str]], Test]:
    def test_of(words: list[str]) -> Test:
        networks = Networks(words)
        return lambda headers, _: np.any([networks.hold(headers[field]) for field in fields], axis=0)

    return test_of


def _ports(words: list[str]) -> Test:
    is_listed = np.zeros(65_537, bool)  # the last stands for an unknown port, -1
    for word in words:
        ends = [int(each) if each.strip().isdecimal() else -1 for each in word.split("-", 1)]
        if not 0 <= ends[0] <= ends[-1] <= 65535:
            raise ValueError(f'{word!r} is no port; write 873 or "8000-8100"')
        is_listed[ends[0] : ends[-1] + 1] = True
    return lambda headers, _: is_listed[headers["dst_port"].clip(-1, 65_536)]


def _protocols(words: list[str]) -> Test:
    numbers = [int(word) if word.isdecimal() else PROTOCOLS.get(word.lower(), -1) for word in words]
    for word, number in zip(words, numbers, strict=True):
        if not 0 <= number <= 255:
            raise ValueError(f"{word!r} is no protocol; write a number or one of {', '.join(PROTOCOLS)}")
    return lambda headers, _: np.isin(headers["protocol"], numbers)


def _directions(words: list[str]) -> Test:
    for word in words:
        if word.upper() not in Direction.__members__:
            raise ValueError(f"{word!r} is no direction; write inbound, outbound, internal or external")
    directions = [Direction[word.upper()] for word in words]
    return lambda headers, home: np.isin(home.directions(headers), directions)


TESTS: dict[str, Callable[[list[str]], Test]] = {
    "src": _addresses("src_ip"),
    "dst": _addresses("dst_ip"),
    "host": _addresses("src_ip", "dst_ip"),
    "port": _ports,
    "protocol": _protocols,
    "direction": _directions,
}


def split_negated(words: list[str]) -> tuple[list[str], list[str]]:
    negated = [word[1:].strip() for word in words if word.startswith("!")]
    return [word for word in words if not word.startswith("!")], negated


@dataclass(frozen=True)
class Condition:
    wanted: Test | None
    unwanted: Test | None

    @classmethod
    def of(cls, name: str, words: list[str]) -> "Condition":
        wanted, unwanted = split_negated(words)
        return cls(TESTS[name](wanted) if wanted else None, TESTS[name](unwanted) if unwanted else None)

    def is_met(self, headers: np.ndarray, home: Home) -> np.ndarray:
        is_met = self.wanted(headers, home) if self.wanted else np.ones(len(headers), bool)
        return is_met & ~self.unwanted(headers, home) if self.unwanted else is_met


@dataclass(frozen=True)
class Domains:
    """The condition on a flow's name. A domain covers its subdomains."""

    wanted: frozenset[str]
    unwanted: frozenset[str]

    @classmethod
    def of(cls, words: list[str]) -> "Domains":
        wanted, unwanted = (frozenset(map(_domain, each)) for each in split_negated(words))
        return cls(wanted, unwanted)

    def are_met(self, names: np.ndarray) -> np.ndarray:
        verdicts = {name: self._is_met(name) for name in set(names.tolist())}
        return np.fromiter(map(verdicts.get, names.tolist()), bool, len(names))

    def _is_met(self, name: str) -> bool:
        above = domains_above(name)
        return self.unwanted.isdisjoint(above) and not (self.wanted and self.wanted.isdisjoint(above))


def _domain(word: str) -> str:
    name = typed_name(word)
    if not name or "*" in name or re.search(r"[/\s]", word):
        raise ValueError(f"{word[:80]!r} is no domain; write example.org, which also covers its subdomains")
    return name
