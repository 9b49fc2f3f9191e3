"""Generated domains: one host tries many registered domains that are new to it, which may well resolve.

People's browsing brings hundreds of new domains too, and a few of them are oddly spelled, dead or alike. So each
signal counts only what is beyond that usual share.
"""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from detector.analysers.behaviour.engine.habits import pair_keys
from detector.analysers.behaviour.engine.lookups import Lookups, asked_keys, is_local
from detector.analysers.behaviour.engine.rule import Round, Setting, Signature
from detector.analysers.behaviour.engine.signals import Signals, by_scale, by_share
from detector.analysers.behaviour.engine.table_rule import Entries, Lined, TableRule, only
from detector.analysers.behaviour.wording import span
from detector.analysers.finding import Conversation, Totals
from detector.flows.batch import DAY_US, SECOND_US
from detector.flows.selector import Selector
from detector.names.batch import NO_SUCH_NAME
from detector.names.spelling import surprise_bits
from detector.names.text import domains_of, is_tenant
from detector.state.tables import chosen

_QUEUED_DOMAINS = 50
_BY_EXCESS: dict[float, float] = {5: 0, 15: 1.4, _QUEUED_DOMAINS: 3, 300: 4}
_BY_BITS = {4.5: 0.0, 5.2: 1.0}  # half of an office's domains cost under 4.1, and nine in ten of random ones over 5.1
_BY_LENGTH: dict[float, float] = {4: 0, 7: 1}  # short names are initials, which look as random as any
_USUAL_SHARES = {
    "odd": 0.3,  # it is under 0.1 in real offices, and up to 0.27 in stretches of a list of popular domains
    "missing": 0.08,  # under 0.02 in both
    "odd_and_missing": 0.03,
}
"""Of a host's new domains in one round. So a burst stands out, however much the host browses at other times."""
_USUALLY_ALIKE = 0.25  # of a day's. Generators often keep to one length, and people do not
_MAIL_QUERY = 15  # MX. A mail server checks the domain of each sender, and spam has many that do not exist
_SHAPES = 64
_EXAMPLES = 5
_EXAMPLE = "S48"
_HALF_LIFE_US = DAY_US  # most generators make a new list each day


