"""Messages that a sensor or a collector wrote on a topic, through the same tables and checks as its files."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from operator import attrgetter

import numpy as np

from detector.errors import InputError
from detector.flows.batch import LATEST_TIME_US, FlowBatch, equal_runs
from detector.names.batch import NameBatch, SensorRecord
from detector.wire.arrow import MOST_MESSAGE_BYTES
from detector.wire.envelope import Decoded, Envelope
from producers.dialects.dialect import Dialect, normalise
from producers.names.parsing import names_in_events
from producers.reading import delimited
from producers.reading.flat_events import FlatShape
from producers.reading.json_events import Events, events_in, levels_for, looks_like_json, names_in
from producers.reading.json_lines import JsonLayout
from producers.reading.lines import lines_of
from producers.reading.mapping import ColumnMapping, ReadOptions
from producers.reading.report import IDLE, NOT_A_FLOW, ReadReport
from producers.reading.rows import MOST_COLUMNS, Rows
from producers.reading.tables import Columns
from producers.reading.text_events import Event
from producers.reading.times import NO_TIME

log = logging.getLogger(__name__)

_ROWS_PER_MESSAGE = 1 << 20  # more than fit into one
_SIGNATURE_LEVELS = 2  # no known sensor is told by a field that lies deeper in its events
_OTHER_EVENTS = (b'"ts"', b'"event_type"', b'"ecs"')  # the other logs of Zeek, Suricata and Elastic's shippers
_UNKNOWN = "holds no flow that driftgate knows; docs/inputs.md lists the sources, and --columns maps others"


@dataclass
class _Found:
    """A flow's row is the place of its message among those being decoded."""

    flows: list[FlowBatch] = field(default_factory=list)
    names: NameBatch = field(default_factory=lambda: NameBatch.blank(""))
    faults: dict[int, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def decode_messages(sensor: str, envelopes: Sequence[Envelope], options: ReadOptions) -> Decoded:
    """Of one partition. A message that gives no flow is either rejected, or counted as about something else."""
    if not envelopes:
        return Decoded([], [])
    try:
        found = _read([envelope.value for envelope in envelopes], options)
    except Exception as error:  # whatever a library makes of one odd value, it must not stop the worker for ever
        if len(envelopes) == 1:
            return Decoded([], [(envelopes[0], f"cannot be read: {error}"[:300])])
        middle = len(envelopes) // 2
        halves = envelopes[:middle], envelopes[middle:]
        return Decoded.join([decode_messages(sensor, half, options) for half in halves])
    for remark in found.remarks:
        _tell_once(sensor, remark)
    flows = FlowBatch.join(found.flows or [FlowBatch.blank(sensor)])
    if len(found.flows) > 1:
        flows = flows[np.argsort(flows.headers["row"], kind="stable")]
    places = flows.headers["row"].copy()
    _give_ids_and_times(flows.headers, places, envelopes)
    rejects = [(envelopes[place], reason) for place, reason in sorted(found.faults.items())]
    is_ignored = np.ones(len(envelopes), bool)
    is_ignored[places] = is_ignored[list(found.faults)] = False
    names = found.names.of_sensor(sensor)
    are_names = np.argsort(np.append(places, names.headers["row"]), kind="stable") >= len(flows)
    _give_ids_and_times(names.headers, names.headers["row"].copy(), envelopes)
    return Decoded(_in_order(replace(flows, sensor=sensor), names, are_names), rejects, int(is_ignored.sum()))


def _in_order(flows: FlowBatch, names: NameBatch, are_names: np.ndarray) -> list[SensorRecord]:
    """As they lie on the topic, so that where a micro-batch ends changes nothing."""
    names_before = np.append(0, np.cumsum(are_names)).tolist()
    records: list[SensorRecord] = []
    for run in equal_runs(are_names):
        first = names_before[run.start]
        stop = names_before[run.stop]
        records.append(names[first:stop] if stop > first else flows[run.start - first : run.stop - first])
    return records


@lru_cache(1024)
def _tell_once(sensor: str, remark: str) -> None:
    log.warning("%s: %s", sensor, remark)


def _read(values: list[bytes], options: ReadOptions) -> _Found:
    found = _Found()
    texts = values
    if max(map(len, values)) > MOST_MESSAGE_BYTES:
        texts = [value if len(value) <= MOST_MESSAGE_BYTES else b"" for value in values]
    others = _read_flat(texts, options, found)
    events = events_in([texts[place] for place in others.tolist()], options.columns)
    events = Events(events.each, others[events.places], others[events.broken].tolist())
    for layout, chosen in _by_layout(events.each, options):
        places = events.places[chosen]
        if layout:
            mapping = _mapping(layout.dialect, layout.columns, ".", options)
            table = layout.table([events.each[at] for at in chosen], mapping.numbers + mapping.texts)
            _map(mapping, Rows(table, places), ReadReport(skipped_lines={}), found)
            continue
        for place in places.tolist():
            if not any(mark in values[place] for mark in _OTHER_EVENTS):
                found.faults[place] = _UNKNOWN
    _read_names(events, options, found)
    for place in events.broken:
        if looks_like_json(values[place]) or len(values[place]) > MOST_MESSAGE_BYTES:
            found.faults[place] = f"not a JSON object of up to {MOST_MESSAGE_BYTES:,} bytes"
    _read_text({place: values[place] for place in events.broken if place not in found.faults}, options, found)
    return found


def _read_flat(texts: list[bytes], options: ReadOptions, found: _Found) -> np.ndarray:
    """Those that are plainly one sensor's flows. Returns the places of the others."""
    is_read = np.zeros(len(texts), bool)
    shape = FlatShape.of(texts)
    if shape and _stands_alone(shape.constant_keys, options):
        fewest, most = (_layout(tuple(map(normalise, keys)), options) for keys in (shape.constant_keys, shape.keys))
        if fewest and fewest == most:  # so every event between the two has that layout
            mapping = _mapping(fewest.dialect, fewest.columns, ".", options)
            wanted = fewest.spellings_of(mapping.numbers + mapping.texts)
            if shape.can_read(wanted):
                table, fits = shape.read(texts, wanted)
                _map(mapping, Rows(table, np.flatnonzero(fits)), ReadReport(skipped_lines={}), found)
                is_read[found.flows[-1].headers["row"]] = True
    return np.flatnonzero(~is_read)


def _read_names(events: Events, options: ReadOptions, found: _Found) -> None:
    """Only events that gave no flow are looked at."""
    is_flow = np.isin(events.places, np.concatenate([[], *(flows.headers["row"] for flows in found.flows)]))
    others = np.flatnonzero(~is_flow)
    report = ReadReport(skipped_lines={})
    found.names = names_in_events([events.each[at] for at in others], events.places[others], options, report)
    for place in found.names.headers["row"].tolist():
        found.faults.pop(place, None)
    for reason, places in (report.skipped_lines or {}).items():
        if reason != IDLE:
            found.faults |= dict.fromkeys(places, reason)


def _by_layout(events: list[Event], options: ReadOptions) -> Iterator[tuple[JsonLayout | None, list[int]]]:
    """Each event is recognised by its own fields, so that its neighbours in a batch change nothing."""
    by_keys: dict[tuple, list[int]] = defaultdict(list)
    for at, keys in enumerate(map(tuple, events)):
        by_keys[keys].append(at)
    levels = levels_for(options.columns) if options.columns.dialect else _SIGNATURE_LEVELS
    layouts: dict[tuple, tuple[JsonLayout | None, list[int]]] = {}
    for keys, alike in by_keys.items():
        by_shape: dict[tuple, list[int]] = {(): alike}
        if not _stands_alone(keys, options):
            by_shape = defaultdict(list)
            for at in alike:
                by_shape[_shape(events[at], levels)].append(at)
        for chosen in by_shape.values():
            layout = _layout(tuple(names_in([events[chosen[0]]], levels)), options)
            layouts.setdefault((layout.dialect, *layout.columns) if layout else (), (layout, []))[1].extend(chosen)
    return ((layout, sorted(chosen)) for layout, chosen in layouts.values())


def _shape(event: Event, levels: int) -> tuple:
    """The keys of its nested objects, down to that level."""
    nests = [each for each in event.values() if type(each) is dict]
    if levels > _SIGNATURE_LEVELS:
        return tuple((*each, _shape(each, levels - 1)) for each in nests)
    return tuple(map(tuple, nests))


@lru_cache(1024)
def _stands_alone(keys: tuple[str, ...], options: ReadOptions) -> bool:
    """Whether the outer keys name a sensor's measurements, so that no nested object need be looked at."""
    names = names_in([dict.fromkeys(keys)], levels=1)
    layout = _layout(tuple(names), options)
    return bool(layout and layout.dialect.is_sensor and layout.dialect.feature_columns(names))


@lru_cache(1024)
def _layout(names: tuple[str, ...], options: ReadOptions) -> JsonLayout | None:
    layout = JsonLayout.of(list(names), options.columns) if len(names) <= MOST_COLUMNS else None
    return JsonLayout.of_sensor(layout.dialect, options.columns) if layout and layout.dialect.is_sensor else layout


def _mapping(dialect: Dialect, columns: list[str], decimal: str, options: ReadOptions) -> ColumnMapping:
    return ColumnMapping(Columns("", dialect, columns, decimal), options)


def _read_text(values: dict[int, bytes], options: ReadOptions, found: _Found) -> None:
    """Rows of a table: under a header in the same message, or in a known order without one."""
    alike: dict[tuple, list[int]] = defaultdict(list)
    for place, value in values.items():
        is_one_row = b"\n" not in value.rstrip()
        alike[delimited.row_shape(value, options.columns) if is_one_row else (place,)].append(place)
    for shape, places in alike.items():
        texts = [values[place].rstrip(b"\r\n") + b"\n" for place in places]
        lines = lines_of(b"".join(texts))
        try:
            layout = delimited.find_layout(lines, "", options.columns) if shape else None
        except InputError:
            layout = None
        if layout is None:
            found.faults |= dict.fromkeys(places, f"is not a JSON object, and {_UNKNOWN}")
            continue
        report = ReadReport(skipped_lines={})
        lines = layout.data_lines(lines, ReadReport())
        lines = replace(lines, numbers=np.repeat(places, [text.count(b"\n") for text in texts])[lines.numbers - 1])
        mapping = _mapping(layout.dialect, layout.columns, layout.decimal, options)
        _map(mapping, layout.parse(lines, mapping.numbers, mapping.texts, report), report, found)


def _map(mapping: ColumnMapping, rows: Rows, report: ReadReport, found: _Found) -> None:
    found.flows.append(mapping.apply(rows, report).flows)
    found.remarks += [*report.notes, *(f"some values were repaired: {fault}" for fault in report.repairs)]
    for reason, places in (report.skipped_lines or {}).items():
        if reason not in (NOT_A_FLOW, IDLE):
            found.faults |= dict.fromkeys(places, reason)


def _give_ids_and_times(headers: np.ndarray, places: np.ndarray, envelopes: Sequence[Envelope]) -> None:
    """A message's first flow has its offset for a row. Any others follow under a source of their own."""
    if not len(places):
        return
    untimed = np.flatnonzero(headers["time_us"] == NO_TIME)
    headers["time_us"][untimed] = [min(envelopes[place].time_us, LATEST_TIME_US) for place in places[untimed]]
    offsets = np.fromiter(map(attrgetter("offset"), envelopes), np.int64)[places]
    within = np.arange(len(places)) - np.searchsorted(places, places)
    source = b"partition-%d" % envelopes[0].partition
    headers["source"] = np.where(within, source + b"-more", source)
    headers["row"] = np.where(within, offsets * _ROWS_PER_MESSAGE + within, offsets)
