"""Numbers as spreadsheets and people write them."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from detector.errors import InputError
from producers.reading.rows import NO_VALUE, distinct_texts

_OTHER_MARK = {".": ",", ",": "."}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{other}]\d+)?") for mark, other in _OTHER_MARK.items()
}
_SPACED = re.compile(r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3})")
_LEDGER_MINUS = re.compile(r"^\(([\d.,]+)\)$|^([\d.,]+)-$")
_SPAN = re.compile(r"(?:(\d+) days?,? )?(\d+):(\d\d):(\d\d(?:\.\d+)?)")
_NUMERIC = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")


def decimal_mark(cells: Iterable[str], counts: Sequence[Sequence[str]], path: str) -> str:
    """Whether these cells of numeric columns write 1.5 or 1,5. `counts` are those columns that hold whole numbers.

    Where only 1,234 is seen, and in no count, nobody can tell.
    """
    proof: dict[str, str] = {}
    doubtful = None
    for cell in cells:
        if _NUMERIC.fullmatch(cell):
            mark = max(".,", key=cell.rfind)
            if mark not in cell:
                continue
            if cell.count(mark) > 1:
                if _GROUPED[mark].fullmatch(cell):
                    proof.setdefault(_OTHER_MARK[mark], cell)
            elif not _GROUPED[mark].fullmatch(cell):
                proof.setdefault(mark, cell)
            elif mark == ",":
                doubtful = cell
    if len(proof) > 1:
        raise InputError(f"{path}: numbers are written both as {proof['.']} and as {proof[',']}; use one decimal mark")
    if not proof and (thousands := next(filter(None, map(_thousands_mark, counts)), None)):
        return _OTHER_MARK[thousands]
    if doubtful and not proof:
        raise InputError(
            f"{path}: in {doubtful} the comma may mark decimals or thousands; save it without thousands separators"
        )
    return next(iter(proof), ".")


def _thousands_mark(counts: Sequence[str]) -> str | None:
    """A column of nothing but 5.000 and 60.000 may as well be whole numbers, written with three decimals."""
    for mark, grouped in _GROUPED.items():
        if any(map(grouped.fullmatch, counts)) and not all(cell.endswith(f"{mark}000") for cell in counts):
            return mark
    return None


def read_numbers(column: pa.ChunkedArray, decimal: str) -> tuple[np.ndarray, dict[int, str]]:
    """The values, NaN where a cell is empty, and by row the cells that are no numbers at all."""
    if pa.types.is_floating(column.type):
        return column.to_numpy(), {}
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        return column.cast(pa.float64(), safe=False).to_numpy(), {}
    texts, places = distinct_texts(column)
    numbers = [parse_number(text, decimal) for text in texts]
    unreadable = np.array([number is None for number in numbers], bool)[places]
    return np.array(numbers, np.float64)[places], {int(row): texts[places[row]] for row in np.flatnonzero(unreadable)}


def read_durations_us(column: pa.ChunkedArray) -> np.ndarray | None:
    """If the column carries its own unit, as pandas saves a time span. Otherwise None."""
    if pa.types.is_duration(column.type):
        return column.cast(pa.duration("ns")).cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy() / 1000
    if not (pa.types.is_binary(column.type) or pa.types.is_string(column.type)):
        return None
    texts, places = distinct_texts(column)
    spans = [_SPAN.fullmatch(text) for text in texts]
    if not any(spans) or any(
        not span and text not in (*NO_VALUE, "NaT") for span, text in zip(spans, texts, strict=True)
    ):
        return None
    parts = np.array([span.groups("0") if span else ["nan"] * 4 for span in spans], np.float64)
    return (parts @ [86_400e6, 3600e6, 60e6, 1e6])[places]


def parse_number(text: str, decimal: str) -> float | None:
    if text in NO_VALUE:
        return np.nan
    text = _SPACED.sub("", text).replace("\u2212", "-").replace("\u221e", "inf")
    text = _LEDGER_MINUS.sub(r"-\1\2", text)
    thousands = _OTHER_MARK[decimal]
    if thousands in text:
        if not _GROUPED[thousands].fullmatch(text):
            return None
        text = text.replace(thousands, "")
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        return None
