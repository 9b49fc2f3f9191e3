"""Data carried in lookups: one host asks for many different names under one domain.

Content networks, virus scanners and blocklists also have many names. But a content network's names are then connected
to, and the others are asked by many hosts or answered with a verdict.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detector.analysers.behaviour.engine import peers
from detector.analysers.behaviour.engine.distinct_counts import REGISTERS, add_distinct, distinct_counts
from detector.analysers.behaviour.engine.lookups import LOCAL_SUFFIXES, Lookups, asked_keys, is_local, matches
from detector.analysers.behaviour.engine.rule import Round, Setting, Signature
from detector.analysers.behaviour.engine.signals import Signals, by_scale, by_share
from detector.analysers.behaviour.engine.table_rule import Entries, Lined, TableRule
from detector.analysers.behaviour.wording import span
from detector.analysers.finding import HIGH, Conversation
from detector.flows.batch import DAY_US, HOUR_US, SECOND_US
from detector.flows.digests import digest
from detector.flows.selector import Selector
from detector.names.batch import Event
from detector.names.text import domain_of

_QUEUED_CHARACTERS = 10_000  # seven in a lookup each minute. The busiest real benign domain had under 500 in a day
_SHORTEST = 4  # characters before the domain, for a row to open. Most names have just www
_FEWEST_NAMES = 10
_ADDRESS_QUERIES = (0, 1, 12, 28, 33, 64, 65)  # unknown, A, PTR, AAAA, SRV, SVCB and HTTPS. The others can bring data
_NO_DOMAIN = r"[0-9%][^.]*$"  # no top-level domain has a digit. dnscat2 needs none to reach its server directly
_INTERNATIONAL = r"\.xn--[^.]*$"
_SUFFIXES = "|".join(["com", "net", "org", "edu", "gov", "io", r"co\.[a-z]{2}"])
_LOCAL = "|".join(sorted(LOCAL_SUFFIXES))  # a whole local name, to which a resolver has added its search domain
_QUOTING = rf"(^|\.)(({_SUFFIXES}|(\d{{1,3}}[.-]){{3}}\d{{1,3}})(\.|$)|([0-9a-f]\.){{31}})|\.({_LOCAL})\.$"
_MOST_SUSPECTS = 3  # other hosts with as many names, that do not make a domain common. With more, it is their software
_PRIVATE = r"^(10\.|192\.168\.|172\.(1[6-9]|2\d|3[01])\.|f[cd])"
# fmt: off
_REPUTATION_SERVICES = frozenset({
    "mcafee.com", "sophosxl.net", "sophosxl.com", "e5.sk", "trendmicro.com", "senderbase.org", "barracudabrts.com",
    "mailshell.net", "cymru.com", "spamhaus.org", "spamhaus.net", "surbl.org", "uribl.com",
})
"""They look up digests of files and addresses by design."""
# fmt: on
_SUMS = ("characters", "data_queries", "quoting", "verdicts", "own_hosts")


class DnsTunnel(TableRule):
    kind = "dns-tunnel"
    signature = Signature(9_100_018, "Data carried in DNS lookups", technique=("T1071.004", "DNS"))
    advice = "Security products also ask in long names. Who owns the domain, and which program on the host asks?"
    tunable = (Setting("characters", _QUEUED_CHARACTERS, "In a day's different names, at which it is queued"),)
    fields = (("names", "u1", REGISTERS), ("connections", "<i8"), *((name, "<i8") for name in _SUMS))
    quiet_us = 6 * HOUR_US
    most_rows = 50_000

    def entries(self, latest: Round) -> Iterator[Entries]:
        if not (lookups := Lookups.of(latest, self.context)):
            return
        rows = np.flatnonzero(lookups.batch.are(Event.DNS))
        if not len(rows):
            return
        seen = lookups.seen
        columns = _of_names(lookups) | _of_replies(lookups)
        keys = digest(seen["src"], np.where(columns["has_domain"], seen["neighbourhood"], seen["dst"]))
        columns["connections"] = _connections(latest.flows, lookups, keys)
        yield Entries(seen, lookups.texts, rows, keys[rows], columns["characters"][rows] >= _SHORTEST, columns)

    def count(self, totals: np.ndarray, lined: Lined) -> None:
        groups = lined.groups
        add_distinct(totals["names"], np.repeat(np.arange(len(totals)), groups.sizes), lined["name"])
        totals["connections"] += lined["connections"][groups.firsts]
        for name in _SUMS:
            totals[name] += groups.sums(lined[name])

    def is_candidate(self, totals: np.ndarray) -> np.ndarray:
        return (totals["flows"] >= _FEWEST_NAMES) & (totals["characters"] >= self.tuned["characters"] / 10)

    def signals(self, totals: np.ndarray) -> Signals:
        lookups = totals["flows"]
        names = _different(totals)
        length = totals["characters"] / lookups
        days = np.maximum((totals["last_us"] - totals["first_us"]) / DAY_US, 1)
        amount = names * length / days / self.tuned["characters"]
        domains = [self._domain(row) for row in totals]
        asked = totals.copy()
        asked["peer"] = asked_keys(totals)
        # The domain's owner chooses the answers, so they excuse only names that are short enough to be hosts'.
        own_hosts = by_share(totals["own_hosts"] / names, {0.1: 0, 0.5: -5}) * by_scale(length, {35: 1, 55: 0.3})
        common = peers.commonness(asked, self.habits, suspects=self._suspects(totals))
        return {
            "The amount of text in its different names": by_scale(amount, {0.1: -1, 0.3: 1, 1: 3, 10: 4.5, 100: 5.5}),
            "The names are few": by_scale(names, {_FEWEST_NAMES: -4, 60: 0}),
            "The names are long": by_scale(length, {25: 0, 60: 1, 150: 1.5}),
            "It asks for records that can carry data": by_share(totals["data_queries"] / lookups, {0.1: 0, 0.8: 1.5}),
            # Each name may be asked for three types, and again after a timeout.
            "It asks the same names again and again": by_scale(names / lookups, {0.03: -2, 0.15: 0}),
            "It connects to these names": by_scale(totals["connections"] / names, {0.03: 0, 0.3: -6}),
            "They resolve to many private addresses": own_hosts,
            "They hold other names or addresses": by_share(totals["quoting"] / lookups, {0.3: 0, 0.8: -4}),
            "The answers are verdicts, as a blocklist's are": by_scale(
                totals["verdicts"] / lookups, {0.005: 0, 0.05: -3}
            ),
            "Many of your hosts ask about this domain": -7 * common,
            "The domain is a known reputation service": -7 * np.isin(domains, list(_REPUTATION_SERVICES)),
            "The domain is a local one": -2 * np.array([is_local(domain) for domain in domains]),
        }

    def most_severe_of(self, totals: np.ndarray) -> np.ndarray:
        return np.full(len(totals), HIGH)

    def describe(self, totals: np.ndarray) -> dict[str, Any]:
        [row] = totals
        lookup = Conversation.of(row)
        domain = self._domain(row)
        names = round(_different(totals)[0])
        length = round(row["characters"] / row["flows"])
        place = f"under {domain}" if domain else f"in no domain, from {lookup.dst_ip},"
        lasted = span((row["last_us"] - row["first_us"]) / SECOND_US)
        return {
            "title": f"{lookup.src_ip} looked up about {names:,} different names {place} in {lasted}, "
            f"each with about {length} characters of its own",
            "names": [domain] if domain else [],
            "selector": Selector(src_ip=lookup.src_ip, dst_port=lookup.dst_port, name=domain or None),
            "evidence": {
                "lookups": int(row["flows"]),
                "different_names": names,
                "characters_each": length,
                "data_query_share": round(float(row["data_queries"] / row["flows"]), 2),
                "latest_name": self.texts[int(row["name"])],
            },
            "is_lasting": True,
        }

    def _suspects(self, totals: np.ndarray) -> np.ndarray:
        """How many other hosts ask as busily under each one's domain."""
        records = self.table.records
        domains = np.sort(records["neighbourhood"][self.is_candidate(records)])
        own = totals["neighbourhood"]
        return (np.searchsorted(domains, own, "right") - np.searchsorted(domains, own) - 1).clip(0, _MOST_SUSPECTS)

    def _domain(self, row: np.void) -> str:
        domain = domain_of(self.texts[int(row["name"])])
        return "" if re.search(_NO_DOMAIN, domain) and not re.search(_INTERNATIONAL, domain) else domain


