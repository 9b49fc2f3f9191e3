"""Why a file holds no flows that driftgate knows. `--columns` is advised only where it can help."""

from collections import Counter
from collections.abc import Sequence

from detector.errors import InputError, UnrelatedFileError
from detector.flows.addresses import is_ip, parse_address
from producers.dialects.user_columns import UserColumns
from producers.reading.cells import cells_of, separator_of, unique_names
from producers.reading.json_events import MESSAGE_KEYS
from producers.reading.text_events import Event, event_in_line

_FEWEST_COLUMNS = 2
_SAMPLED_EVENTS = 50


def of_columns(path: str, columns: list[str], own: UserColumns) -> InputError:
    shown = ", ".join(repr(column.strip()[:30]) for column in columns[:5]) + (", ..." if len(columns) > 5 else "")
    if missing := own.missing_from(unique_names(columns)):
        return UnrelatedFileError(f"{path}: lacks the column {missing[0]!r}, which --columns names; it has {shown}")
    return UnrelatedFileError(
        f"{path}: holds no flows that driftgate knows: its columns ({shown}) fill 0 of the 46 slots; "
        "map them with --columns FILE.toml, or name them there as your own [features], as docs/inputs.md shows"
    )


def of_lines(path: str, lines: Sequence[bytes], own: UserColumns) -> InputError:
    if fields := next((line for line in lines if line.startswith(b"#fields\t")), None):
        if own.dialect:
            return of_columns(path, fields.decode(errors="replace").split("\t")[1:], own)
        return UnrelatedFileError(f"{path}: is a log of Zeek that holds no flows; those are in conn.log")
    if lines and (event := event_in_line(lines[0], own)):
        return of_columns(path, list(event), own)
    if not (rows := _rows_of(lines)):
        return UnrelatedFileError(f"{path}: holds no flows: it is neither a table, nor JSON, nor key=value lines")
    if not own.written.order and _has_address(rows[0]):
        return UnrelatedFileError(
            f"{path}: has no header, so its {len(rows[0])} columns cannot be told apart; "
            "keep the header (zeek-cut -c), or give their `order` with --columns FILE.toml"
        )
    if own.written.order and len(own.written.order) != len(rows[0]):
        return UnrelatedFileError(f"{path}: has {len(rows[0])} columns, and `order` names {len(own.written.order)}")
    return of_columns(path, rows[0], own)


def of_events(path: str, events: Sequence[Event], names: list[str], own: UserColumns) -> InputError:
    """Flows may lie deeper, where no column reaches: in a list, or in a line of text."""
    first = events[0]
    if not any(isinstance(value, dict) or _has_address([value]) for value in first.values()):
        for key, value in first.items():
            if isinstance(value, list) and value and isinstance(value[0], dict | list):
                return UnrelatedFileError(
                    f"{path}: holds no flows that driftgate knows; if they are in the list {key[:40]!r}, "
                    "save its items as JSON lines, for instance with jq -c"
                )
            if key in MESSAGE_KEYS and isinstance(value, str) and len(names) == len(first):
                messages = [str(event.get(key, "")).encode(errors="replace") for event in events[:_SAMPLED_EVENTS]]
                return of_lines(f"{path}, in {key!r}", messages, own)
    return of_columns(path, names, own)


def _rows_of(lines: Sequence[bytes]) -> list[list[str]]:
    """The lines of the commonest width, if they make a table: most lines, or any that a real separator divides."""
    lines = [line for line in lines if line.strip()]
    rows = [(separator_of(line), cells_of(line, separator_of(line)) or []) for line in lines]
    shapes = Counter((separator, len(cells)) for separator, cells in rows)
    for (separator, width), count in shapes.most_common():
        is_table = count == len(lines) if separator == " " else 2 * count >= len(lines) or width > _FEWEST_COLUMNS
        if is_table and (width >= _FEWEST_COLUMNS or len(shapes) == 1):
            return [cells for each, cells in rows if (each, len(cells)) == (separator, width)]
    return []


def _has_address(cells: Sequence[object]) -> bool:
    return any(isinstance(cell, str) and is_ip(parse_address(cell)) for cell in cells)
