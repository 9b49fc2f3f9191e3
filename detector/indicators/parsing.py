"""The lists that people have, as entries: plain lines with comments, hosts files, and tables."""

import csv
import ipaddress
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from itertools import islice

from detector.flows.addresses import is_ip, parse_address
from detector.names.text import LONGEST_NAME, refanged, typed_name

_COMMENT = ("#", ";", "//", "!")
_DOMAIN = re.compile(r"(?:[a-z0-9_-]{1,63}\.)+[a-z][a-z0-9-]{1,62}")
_IPV4_BLOCK = re.compile(r"([0-9.]+)/([1-9]|[12][0-9]|3[0-2])")
_ONE_WORD = re.compile(r"\w[\w.:/\[\]-]*")
_TOP_LEVEL = re.compile(r"\*?\.[a-z][a-z0-9-]{1,62}")
_URL = re.compile(r"(?:[a-z]+://(?:[^/@]*@)?)?(\[[0-9a-f:.]+\]|[^/:?#|@]+)(?:[:|]\d{1,5})?([/?#].*)?")
_SINKHOLES = ("0.0.0.0", "127.0.0.1", "::", "::1", "255.255.255.255")
_SPACED_DOT = re.compile(r"\s*([\[({])\s*(\.|dot)\s*([\])}])\s*", re.IGNORECASE)
_SPACED = re.compile(r"\s[\[({-]|[\])}]\s")
_NOTE_MARK = re.compile(r"[#;]|\s//")
_VALUE_HEADING = re.compile(
    r"(indicator|ioc|observable|value|entry)s?(value)?|(dst|dest|destination|c2)?(ip(v[46])?|domain|host|fqdn|url|cidr"
    r"|network|address|c2|server)(name|addr|address)?(e?s)?"
)
_NOTE_HEADING = re.compile(r"(meta)?(desc(ription)?|comments?|notes?|malware(printable)?|threat|family|tags?|reason)")
_KIND_HEADING = re.compile(r"(indicator|ioc|attribute)?type")
_NO_PEER = re.compile(r"link|filename|filepath|comment|text")  # MISP's links are the reports that an event cites
_RANGE_HEADINGS = re.compile(r"(start|first|from)(ip|address)?,(end|last|to)(ip|address)?(,.*)?")
_NETMASK = re.compile(r"(?<=\d)[ \t]+(?=255\.\d+\.\d+\.\d+\b)")
_BLOCKERS_OPTIONS = re.compile(r"\^\$.*")
_SEPARATORS = "\t,;|"
_SAMPLED_LINES = 200


Row = tuple[int, list[str], str]
"""A line's number, the words that should be indicators, and its note."""


class Form(Enum):
    ADDRESS = "address"
    NETWORK = "network"
    DOMAIN = "domain"
    URL = "url"
    """Only its host is kept, which may serve much else."""


def entries_in(written: str) -> list[tuple[Form, str]]:
    """What one word of a list stands for. Nothing if it is a hash, a file name or the like.

    >>> entries_in("hxxps://Bad[.]example:8443/")
    [(<Form.DOMAIN: 'domain'>, 'bad.example')]
    """
    word = written.lower().replace("[.]", ".")
    if _DOMAIN.fullmatch(word) and len(word) <= LONGEST_NAME:  # most lines end here or at the next two tests
        return [(Form.DOMAIN, word)]
    if is_ip(parse_address(word)):
        return [] if word in _SINKHOLES else [(Form.ADDRESS, word)]
    if (block := _IPV4_BLOCK.fullmatch(word)) and is_ip(parse_address(block[1])):
        return [(Form.NETWORK, word)]
    if (bare := _BLOCKERS_OPTIONS.sub("", refanged(word)).strip("\"'`<>|^ \t\u00a0\u200b")) != word:
        return entries_in(bare) if bare == refanged(bare) else []
    if networks := _networks(word):
        return [(Form.NETWORK, each) for each in networks if not each.endswith("/0")]
    if _TOP_LEVEL.fullmatch(word):
        return [(Form.DOMAIN, typed_name(word))]
    if not (url := _URL.fullmatch(word)):
        halves = word.split("|")  # MISP's domain|ip
        return [entry for half in halves for entry in entries_in(half)] if len(halves) == 2 else []
    host = typed_name(url[1].strip("[]"))
    if is_ip(parse_address(host)):
        is_bad_network = (url[2] or "")[1:].isdigit() and "://" not in word
        return [] if is_bad_network else entries_in(host)
    has_path = len(url[2] or "") > 1
    return [(Form.URL if has_path else Form.DOMAIN, host)] if _DOMAIN.fullmatch(host) else []


