"""A followed log's lines as records. It keeps the header, which a truncated log or a restart does not show again."""

import logging
from dataclasses import replace

from detector import health
from detector.errors import InputError, UnrelatedFileError
from detector.flows.labels import LabelledFlows
from detector.names.batch import NameBatch
from producers.names.dialects import DIALECT as NAME_DIALECT
from producers.names.dialects import NAME_LOGS
from producers.names.parsing import may_hold_names, names_in_lines
from producers.reading.delimited import HEADER_WITHIN_LINES, DelimitedLayout
from producers.reading.json_lines import JsonLayout
from producers.reading.lines import Lines, lines_of
from producers.reading.mapping import ColumnMapping, ReadOptions
from producers.reading.report import IDLE, NOT_A_FLOW, ReadReport
from producers.reading.rows import TextLayout
from producers.reading.tables import Columns, find_text_layout, text_blocks

log = logging.getLogger(__name__)

_BOM = b"\xef\xbb\xbf"
_ORDINARY = (NOT_A_FLOW, IDLE, "repeated header", "empty row")


class LogParser:
    def __init__(self, path: str, options: ReadOptions, header: bytes, lines_read: int) -> None:
        self.header = header
        """The latest header line, and a row that shows how numbers are written. JSON needs none."""
        self.lines_read = lines_read
        """In the present file."""
        self._path = path
        self._options = options
        self._layout: TextLayout | None = None
        self._mapping: ColumnMapping
        self._undecided = b""
        self._warned: set[str] = set()
        if header:
            self._use(_past_header(self._layout_of(lines_of(header))))

    @property
    def dialect(self) -> str:
        return self._layout.dialect.name if self._layout else ""

    @property
    def is_undecided(self) -> bool:
        """It holds lines back, since their header may still be on its way."""
        return bool(self._undecided)

    def begin_file(self) -> None:
        self.end()
        self.lines_read = 0
        if self._layout:
            self._layout = _past_header(self._layout)

    def end(self) -> None:
        """Raises the cause if the lines held back never came to make sense."""
        if self._undecided.strip():
            self._layout_of(lines_of(self._undecided))
        self._undecided = b""

    def parse(self, data: bytes) -> list[LabelledFlows | NameBatch]:
        data = self._undecided + (data if self.lines_read else data.removeprefix(_BOM))
        lines = lines_of(data)
        lines = replace(lines, numbers=lines.numbers + self.lines_read)
        # All of Zeek's logs may be in one file, which need not begin with a flow.
        has_first_flow = self._layout and self._layout.dialect is NAME_DIALECT and b'"conn_state"' in data
        if has_first_flow or not (self.lines_read and self._layout):
            self._find_layout(data, lines)
        self._undecided = b"" if self._layout else data
        if not self._layout:
            return []
        self.lines_read += len(lines)
        batches = []
        for layout, stretch in self._layout.split(lines):
            if layout is not self._layout:
                self._use(layout, stretch)
            batches += self._records_in(layout, stretch)
        return batches

    def _layout_of(self, head: Lines) -> TextLayout:
        try:
            return find_text_layout(head, self._path, self._options.columns)
        except UnrelatedFileError as refusal:
            try:
                return find_text_layout(head, self._path, NAME_LOGS)
            except InputError:
                raise refusal from None

    def _find_layout(self, data: bytes, lines: Lines) -> None:
        try:
            found = self._layout_of(next(text_blocks([data], self._path)))
        except InputError:
            if not self._layout and len(lines) >= HEADER_WITHIN_LINES:
                raise
            return
        is_guess = isinstance(found, DelimitedLayout) and not found.header
        if not (is_guess and isinstance(self._layout, DelimitedLayout)):
            self._use(found, lines)

    def _use(self, layout: TextLayout, lines: Lines | None = None) -> None:
        self._layout = layout
        self._mapping = ColumnMapping(
            Columns(self._path, layout.dialect, layout.columns, layout.decimal), self._options
        )
        if lines is not None:
            rows = layout.data_lines(lines, ReadReport())
            row = rows.line(0) + b"\n" if len(rows) else b""
            self.header = layout.header + b"\n" + row if isinstance(layout, DelimitedLayout) and layout.header else b""

    def _records_in(self, layout: TextLayout, lines: Lines) -> list[LabelledFlows | NameBatch]:
        report = ReadReport()
        mapping = self._mapping
        lines = layout.data_lines(lines, report) if len(lines) else lines
        batches: list[LabelledFlows | NameBatch] = []
        is_zeek_json = isinstance(layout, JsonLayout) and layout.dialect.name == "zeek"
        if layout.dialect is NAME_DIALECT or is_zeek_json or may_hold_names(layout.dialect, layout.columns):
            batches.append(names_in_lines(layout, lines, self._options, report))
        if len(lines) and layout.dialect is not NAME_DIALECT:
            batches.append(mapping.apply(layout.parse(lines, mapping.numbers, mapping.texts, report), report))
        for reason in _ORDINARY:
            report.skipped.pop(reason, None)
        for count, summary in zip(report.skipped.values(), report.skip_summaries(), strict=True):
            health.rejected(count, f"{self._path}: {summary}")
        for warning in (each for each in report.warnings if each not in self._warned):
            log.warning("%s: %s", self._path, warning)
        self._warned.update(report.warnings)
        return [batch for batch in batches if len(batch)]


def _past_header(layout: TextLayout) -> TextLayout:
    return replace(layout, header_line=0) if isinstance(layout, DelimitedLayout) else layout
