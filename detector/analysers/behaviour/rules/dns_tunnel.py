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
from detector.analysers.behaviour.engine.lookups import Lookups, asked_keys, is_local
from detector.analysers.behaviour.engine.rule import Round, Setting, Signature
from detector.analysers.behaviour.engine.signals import Signals, by_scale, by_share
from detector.analysers.behaviour.engine.table_rule import Entries, Lined, TableRule
from detector.analysers.behaviour.wording import span
from detector.analysers.finding import HIGH, Conversation
from detector.flows.batch import DAY_US, HOUR_US, SECOND_US
from detector.flows.digests import address_digests, digest
from detector.flows.selector import Selector
from detector.names.batch import Event
from detector.names.text import domain_of, domains_of, name_digests

_QUEUED_CHARACTERS = 10_000  # seven in a lookup each minute. The busiest real benign domain had under 500 in a day
_SHORTEST = 4  # characters before the domain, for a row to open. Most names have just www
_FEWEST_NAMES = 10
_ADDRESS_QUERIES = (0, 1, 12, 28, 33, 64, 65)  # unknown, A, PTR, AAAA, SRV, SVCB and HTTPS. The others can bring data
_NO_DOMAIN = re.compile(r"(?!xn--).*[0-9%].*")  # as a last label. dnscat2 needs no domain to reach its server directly
_QUOTING = r"(^|\.)((com|net|org|edu|gov|io|co\.[a-z]{2})(\.|$)|(\d{1,3}[.-]){3}\d{1,3}(\.|$)|([0-9a-f]\.){31})"
_VERDICT = re.compile(r"127\.(?!0\.0\.1$)")
_PRIVATE = re.compile(r"10\.|192\.168\.|172\.(1[6-9]|2\d|3[01])\.|f[cd]")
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
        if lookups := Lookups.of(latest, self.context):
            names = lookups.batch.names.tolist()
            has_domain = np.array([_has_domain(domain) for domain in lookups.domains], bool)
            lookups.seen["neighbourhood"] = np.where(has_domain, lookups.seen["neighbourhood"], lookups.seen["dst"])
            domains = np.where(has_domain, lookups.domains, "").tolist()
            heads = [name.removesuffix(domain) for name, domain in zip(names, domains, strict=True)]
            columns = _columns(lookups, pa.array(heads, pa.string()))
            keys = _keys(lookups.seen["src"], lookups.seen["neighbourhood"])
            columns["connections"] = _connections(latest, keys)
            opens = columns["characters"] >= _SHORTEST
            yield Entries(lookups.seen, lookups.texts, np.arange(len(keys)), keys, opens, columns)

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
        asked = np.rec.fromarrays([asked_keys(totals), totals["clock_us"]], names="peer,clock_us")
        return {
            "The amount of text in its different names": by_scale(amount, {0.1: -1, 0.3: 1, 1: 3, 10: 4.5, 100: 5.5}),
            "The names are few": by_scale(names, {_FEWEST_NAMES: -4, 60: 0}),
            "The names are long": by_scale(length, {25: 0, 60: 1, 150: 1.5}),
            "It asks for records that can carry data": by_share(totals["data_queries"] / lookups, {0.1: 0, 0.8: 1.5}),
            # Each name may be asked for three types, and again after a timeout.
            "It asks the same names again and again": by_scale(names / lookups, {0.03: -2, 0.15: 0}),
            "It connects to these names": by_scale(totals["connections"] / names, {0.03: 0, 0.3: -6}),
            "They resolve to many private addresses": by_share(totals["own_hosts"] / names, {0.1: 0, 0.5: -5}),
            "They hold other names or addresses": by_share(totals["quoting"] / lookups, {0.3: 0, 0.8: -4}),
            "The answers are verdicts, as a blocklist's are": by_scale(
                totals["verdicts"] / lookups, {0.005: 0, 0.05: -3}
            ),
            "Many of your hosts ask about this domain": -7 * peers.commonness(asked, self.habits),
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

    def _domain(self, row: np.void) -> str:
        domain = domain_of(self.texts[int(row["name"])])
        return domain if _has_domain(domain) else ""


def _has_domain(domain: str) -> bool:
    return not _NO_DOMAIN.fullmatch(domain.rpartition(".")[2])


def _keys(hosts: np.ndarray, domains: np.ndarray) -> np.ndarray:
    return digest(hosts, domains)


def _different(totals: np.ndarray) -> np.ndarray:
    return np.clip(distinct_counts(totals["names"]), 1, totals["flows"])


def _columns(lookups: Lookups, heads: pa.Array) -> dict[str, np.ndarray]:
    """`heads` are the names without their domains."""
    answers = lookups.replies.texts.tolist()
    # An odd byte is written as three characters, and the dots between labels carry nothing.
    characters = pc.binary_length(heads).to_numpy() - 2 * pc.count_substring(heads, "%").to_numpy()
    is_first_of_its_answer = np.zeros(len(answers), bool)
    is_first_of_its_answer[list({answer: at for at, answer in enumerate(answers)}.values())] = True
    return {
        "characters": (characters - pc.count_substring(heads, ".").to_numpy()).clip(min=0),
        "data_queries": ~np.isin(lookups.batch.details["query_type"], _ADDRESS_QUERIES),
        "quoting": pc.match_substring_regex(heads, _QUOTING).to_numpy(zero_copy_only=False),
        "verdicts": lookups.were_told(map(_VERDICT.match, answers)),
        "own_hosts": lookups.were_told(is_first_of_its_answer & np.fromiter(map(_PRIVATE.match, answers), bool)),
    }


def _connections(latest: Round, keys: np.ndarray) -> np.ndarray:
    """For each key, how many of the domain's names its host has connected to in this round."""
    batch = latest.records.batch
    batch = batch[(batch.are(Event.TLS) | batch.are(Event.HTTP)) & (batch.names != "")]
    hosts = np.append(latest.flows["src"], address_digests(batch.headers["src_ip"]))
    names = np.append(latest.flows["name"], name_digests(batch.names))
    domains = np.append(latest.flows["neighbourhood"], name_digests("." + domains_of(batch.names)))
    firsts = np.unique(digest(hosts, names), return_index=True)[1]
    used = np.sort(_keys(hosts, domains)[firsts[names[firsts] != 0]])
    return np.searchsorted(used, keys, "right") - np.searchsorted(used, keys)
