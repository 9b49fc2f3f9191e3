"""Tells a resolver's lookups on behalf of its clients from its own."""

import numpy as np

from detector.flows.batch import MINUTE_US
from detector.flows.digests import address_digests, digest
from detector.names.batch import Event, NameBatch
from detector.names.text import domains_of, name_digests
from detector.state.sections import Plain

_RELAYED_WITHIN_US = MINUTE_US  # a resolver tries other servers for up to half of this
_REMEMBERED = 32_768  # questions, in each of two generations


class Relays:
    """It goes by the registered domain, since a resolver may ask for only a part of the name."""

    def __init__(self) -> None:
        self._asked_us: dict[int, int] = {}
        """By server and domain."""
        self._earlier_us: dict[int, int] = {}

    def mark(self, records: NameBatch, clocks_us: np.ndarray) -> np.ndarray:
        """Which of the next records are relayed lookups."""
        is_relayed = np.zeros(len(records), bool)
        rows = np.flatnonzero(records.are(Event.DNS))
        if not len(rows):
            return is_relayed
        domains = name_digests(domains_of(records.names[rows]))
        clients = digest(address_digests(records.headers["src_ip"][rows]), domains)
        servers = digest(address_digests(records.headers["dst_ip"][rows]), domains)
        lookups = zip(rows.tolist(), clients.tolist(), servers.tolist(), clocks_us[rows].tolist(), strict=True)
        for row, client, server, clock_us in lookups:
            if client == server:  # a host that asks itself has no client to blame
                continue
            asked_us = self._asked_us.get(client) or self._earlier_us.get(client)
            if asked_us and clock_us - asked_us <= _RELAYED_WITHIN_US:
                is_relayed[row] = True
            self._asked_us[server] = clock_us
            if len(self._asked_us) >= _REMEMBERED:
                self._earlier_us = self._asked_us
                self._asked_us = {}
        return is_relayed

    def save(self) -> Plain:
        generations = (self._asked_us, self._earlier_us)
        return {
            "keys": [np.array(list(each), np.uint64) for each in generations],
            "clocks_us": [np.array(list(each.values()), np.int64) for each in generations],
        }

    def load(self, stored: Plain) -> None:
        pairs = zip(stored["keys"], stored["clocks_us"], strict=True)
        self._asked_us, self._earlier_us = (dict(zip(a.tolist(), b.tolist(), strict=True)) for a, b in pairs)
