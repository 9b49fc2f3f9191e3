"""Names are hostile text. They are made harmless once, where they enter, and are plain `str` from then on."""

import hashlib
import re
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detector.flows.addresses import is_ip, parse_address

LONGEST_NAME = 253  # characters, as in DNS
LONGEST_SIGNATURE = 200
_CACHED = 65_536
_PLAIN = r"^[a-z0-9_][a-z0-9_.-]{0,251}[a-z0-9_]$|^$"
_ESCAPED_BY_SENSOR = re.compile(rb"\\x([0-9a-f]{2})")
_UNSAFE = re.compile(rb"[^a-z0-9_.:*%-]|^-")


def clean_name(written: str | bytes) -> str:
    """In lower case, without a final dot, and with each odd byte as `%nn`. A name that is too long loses its start.

    So it holds nothing that a page, a terminal, a spreadsheet or a rule file gives a meaning to.

    >>> clean_name("<B>.Example.ORG.")
    '%3cb%3e.example.org'
    """
    raw = written.encode(errors="replace") if isinstance(written, str) else written
    raw = _ESCAPED_BY_SENSOR.sub(rb"%\1", raw[-4 * LONGEST_NAME :].lower().strip().rstrip(b"."))
    name = _UNSAFE.sub(lambda found: b"%%%02x" % found[0][0], raw).decode()
    return name[-LONGEST_NAME:].lstrip("-")


def clean_names(written: pa.Array) -> np.ndarray:
    """`clean_name` for a column of text or bytes. Nulls become empty."""
    raw = written.cast(pa.binary()).fill_null(b"")
    is_plain = pc.match_substring_regex(raw, _PLAIN)
    names = pc.if_else(is_plain, raw, b"").cast(pa.string()).to_numpy(zero_copy_only=False, writable=True)
    odd = np.flatnonzero(~is_plain.to_numpy(zero_copy_only=False))
    names[odd] = [clean_name(each) for each in raw.take(odd).to_pylist()]
    return names


@lru_cache(1024)
def clean_signature(written: str) -> str:
    return "".join(each if each.isprintable() else " " for each in written[:LONGEST_SIGNATURE]).strip()


def typed_name(written: str) -> str:
    """A domain as a person writes it in a rule, a list or a search: `*.Bücher.example` or `example[.]org`."""
    name = refanged(written).strip().removeprefix("*").strip(".")
    try:
        return clean_name(name if name.isascii() else name.encode("idna"))
    except UnicodeError:
        return clean_name(name)


def refanged(text: str) -> str:
    text = re.sub(r"\s*[\[({]\s*(\.|dot)\s*[\])}]\s*|\\\.", ".", text, flags=re.IGNORECASE)
    return re.sub(r"\[(:|://|/)\]", r"\1", text)


def is_within(name: str, domain: str) -> bool:
    """A domain covers itself and its subdomains."""
    return name == domain or name.endswith(f".{domain}")


def domains_above(name: str) -> list[str]:
    """All that cover it, from the name itself up to its last label."""
    labels = name.split(".")
    return [".".join(labels[first:]) for first in range(len(labels))]


@lru_cache(_CACHED)
def domain_of(name: str) -> str:
    """The registered domain, by the Public Suffix List with its private part. A name that has none is its own.

    >>> domain_of("a.b.example.co.uk"), domain_of("tenant.duckdns.org"), domain_of("printer")
    ('example.co.uk', 'tenant.duckdns.org', 'printer')
    """
    if name[-1:].isdigit() and is_ip(parse_address(name)):
        return name
    # A tunnel's names all differ, and most share their parent. If that is a public suffix, the name is a domain.
    return _registered(name.partition(".")[2]) or name


def is_tenant(domain: str) -> bool:
    """Whether a registered domain lies under a firm's own, such as shared hosting or dynamic DNS."""
    return domain.count(".") > 1 and _suffix_list(only_icann=True).privatesuffix(domain) != domain


@lru_cache(_CACHED)
def name_digest(name: str) -> int:
    """64 bits, and 0 for no name. Snapshots hold them, so the way that they are made must not change."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little") if name else 0


def domains_of(names: np.ndarray) -> np.ndarray:
    return np.fromiter(map(domain_of, names.tolist()), object, len(names))


def name_digests(names: np.ndarray) -> np.ndarray:
    return np.fromiter(map(name_digest, names.tolist()), np.uint64, len(names))


def no_names(count: int) -> np.ndarray:
    return np.full(count, "", object)


@lru_cache(_CACHED)
def _registered(name: str) -> str | None:
    return _suffix_list().privatesuffix(name.rpartition("..")[2]) if "." in name else None


@cache
def _suffix_list(only_icann: bool = False) -> Any:
    from publicsuffixlist import PublicSuffixList  # it reads the copy in its package, and never the network

    return PublicSuffixList(only_icann=only_icann)
