"""What a label means: benign, an attack of some family, or unknown."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from detector.flows.labels import BENIGN, UNKNOWN, Labels
from producers.dialects.user_columns import UserColumns, label_word
from producers.reading.report import ReadReport
from producers.reading.rows import distinct_texts

_BENIGN = re.compile(r"0([.,]0*)?|false|no|(benign|normal|legitimate)( ?(traffic|flow))?")
_UNNAMED_ATTACK = re.compile(r"1([.,]0*)?|true|yes|attack|malicious")
_PLACEHOLDER = re.compile(
    r"|-|-1|\?|n/?a|#n/a|nan|null|none|\(empty\)|unknown|unlabell?ed|background|tbd|todo|.*label.*"
)
_ATTACK_WORD = re.compile(
    r"dos|scan|bot|brute|patator|attack|infil|heartbleed|sql|xss|exploit|fuzz|backdoor|shellcode|worm|recon|spoof|flood"
    r"|slowloris|slowhttp|slowread|hulk|goldeneye|[lh]oic|rudy|gafgyt|bashlite|okiru|torii|trojan|malicious|anomal|nmap"
    r"|malform|malware|mirai|ransom|inject|mitm|c&c|exfil|udp.?lag|^(syn|udp|tftp|ldap|netbios|portmap|generic|analysis)$"
)
_NAME_THE_BENIGN = 'name the benign one with --columns FILE.toml, as in: labels.benign = "NAME"'
# Spellings of one family, by their letters and digits.
_FAMILIES = {"backdoors": "Backdoor"}


@dataclass(frozen=True)
class LabelReader:
    attempted_is_attack: bool
    own: UserColumns
    words: Mapping[str, str]
    """The dialect's."""
    all_labels: Callable[[], set[str] | None]
    """The file's, which tell what an unfamiliar one means. A stream has none to give."""

    def read(self, labels: pa.ChunkedArray, families: pa.ChunkedArray | None, report: ReadReport) -> Labels:
        label_texts, places = distinct_texts(labels)
        family_texts, family_places = distinct_texts(families) if families is not None else ([""], 0)
        pairs, places = np.unique(places * len(family_texts) + family_places, return_inverse=True)
        names: dict[str, int] = {}
        codes = []
        for pair in pairs:
            verdict = self._verdict(
                label_texts[pair // len(family_texts)], family_texts[pair % len(family_texts)], report
            )
            codes.append(names.setdefault(verdict, len(names) + 1) if isinstance(verdict, str) else verdict)
        return Labels(np.array(codes, np.int32)[places], tuple(names))

    def _verdict(self, label: str, family: str, report: ReadReport) -> int | str:
        label = next((meant for pattern, meant in self.words.items() if re.fullmatch(pattern, label)), label)
        word = label_word(label)
        if word in self.own.benign:
            return BENIGN
        if word in self.own.unknown or _PLACEHOLDER.fullmatch(word):
            return UNKNOWN
        if word.isdecimal() and self.own.benign:
            return f"Class {word}" if _PLACEHOLDER.fullmatch(family.lower()) else family_name(family)
        if word.isdecimal() and any(each.isdecimal() and int(each) > 1 for each in self.all_labels() or [word]):
            report.warn(f"the labels are numbered classes, so all count as unknown; {_NAME_THE_BENIGN}")
            return UNKNOWN
        if _BENIGN.fullmatch(word):
            return BENIGN
        if word.endswith("attempted") and not self.attempted_is_attack:
            report.note("flows labelled Attempted count as benign; --attempted-is-attack counts them as attacks")
            return BENIGN
        if _UNNAMED_ATTACK.fullmatch(word):
            return "Attack" if _PLACEHOLDER.fullmatch(family.lower()) else family_name(family)
        if _ATTACK_WORD.search(word) or self.own.benign:
            return family_name(label)
        return self._unfamiliar(label, report)

    def _unfamiliar(self, label: str, report: ReadReport) -> int | str:
        """It names an attack if another label is known to be benign. Otherwise it may be the benign one itself."""
        labels = self.all_labels()
        if labels is None or any(map(_BENIGN.fullmatch, labels)):
            return family_name(label)
        if len(labels) > 1:
            report.warn(f"no label is known as benign, so {label[:40]!r} counts as unknown; {_NAME_THE_BENIGN}")
        else:
            report.note(f"the only label, {label[:40]!r}, names no known attack, so it counts as unknown")
        return UNKNOWN


def family_name(label: str) -> str:
    """One name for a family, whatever became of the dash in `Web Attack - XSS` on its way here."""
    if web := re.fullmatch(r"web attack[^A-Za-z]*([A-Za-z].*)", label, re.IGNORECASE | re.ASCII):
        label = f"Web Attack - {web[1]}"
    return _FAMILIES.get(label.lower(), " ".join(label.split()))[:100]


def label_in_name(file_name: str) -> str:
    """CICIoMT-2024 labels by name: `TCP_IP-DDoS-ICMP2_train.pcap.csv` holds `TCP_IP-DDoS-ICMP`."""
    stem = re.sub(r"\d*(_(train|test))?$", "", file_name.split(".")[0], flags=re.IGNORECASE)
    return "benign" if "benign" in stem.lower() else stem
