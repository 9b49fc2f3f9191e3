"""A round's lookups, as the rules on DNS count them: each under the host that wanted it, and with its reply."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detector.analysers.behaviour.engine.habits import EVERYONE, Habits
from detector.analysers.behaviour.engine.rule import Context, Round
from detector.analysers.behaviour.engine.sightings import sight_records
from detector.flows.digests import address_digests, digest
from detector.flows.home import Direction, is_chatter
from detector.names.batch import Event, NameBatch
from detector.names.text import name_digests
from detector.state.tables import Groups, chosen

LOCAL_SUFFIXES = frozenset(
    {"local", "localdomain", "localhost", "lan", "home", "corp", "internal", "intranet", "private", "domain"}
    | {"router", "gateway", "station", "belkin", "dlink", "dhcp", "workgroup"}
)
"""Top-level names that networks and their routers use among themselves."""
_TRIES = (Event.DNS, Event.TLS, Event.HTTP)
_REVERSE_NAME = r"^([^.]{0,19}\.)+arpa$"  # who owns a reverse zone can also tunnel through it, in longer labels
_NO_FORWARD_NAME = rf"^[^.]*$|{_REVERSE_NAME}|^[0-9.]*$"
_LOCAL_PORTS = (137, 5353, 5355)  # NetBIOS, mDNS and LLMNR, which sensors log as DNS
_MOST_LEARNED = 1000  # domains of one host in a round. So a flood of them leaves room for the network's habits


@dataclass(frozen=True)
class Lookups:
    seen: np.ndarray
    """Of `SIGHTING`. Each one's `neighbourhood` stands for its registered domain."""
    texts: dict[int, str]
    batch: NameBatch
    firsts: np.ndarray
    """The places of each host's first try of each domain."""
    all_records: NameBatch

    @classmethod
    def of(cls, latest: Round, context: Context) -> "Lookups | None":
        """With handshakes and requests, for a proxy or a resolver that is not seen may have done the looking up."""
        if cls not in latest.shared:
            latest.shared[cls] = cls._gathered(latest, context) if len(latest.records) else None
        return latest.shared[cls]

    @classmethod
    def _gathered(cls, latest: Round, context: Context) -> "Lookups | None":
        """Without outsiders' lookups, a resolver's for its clients, reverse ones and those on the local link."""
        batch = latest.records.batch
        headers = batch.headers
        is_wanted = np.isin(batch.details["event"], _TRIES) & ~latest.records.is_relayed & (headers["src_ip"] != b"")
        is_wanted &= ~np.isin(headers["dst_port"], _LOCAL_PORTS) & ~is_chatter(headers)
        is_wanted &= context.home.directions(headers) != Direction.INBOUND
        is_wanted &= ~matches(pa.array(batch.names, pa.string()), _NO_FORWARD_NAME)
        if not is_wanted.any():
            return None
        records = latest.records[is_wanted]
        seen, texts = sight_records(records, context.home)
        firsts = np.sort(np.unique(digest(seen["src"], seen["neighbourhood"]), return_index=True)[1])
        lookups = cls(seen, texts, records.batch, firsts, batch)
        lookups._teach(context.habits, latest)
        return lookups

    def were_told(self, is_telling: np.ndarray) -> np.ndarray:
        """Whether each one's host got a reply to its name that is among these of `all_records`."""
        if not (is_telling := is_telling & self.all_records.are_of_dns()).any():
            return np.zeros(len(self.seen), bool)
        telling = self.all_records[is_telling]
        keys = digest(address_digests(telling.headers["src_ip"]), name_digests(telling.names))
        return np.isin(digest(self.seen["src"], self.seen["name"]), keys)

    def _teach(self, habits: Habits, latest: Round) -> None:
        """Who asks about which domain."""
        firsts = chosen(self.seen, self.firsts)
        groups = Groups.by(firsts["src"])
        ranks = np.arange(len(firsts)) - np.repeat(groups.firsts, groups.sizes)
        firsts = chosen(firsts, groups.order[ranks < _MOST_LEARNED])
        habits.learn_clients(firsts["src"], asked_keys(firsts), latest.clock_us)
        if not len(latest.flows):  # then only lookups tell the size of the network
            habits.learn_clients(groups.keys, EVERYONE.repeat(len(groups.keys)), latest.clock_us)


def asked_keys(records: np.ndarray) -> np.ndarray:
    """A domain as a peer, whose clients are the hosts that look up names in it."""
    return ~records["neighbourhood"]


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def is_local(name: str) -> bool:
    return name.rpartition(".")[2] in LOCAL_SUFFIXES
