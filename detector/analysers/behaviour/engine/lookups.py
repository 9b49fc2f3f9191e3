"""A round's lookups, as the rules on DNS count them: each under the host that wanted it, and with its reply."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from detector.analysers.behaviour.engine.habits import EVERYONE, Habits
from detector.analysers.behaviour.engine.rule import Context, Round
from detector.analysers.behaviour.engine.sightings import sight_records
from detector.flows.digests import address_digests, digest
from detector.flows.home import Direction, is_chatter
from detector.names.batch import Event, NameBatch
from detector.names.text import domains_of, name_digests
from detector.state.tables import Groups, chosen

LOCAL_SUFFIXES = frozenset(
    {"local", "localdomain", "localhost", "lan", "home", "corp", "internal", "intranet", "private", "domain"}
    | {"router", "gateway", "station", "belkin", "dlink", "dhcp", "workgroup"}
)
"""Top-level names that networks and their routers use among themselves."""
_LOCAL_PORTS = (137, 5353, 5355)  # NetBIOS, mDNS and LLMNR, which sensors log as DNS
_MOST_LEARNED = 1000  # domains of one host in a round. So a flood of them leaves room for the network's habits


@dataclass(frozen=True)
class Lookups:
    seen: np.ndarray
    """Of `SIGHTING`. Each one's `neighbourhood` stands for its registered domain."""
    texts: dict[int, str]
    batch: NameBatch
    domains: np.ndarray
    replies: NameBatch
    """All the round's records that may hold a reply."""

    @classmethod
    def of(cls, latest: Round, context: Context, events: Sequence[Event] = (Event.DNS,)) -> "Lookups | None":
        """Without outsiders' lookups, a resolver's for its clients, reverse ones and those on the local link."""
        records = latest.records
        if not len(records):
            return None
        batch = records.batch
        is_own = (
            np.isin(batch.details["event"], events)
            & ~records.is_relayed
            & ~np.isin(batch.headers["dst_port"], _LOCAL_PORTS)
        )
        records = records[is_own]
        headers = records.batch.headers
        is_wanted = np.array([_is_forward(name) for name in records.batch.names], bool)
        is_wanted &= (headers["src_ip"] != b"") & (context.home.directions(headers) != Direction.INBOUND)
        if not is_wanted.any():
            return None
        records = records[is_wanted & ~is_chatter(headers)]
        seen, texts = sight_records(records, context.home)
        lookups = cls(seen, texts, records.batch, domains_of(records.batch.names), batch[batch.are_of_dns()])
        lookups._teach(context.habits, latest)
        return lookups if len(seen) else None

    def firsts(self) -> np.ndarray:
        """The places of each host's first lookup in each domain."""
        return np.sort(np.unique(digest(self.seen["src"], self.seen["neighbourhood"]), return_index=True)[1])

    def were_told(self, is_telling: Iterable[object]) -> np.ndarray:
        """Whether each one's host got such a reply to its name. Suricata logs a reply apart from its question."""
        telling = self.replies[np.fromiter(map(bool, is_telling), bool, len(self.replies))]
        keys = digest(address_digests(telling.headers["src_ip"]), name_digests(telling.names))
        return np.isin(digest(self.seen["src"], self.seen["name"]), keys)

    def _teach(self, habits: Habits, latest: Round) -> None:
        """Who asks about which domain. A second rule's call changes nothing."""
        firsts = chosen(self.seen, self.firsts())
        groups = Groups.by(firsts["src"])
        ranks = np.arange(len(firsts)) - np.repeat(groups.firsts, groups.sizes)
        firsts = chosen(firsts, groups.order[ranks < _MOST_LEARNED])
        habits.learn_clients(firsts["src"], asked_keys(firsts), latest.clock_us)
        if not len(latest.flows):  # then only lookups tell the size of the network
            habits.learn_clients(groups.keys, EVERYONE.repeat(len(groups.keys)), latest.clock_us)


def asked_keys(records: np.ndarray) -> np.ndarray:
    """A domain as a peer, whose clients are the hosts that look up names in it."""
    return ~records["neighbourhood"]


def _is_forward(name: str) -> bool:
    return "." in name and not (name.endswith(".arpa") or name.replace(".", "").isdecimal())


def is_local(name: str) -> bool:
    return name.rpartition(".")[2] in LOCAL_SUFFIXES