def rows_in(lines: list[str]) -> Iterator[Row]:
    """One for each line that says something."""
    sample = list(islice((line for line in lines if _says_something(line)), _SAMPLED_LINES))
    # A semicolon with a space before it begins a comment, as in Spamhaus's lists.
    bare = [re.split(r"\s[#;]|\|\|", line)[0].strip() for line in sample]
    separator = max(_SEPARATORS, key=lambda each: sum(each in line for line in bare))
    if 2 * sum(separator in line for line in bare) > len(bare):
        return _table_rows(lines, separator)
    return _plain_rows(lines)


def _says_something(line: str) -> bool:
    line = line.strip().lstrip('"')
    return bool(line.strip(_SEPARATORS + '"')) and not line.startswith(("#", "//", "!", "; "))


def _plain_rows(lines: list[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if number > 1 and _ONE_WORD.fullmatch(line):
            yield number, [line], ""
        elif _says_something(line) and not line.lstrip().startswith(_COMMENT):
            value, note, *_ = *map(str.strip, _NOTE_MARK.split(line, maxsplit=1)), ""
            words = re.split(r"[\s,]+", _closed_up(value))
            count = 1
            while count < len(words) and entries_in(words[count]):  # a hosts file, or a list on one line
                count += 1
            if not _VALUE_HEADING.fullmatch(_heading(value)):
                yield number, words[:count], note or " ".join(words[count:])


def _closed_up(value: str) -> str:
    """Without the spaces in `example [dot] org`, in a range, and before a netmask."""
    if "255." in value:
        value = _NETMASK.sub("/", value)
    if _SPACED.search(value):
        return re.sub(r"\s+-\s+(?=[\d:])", "-", _SPACED_DOT.sub(r"\1\2\3", value))
    return value


def _table_rows(lines: list[str], separator: str) -> Iterator[Row]:
    def cells_of(line: str) -> list[str]:
        if '"' not in line:
            return line.split(separator)
        return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))

    head = [cells_of(line) for line in lines[:_SAMPLED_LINES]]
    values: list[int] = []
    notes: list[int] = []
    kinds: list[int] = []
    first = 0
    for place, cells in enumerate(head):
        if _says_something(lines[place]) and any(entries_in(cell.strip()) for cell in cells):
            break
        # abuse.ch puts its header into a comment, and Zeek's intelligence files begin theirs with #fields.
        headings = [_heading(cell) for cell in cells if cell != "#fields"]
        if _RANGE_HEADINGS.fullmatch(",".join(headings)):
            yield from _range_rows(lines, place + 1, cells_of)
            return
        if len(headings) > 1 and (named := [at for at, each in enumerate(headings) if _VALUE_HEADING.fullmatch(each)]):
            values = named
            notes = [at for at, each in enumerate(headings) if _NOTE_HEADING.fullmatch(each)][:1]
            kinds = [at for at, each in enumerate(headings) if _KIND_HEADING.fullmatch(each)][:1]
            first = place + 1
    is_bare = not values and _is_only_indicators(head)
    values = values or _likeliest_columns(head)
    for number, line in enumerate(lines[first:], first + 1):
        if _says_something(line):
            cells = cells_of(line)
            words = [cells[at].strip() for at in (range(len(cells)) if is_bare else values) if at < len(cells)]
            if kinds and kinds[0] < len(cells) and _NO_PEER.fullmatch(_heading(cells[kinds[0]])):
                words = []
            yield number, words, "".join(cells[at] for at in notes if at < len(cells))


def _range_rows(lines: list[str], first: int, cells_of: Callable[[str], list[str]]) -> Iterator[Row]:
    """Of a table that begins with each range's first and last address, as DShield's does."""
    for number, line in enumerate(lines[first:], first + 1):
        if _says_something(line):
            yield number, ["-".join(cells_of(line)[:2])], ""


def _is_only_indicators(rows: list[list[str]]) -> bool:
    """A list with several on each line is no table: every cell is an indicator, and few repeat."""
    cells = [cell.strip() for row in rows if _says_something(",".join(row)) for cell in row if cell.strip()]
    return all(map(entries_in, cells)) and len(set(cells)) >= 0.9 * len(cells)


def _likeliest_columns(rows: list[list[str]]) -> list[int]:
    """Those with the most different indicators. A column of sources repeats itself, and references are URLs."""
    found = [
        {entry for cells in rows if at < len(cells) for entry in entries_in(cells[at].strip()) if entry[0] != Form.URL}
        for at in range(max(map(len, rows)))
    ]
    if not any(found):
        return list(range(len(found)))
    return [at for at, entries in enumerate(found) if 2 * len(entries) > max(map(len, found))]


def _heading(cell: str) -> str:
    return re.sub(r"[^a-z0-9]", "", cell.lower())


def _networks(word: str) -> list[str]:
    """Of a CIDR block, or of a range."""
    with suppress(ValueError, TypeError):
        if "/" in word:
            return [str(ipaddress.ip_network(word, strict=False))]
        first, last = (ipaddress.ip_address(each.strip()) for each in word.split("-"))
        return [str(each) for each in ipaddress.summarize_address_range(first, last)]
    return []