def _different(totals: np.ndarray) -> np.ndarray:
    return np.clip(distinct_counts(totals["names"]), 1, totals["flows"])


def _of_names(lookups: Lookups) -> dict[str, np.ndarray]:
    """Of what stands before each one's domain."""
    encoded = pa.array(lookups.batch.names, pa.string()).dictionary_encode()
    names = encoded.dictionary.to_pylist()
    has_domain = ~matches(encoded.dictionary, _NO_DOMAIN) | matches(encoded.dictionary, _INTERNATIONAL)
    pairs = zip(names, has_domain.tolist(), strict=True)
    heads = pa.array([name.removesuffix(domain_of(name)) if has_one else name for name, has_one in pairs])
    # An odd byte is written as three characters, and the dots between labels carry nothing.
    characters = pc.binary_length(heads).to_numpy() - 2 * pc.count_substring(heads, "%").to_numpy()
    characters = (characters - pc.count_substring(heads, ".").to_numpy()).clip(min=0)
    is_quoting = matches(heads, _QUOTING) & ~matches(encoded.dictionary, r"\.arpa$")  # that address is the zone's own
    columns = {"has_domain": has_domain, "characters": characters, "quoting": is_quoting}
    return {name: column[encoded.indices.to_numpy()] for name, column in columns.items()}


def _of_replies(lookups: Lookups) -> dict[str, np.ndarray]:
    answers = pa.array(lookups.all_records.texts, pa.string())
    is_first_of_its_kind = np.zeros(len(answers), bool)
    is_first_of_its_kind[np.unique(answers.dictionary_encode().indices.to_numpy(), return_index=True)[1]] = True
    return {
        "data_queries": ~np.isin(lookups.batch.details["query_type"], _ADDRESS_QUERIES),
        "verdicts": lookups.were_told(matches(answers, r"^127\.") & (lookups.all_records.texts != "127.0.0.1")),
        "own_hosts": lookups.were_told(is_first_of_its_kind & matches(answers, _PRIVATE)),
    }


def _connections(flows: np.ndarray, lookups: Lookups, keys: np.ndarray) -> np.ndarray:
    """For each key, how many of the domain's names its host has connected to in this round."""
    is_connection = ~lookups.batch.are(Event.DNS)
    hosts, names, domains = (
        np.append(flows[field][flows["name"] != 0], lookups.seen[field][is_connection])
        for field in ("src", "name", "neighbourhood")
    )
    used = np.sort(digest(hosts, domains)[np.unique(digest(hosts, names), return_index=True)[1]])
    return np.searchsorted(used, keys, "right") - np.searchsorted(used, keys)