class Dga(TableRule):
    kind = "dga"
    signature = Signature(9_100_019, "Lookups of generated domains", technique=("T1568.002", "Domain_Generation"))
    advice = "Malware tries generated domains until one answers. Which of them resolved, and did the host connect?"
    tunable = (Setting("domains", _QUEUED_DOMAINS, "Odd or missing ones beyond the usual, at which it is queued"),)
    fields = (
        *((name, "<f8") for name in ("new", *_USUAL_SHARES)),  # these fade, and all but the first are excesses
        ("shapes", "<f4", _SHAPES),
        *((name, "<i8") for name in ("all_odd", "all_missing")),
        ("examples", _EXAMPLE, _EXAMPLES),
    )
    quiet_us = DAY_US
    most_rows = 20_000

    def entries(self, latest: Round) -> Iterator[Entries]:
        if not (lookups := Lookups.of(latest, self.context)):
            return
        rows = lookups.firsts[self._is_new(chosen(lookups.seen, lookups.firsts), latest.clock_us)]
        rows = rows[[not is_local(name) for name in lookups.batch.names[rows].tolist()]]
        if not len(rows):
            return
        domains = domains_of(lookups.batch.names[rows]).tolist()
        is_missing = lookups.were_told(lookups.all_records.details["reply_code"] == NO_SUCH_NAME)[rows]
        labels = [domain.partition(".")[0] for domain in domains]
        # A cloud gives its tenants random names, and an international name is encoded.
        is_chosen = np.array([not (is_tenant(each) or each.startswith("xn--")) for each in domains], bool) | is_missing
        odd = by_share(surprise_bits(labels), _BY_BITS) * by_share(np.array([len(each) for each in labels]), _BY_LENGTH)
        columns = {
            "odd": odd * is_chosen,
            "missing": is_missing & (lookups.batch.details["query_type"][rows] != _MAIL_QUERY),
            "odd_and_missing": odd * is_missing,
            "is_missing": is_missing,
            "is_chosen": is_chosen,
            "shape": np.array([_shape(domain) for domain in domains], np.intp),
            "domain": np.array([domain.encode() for domain in domains], "S253"),
        }
        seen = chosen(lookups.seen, rows)
        yield Entries(seen, lookups.texts, np.arange(len(seen)), seen["src"], columns=columns)

    def count(self, totals: np.ndarray, lined: Lined) -> None:
        groups = lined.groups
        fading = 0.5 ** ((lined["clock_us"][groups.lasts] - totals["clock_us"]) / _HALF_LIFE_US)
        totals["new"] = totals["new"] * fading + groups.sizes
        for name, usual in _USUAL_SHARES.items():
            totals[name] = totals[name] * fading + (groups.sums(lined[name]) - usual * groups.sizes).clip(min=0)
        totals["shapes"] *= fading[:, None].astype(np.float32)
        owners = np.repeat(np.arange(len(totals)), groups.sizes)
        np.add.at(totals["shapes"], (owners, lined["shape"]), lined["is_chosen"])
        totals["all_odd"] += groups.sums(lined["odd"] >= 0.5)
        totals["all_missing"] += groups.sums(lined["is_missing"])
        _keep_examples(totals, lined, owners)

    def is_candidate(self, totals: np.ndarray) -> np.ndarray:
        return totals["new"] >= self.tuned["domains"] / 10

    def signals(self, totals: np.ndarray) -> Signals:
        scale = _QUEUED_DOMAINS / self.tuned["domains"]
        alike = totals["shapes"].max(axis=1) - _USUALLY_ALIKE * totals["new"]
        return {
            "They are spelled like no names that people choose": by_scale(totals["odd"] * scale, _BY_EXCESS),
            "They do not exist": by_scale(totals["missing"] * scale, _BY_EXCESS),
            "The oddly spelled ones do not exist": by_scale(totals["odd_and_missing"] * scale, {4: 0, 15: 1, 60: 2}),
            "They have one length and one suffix": by_scale(alike * scale, {20: 0, 60: 1.2, 300: 2}),
        }

    def describe(self, totals: np.ndarray) -> dict[str, Any]:
        [row] = totals
        host = Conversation.of(row).src_ip
        examples = [each.decode() for each in row["examples"].tolist() if each]
        lasted = span((row["last_us"] - row["first_us"]) / SECOND_US)
        such = f", such as {examples[0]}" if examples else ""
        return {
            "title": f"{host} tried {row['flows']:,} new domains in {lasted}, of which {row['all_odd']:,} look "
            f"generated and {row['all_missing']:,} do not exist{such}",
            "names": examples,
            "selector": Selector(src_ip=host),
            "totals": Totals(sources=only(host, int(row["flows"]))),
            "evidence": {
                "new_domains": int(row["flows"]),
                "oddly_spelled": int(row["all_odd"]),
                "missing": int(row["all_missing"]),
            },
            "is_lasting": True,
        }

    def _is_new(self, seen: np.ndarray, clock_us: int) -> np.ndarray:
        """To its host, in this round. What the habits had no room for counts as new."""
        domains = asked_keys(seen)
        to_host_us = self.habits.pairs.values(pair_keys(seen["src"], domains), "first_us")
        return np.isin(to_host_us, (0, clock_us))


def _shape(domain: str) -> int:
    label, _, suffix = domain.partition(".")
    return (zlib.crc32(suffix.encode()) + len(label)) % _SHAPES


def _keep_examples(totals: np.ndarray, lined: Lined, owners: np.ndarray) -> None:
    """The most suspect of the round come first, and earlier ones fill what room is left."""
    suspicion = lined["odd"] + lined["missing"]
    domains = lined["domain"]
    fits = np.strings.str_len(domains) <= np.dtype(_EXAMPLE).itemsize
    suspects = np.flatnonzero((suspicion >= 1) & fits)
    suspects = suspects[np.argsort(-suspicion[suspects], kind="stable")]
    for owner in np.unique(owners[suspects]).tolist():
        fresh = domains[suspects[owners[suspects] == owner][:_EXAMPLES]]
        totals["examples"][owner] = np.append(fresh, totals["examples"][owner])[:_EXAMPLES]
