"""How little a label is spelled as people spell names, judged by the names in the Public Suffix List."""

import re
from functools import cache
from pathlib import Path

import numpy as np

_LETTERS = 26
_DIGIT = _LETTERS + 1
_SYMBOLS = _LETTERS + 2
_SYMBOL_OF = np.zeros(256, np.intp)
_SYMBOL_OF[ord("a") : ord("z") + 1] = 1 + np.arange(_LETTERS)
_SYMBOL_OF[ord("0") : ord("9") + 1] = _DIGIT


def surprise_bits(labels: list[str]) -> np.ndarray:
    """For each label, the bits that a character costs, given the one before. Words cost about 4, and random letters 6.

    >>> surprise_bits(["weather", "xqzvkwpjf"]).round().tolist()
    [4.0, 8.0]
    """
    lengths = np.fromiter(map(len, labels), np.intp, len(labels)) + 1
    symbols = _symbols(labels)
    costs = _pair_costs()[symbols[:-1], symbols[1:]]
    return np.add.reduceat(costs, np.cumsum(lengths) - lengths) / lengths if labels else costs[:0]


def _symbols(labels: list[str]) -> np.ndarray:
    """With an edge around each label. A hyphen is an edge too."""
    return _SYMBOL_OF[np.frombuffer(f".{'.'.join(labels)}.".encode(), np.uint8)]


@cache
def _pair_costs() -> np.ndarray:
    """The list's entries and comments name some ten thousand places and firms, in many languages."""
    from publicsuffixlist import PSLFILE

    text = re.sub(r"xn--\S+", "", Path(PSLFILE).read_text("utf-8").lower())
    symbols = _symbols(sorted(set(re.findall(r"[a-z0-9]{3,}", text))))
    counts = np.ones((_SYMBOLS, _SYMBOLS))
    np.add.at(counts, (symbols[:-1], symbols[1:]), 1)
    costs = -np.log2(counts / counts.sum(axis=1, keepdims=True))
    costs[:, _DIGIT] += np.log2(10)  # for which digit it is
    return costs
